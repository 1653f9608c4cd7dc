"""Fields of structs, at any depth and inside any lists."""

from collections.abc import Iterator

import pyarrow as pa

from seqfeat.data.arrays import is_list, leaf_type, plain_array


def paths(field: pa.Field) -> Iterator[tuple[str, ...]]:
    yield (field.name,)
    if pa.types.is_struct(type_ := leaf_type(field.type)):
        yield from ((field.name, *path) for each in type_ for path in paths(each))


def child(structs: pa.Array, name: str) -> pa.Array:
    # Unlike `field`, `flatten` passes a null struct's nullness down.
    return plain_array(structs.flatten()[structs.type.get_field_index(name)])


def with_leaf(type_: pa.DataType, leaf: pa.DataType) -> pa.DataType:
    return pa.large_list(with_leaf(type_.value_type, leaf)) if is_list(type_) else leaf
