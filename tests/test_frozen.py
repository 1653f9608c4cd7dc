"""`Frozen` compares, hashes and shows its fields as a frozen dataclass does."""

from dataclasses import field

from seqfeat.frozen import Frozen


class Address(Frozen):
    path: str
    sizes: list = field(hash=False)
    secret: str = field(default="", compare=False, repr=False)


class Unique(Frozen, eq=False):
    path: str


def test_fields_count_only_where_their_flags_say():
    one = Address("a", [1], "hidden")
    assert one == Address("a", [1], "other")
    assert one != Address("a", [2])
    assert one != Address("b", [1])
    assert hash(one) == hash(Address("a", [2]))
    assert repr(one) == "Address(path='a', sizes=[1])"


def test_a_class_without_eq_is_compared_by_identity():
    one = Unique("a")
    assert len({one, one, Unique("a")}) == 2
