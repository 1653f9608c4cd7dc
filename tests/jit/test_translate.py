"""A translated kernel returns what Python does for the same function, or else is refused with its line."""

import ctypes
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqfeat.jit import loader
from seqfeat.jit.memory import pointer
from seqfeat.jit.translate import inlined

SMALL = st.integers(-40, 40)


def compiled(function):
    kernel = loader.Kernel(loader.compile_function(function))
    call = ctypes.CFUNCTYPE(*[ctypes.c_int64] * (function.__code__.co_argcount + 1))(kernel.entry)
    call.kernel = kernel
    return call


def arithmetic(a, b):
    divided = a // (abs(b) + 1) * 1000 + a % (abs(b) + 1) + a % 8
    return divided + (a >> 2 ^ ~b | 3 << (b & 7)) - -a + (a < b) + max(a, b, 3) * min(a, 7)


def floats(a, b):
    half = np.float32(a) / np.float32(2)
    return int(np.floor(math.sqrt(abs(a * 1.5)) * 100 + half - b / 4)) + int(half)


def conditions(a, b):
    found = 1 if -5 < a <= b < 30 else 2 if a and not b else 3
    if (a > 10 or b > 10) and a != b:
        return found * 10
    if a == b:
        found, a = a, found
    elif a > b:
        found += 0.5
    return int(2 * found) + a


def loops(a, b):
    total, pair = 0, (a, 1.0)
    for outer in range(a, b, 3):
        if outer % 5 == 0:
            continue
        for inner in range(outer, -3, -2):
            if inner == 7:
                break
            pair = pair[0] + inner, pair[1] + 0.5
        while total > 50:
            total -= 17
            if total % 11 == 0:
                return -total
        total += outer
        outer = 1000  # which does not steer the loop
    return total + pair[0] + int(pair[1])


@pytest.mark.parametrize("function", [arithmetic, floats, conditions, loops])
def test_as_python(function):
    kernel = compiled(function)

    @given(SMALL, SMALL)
    def check(a, b):
        assert kernel(a, b) == function(a, b)

    check()


def test_integers_wrap_and_unsigned_ones_shift_and_divide_as_such():
    def mixed(a):
        bits = np.uint64(a)
        return (bits >> 60) + bits % 10 + (bits > 5) + np.int8(a) + (a * 2**62 >> 62)

    assert compiled(mixed)(-3) == 15 + (2**64 - 3) % 10 + 1 - 3 + 1


def test_records_pointers_and_inlined_functions():
    record = np.dtype([("small", "u1"), ("pair", "i4", 2), ("real", "f8")])

    @inlined
    def fill(own, value):
        if value < 0:
            return 0, False
        own.small, own.pair[1] = value, -value
        own.real += own.small / 2
        return own.pair[1], True

    def kernel(address, value):
        last, is_filled = fill(pointer(address, record)[1], value)
        return last * is_filled

    records, run = np.zeros(2, record), compiled(kernel)
    assert (run(loader.address(records), 259), run(loader.address(records), -1)) == (-259, 0)
    assert (records["small"].tolist(), records["pair"].tolist()) == ([0, 3], [[0, 0], [0, -259]])
    assert records["real"].tolist() == [0, 1.5]


def widening(a):
    total = 0
    for _ in range(a):
        total += 0.5


def undefined(a):
    if a:
        found = 1
    return found


def of_two_signs(a):
    return np.uint64(a) < a


def with_a_list(a):
    return [a][0]


def not_inlined(a):
    return conditions(a, a)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (widening, "wider type"),
        (undefined, "'found' is not defined"),
        (of_two_signs, "cannot be compared"),
        (with_a_list, "cannot have the expression"),
        (not_inlined, "only an inlined function"),
    ],
)
def test_what_cannot_be_translated_is_refused(function, cause):
    with pytest.raises((TypeError, NameError, SyntaxError), match=cause) as raised:
        compiled(function)
    assert f"{__file__}, line" in raised.value.__notes__[0]
