"""These functions view flat Arrow arrays as NumPy arrays and back, and help with arrays on any device.

These read the buffers directly: `to_numpy` and `pa.array` import pandas where it is installed, which costs
more than a small job, and `to_numpy` rounds large ids as soon as one is null.
"""

import functools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from seqfeat.context import smallest_on_disk
from seqfeat.errors import DataError
from seqfeat.frozen import Frozen

Array = NDArray[Any]  # or a CuPy array, to which most NumPy functions hand themselves over
Positions = NDArray[np.int64]
Offsets = NDArray[np.signedinteger[Any]]  # int32 or int64, as Arrow has them

# NumPy has no bfloat16. Opaque bytes cannot be mistaken for numbers.
BFLOAT16 = np.dtype("V2")


class Texts(Frozen):
    """This holds strings laid end to end as UTF-8."""

    offsets: Positions
    data: NDArray[np.uint8]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, position: int) -> str:
        start, end = self.offsets[position : position + 2]
        return self.data[start:end].tobytes().decode(errors="backslashreplace")

    def to_arrow(self) -> pa.Array:
        return pa.LargeStringArray.from_buffers(len(self), *map(pa.py_buffer, (self.offsets, self.data)))

    @classmethod
    def of(cls, strings: Iterable[str | bytes]) -> Self:
        encoded = [text if isinstance(text, bytes) else text.encode() for text in strings]
        return cls(np.cumsum([0, *map(len, encoded)]), np.frombuffer(b"".join(encoded), np.uint8))

    @classmethod
    def of_numpy(cls, strings: Array, file: str) -> Self:
        try:
            return cls.of(strings.tolist())
        except (ValueError, SystemError) as error:
            raise DataError(f"{file} is damaged: its strings are not Unicode.") from error


def type_name(dtype: np.dtype[Any]) -> str:
    return "bfloat16" if dtype == BFLOAT16 else dtype.name


def is_list(type_: pa.DataType) -> bool:
    kinds = pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    return isinstance(type_, kinds)


def type_label(type_: pa.DataType) -> str:
    """Name a type for a message, without the names that writers give a list's entries."""
    if is_list(type_):
        return re.sub(r"<.*>", lambda _: f"<{type_label(type_.value_type)}>", str(type_), count=1, flags=re.S)
    if pa.types.is_struct(type_):
        return f"struct<{', '.join(f'{field.name}: {type_label(field.type)}' for field in type_)}>"
    return {"halffloat": "float16", "float": "float32", "double": "float64"}.get(str(type_), str(type_))


def leaf_type(type_: pa.DataType) -> pa.DataType:
    """Return the type inside lists of any depth."""
    type_ = plain_type(type_)
    return leaf_type(type_.value_type) if is_list(type_) else type_


def is_text(type_: pa.DataType) -> bool:
    return type_ in (pa.string(), pa.large_string(), pa.string_view())


def is_number(type_: pa.DataType) -> bool:
    is_whole = pa.types.is_integer(type_) or type_ in (pa.bool_(), pa.null())
    return bool(is_whole or pa.types.is_floating(type_) or pa.types.is_decimal(type_))


def is_whole(type_: pa.DataType) -> bool:
    return bool(pa.types.is_integer(type_) or (pa.types.is_decimal(type_) and type_.scale <= 0))


def plain_type(type_: pa.DataType) -> pa.DataType:
    """Return the type under any dictionary or extension. A map is a list of its keys and values."""
    if pa.types.is_map(type_):
        return pa.list_(pa.struct({"key": type_.key_type, "value": type_.item_type}))
    if isinstance(type_, pa.BaseExtensionType):
        return plain_type(type_.storage_type)
    return plain_type(type_.value_type) if pa.types.is_dictionary(type_) else type_


def plain_array(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return the same values as one array, in a layout that every Arrow kernel takes."""
    if isinstance(array, pa.ChunkedArray):
        pieces = [plain_array(piece) for piece in array.chunks] or [plain_array(pa.nulls(0, array.type))]
        return pieces[0] if len(pieces) == 1 else pa.concat_arrays(pieces)
    if isinstance(array, pa.ExtensionArray):
        return plain_array(array.storage)
    if isinstance(array, pa.MapArray):
        pairs = pa.StructArray.from_arrays(array.values.flatten(), ["key", "value"])
        own = array.buffers()[:2]
        return pa.Array.from_buffers(pa.list_(pairs.type), len(array), own, -1, array.offset, [pairs])
    if isinstance(array, pa.DictionaryArray):
        return plain_array(array.dictionary).take(array.indices)
    return array.cast(pa.large_string()) if array.type == pa.string_view() else array


def map_leaves(field: pa.Field, change: Callable[[pa.DataType], pa.DataType]) -> pa.Field:
    """Apply `change` to each type in `field` that is not a list, struct or map, in schema order."""
    type_ = field.type
    if pa.types.is_struct(type_):
        return field.with_type(pa.struct([map_leaves(child, change) for child in type_]))
    if pa.types.is_map(type_):
        key, item = map_leaves(type_.key_field, change), map_leaves(type_.item_field, change)
        return field.with_type(pa.map_(key, item, type_.keys_sorted))
    if not is_list(type_):
        return field.with_type(change(type_))
    child = map_leaves(type_.value_field, change)
    if child.equals(type_.value_field):
        return field
    if pa.types.is_large_list(type_):
        return field.with_type(pa.large_list(child))
    return field.with_type(pa.list_(child, getattr(type_, "list_size", -1)))


def buffer_view(array: pa.Array, buffer: int, dtype: DTypeLike, extra: int = 0) -> Array:
    """View the part of one of an array's buffers that belongs to the array, plus `extra` items."""
    if len(array) == 0:
        return np.zeros(extra, dtype)
    first_byte = array.offset * np.dtype(dtype).itemsize
    return np.frombuffer(array.buffers()[buffer], dtype, len(array) + extra, first_byte)


def numpy_type(type_: pa.DataType) -> np.dtype[Any]:
    kind = "f" if pa.types.is_floating(type_) else "i" if pa.types.is_signed_integer(type_) else "u"
    return np.dtype(f"{kind}{type_.byte_width}")


def as_numpy(array: pa.Array) -> Array:
    """View an integer or float array's values. What lies under a null is arbitrary."""
    return buffer_view(array, 1, numpy_type(array.type))


def as_texts(array: pa.Array) -> Texts:
    offsets = buffer_view(array, 1, np.int64 if array.type == pa.large_string() else np.int32, extra=1)
    return Texts(offsets.astype(np.int64, copy=False), np.frombuffer(array.buffers()[2] or b"", np.uint8))


def slice_ids(ids: Array | Texts, step: slice) -> Array | Texts:
    return Texts(ids.offsets[step.start : step.stop + 1], ids.data) if isinstance(ids, Texts) else ids[step]


def texts_of_arrays(arrays: Sequence[pa.Array]) -> Texts:
    """Lay arrays of strings end to end. Unlike Arrow's concatenation, the result can spill to disk."""
    sizes = [len(text_bytes(array)[1]) for array in arrays]
    offsets, data = allocate((sum(map(len, arrays)) + 1,), np.int64), allocate((sum(sizes),), np.uint8)
    offsets[0] = row = 0
    for array in arrays:
        (own_offsets, own_data), first = text_bytes(array), offsets[row]
        np.add(own_offsets[1:], first, out=offsets[row + 1 : row + 1 + len(array)])
        data[first : first + len(own_data)] = own_data
        row += len(array)
    return Texts(offsets, data)


def text_bytes(array: pa.Array) -> tuple[Positions, NDArray[np.uint8]]:
    """Return offsets from 0, and only the bytes that belong to an array of strings."""
    own = as_texts(array)
    return own.offsets - own.offsets[0], own.data[own.offsets[0] : own.offsets[-1]]


def edge_bytes(array: pa.Array) -> tuple[Array, Array]:
    """Return the first and the last byte of each string that is not empty."""
    offsets, data = text_bytes(array)
    has_text = offsets[1:] > offsets[:-1]
    return data[offsets[:-1][has_text]], data[offsets[1:][has_text] - 1]


def is_on_host(array: object) -> bool:
    """Return whether an array is in the host's memory, and not in a GPU's."""
    return isinstance(array, np.ndarray)


def device_of(array: Any) -> str:
    """Return where an array is: "cpu", or a GPU such as "cuda:0"."""
    return "cpu" if is_on_host(array) else f"cuda:{array.device.id}"


def any_true(mask: Array) -> bool:
    """Return whether `mask` is true anywhere."""
    # CuPy ships a kernel for the maximum, but takes two seconds to compile one for `any`.
    return bool(mask.any() if is_on_host(mask) else mask.size and mask.view(np.uint8).max())


def count_true(mask: Array) -> int:
    """Return the number of positions at which `mask` is true."""
    # CuPy ships a kernel that sums int64, but takes two seconds to compile one for booleans.
    return int(np.count_nonzero(mask) if is_on_host(mask) else mask.astype(np.int64).sum())


def first_true(mask: Array) -> int | None:
    """Return the first position at which `mask` is true, or None."""
    return int(mask.argmax()) if any_true(mask) else None


def where_true(mask: Array) -> Positions:
    """Return the positions at which `mask` is true, on the mask's device."""
    if is_on_host(mask):
        return np.flatnonzero(mask)
    # compute-sanitizer finds a race in the kernel of CuPy's own `flatnonzero`.
    true_before = offsets_of(mask.ravel())
    return np.searchsorted(true_before[1:], np.arange(1, int(true_before[-1]) + 1, like=mask))


def offsets_of(lengths: Array) -> Positions:
    """Return 0 and then the running totals of `lengths`, on their device."""
    offsets = np.zeros(len(lengths) + 1, np.int64, like=lengths)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def spread(per_row: Array, offsets: Offsets) -> Array:
    """Repeat each row's value once for each of the row's entries."""
    if is_on_host(per_row):
        return np.repeat(per_row, offsets[1:] - offsets[:-1])
    # Not every CuPy that we support repeats by an array of counts.
    return per_row[np.searchsorted(offsets[1:], np.arange(int(offsets[-1]), like=offsets), side="right")]


def runs(sizes: Positions, step: int) -> list[slice]:
    """Group neighbours whose sizes add up to about `step`. One that is larger stays alone."""
    ends = np.cumsum(sizes)
    large = np.flatnonzero(sizes > step)
    cuts = {0, len(sizes), *(np.flatnonzero(np.diff(ends // step)) + 1).tolist(), *(large + 1).tolist()}
    return [slice(*pair) for pair in pairwise(sorted(cuts))]


def is_gathered_by_numpy(array: pa.Array) -> bool:
    """Return whether an array is nothing but a buffer of words."""
    is_word = (
        pa.types.is_primitive(array.type) and array.type != pa.null() and 8 <= array.type.bit_width <= 64
    )
    return bool(is_word and not array.null_count)


def take(
    array: pa.Array, positions: Positions, gather: Callable[[Array, Positions], Array] = np.take
) -> pa.Array:
    """Return the values at some positions. NumPy gathers numbers, which spares loading Arrow's kernels."""
    if not is_gathered_by_numpy(array):
        return array.take(to_arrow(positions))
    taken = gather(buffer_view(array, 1, f"u{array.type.byte_width}"), positions)
    return pa.Array.from_buffers(array.type, len(taken), [None, pa.py_buffer(taken)])


def contiguous(array: Array, dtype: DTypeLike | None = None) -> Array:
    """Do what `np.ascontiguousarray` does, on the device that `array` is on."""
    return array.astype(array.dtype if dtype is None else dtype, order="C", copy=False)


def wide_integers(values: Array) -> Array:
    """Return integers as int64, unless they are uint64."""
    unsigned = values.dtype.kind == "u" and values.dtype.itemsize == 8
    return contiguous(values, np.uint64 if unsigned else np.int64)


def valid_mask(array: pa.Array) -> NDArray[np.bool_]:
    """Return which values are not null."""
    if array.null_count in (0, len(array)):
        return np.full(len(array), array.null_count == 0)
    return _bits(array, 0)


def true_mask(array: pa.Array) -> NDArray[np.bool_]:
    """Return which of a boolean array's values are true and not null."""
    return _bits(array, 1) & valid_mask(array)


def _bits(array: pa.Array, buffer: int) -> NDArray[np.bool_]:
    bits = np.unpackbits(np.frombuffer(array.buffers()[buffer] or b"", np.uint8), bitorder="little")
    return bits[array.offset : array.offset + len(array)].view(np.bool_)


def bitmap(values: NDArray[np.bool_]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(values, bitorder="little"))


def to_arrow_bool(values: NDArray[np.bool_]) -> pa.Array:
    return pa.Array.from_buffers(pa.bool_(), len(values), [None, bitmap(values)])


def with_nulls(array: pa.Array, keeps: NDArray[np.bool_]) -> pa.Array:
    """Return numbers or strings with a null in place of each that is not kept."""
    if keeps.all():
        return array
    validity = bitmap(np.concatenate([np.zeros(array.offset, np.bool_), keeps & valid_mask(array)]))
    buffers = [validity, *array.buffers()[1:]]
    return pa.Array.from_buffers(array.type, len(array), buffers, offset=array.offset)


def widen_bfloat16(values: Array) -> Array:
    """Return bfloat16 as float32, and any other type as it is."""
    if values.dtype != BFLOAT16:
        return values
    return (values.view(np.uint16).astype(np.uint32) << 16).view(np.float32)


def to_arrow(values: Array) -> pa.Array:
    """View every number of a contiguous array as one flat Arrow array."""
    type_ = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(type_, values.size, [None, pa.py_buffer(values.reshape(-1))])


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Allocate from Arrow's pool, which reuses large blocks where malloc would fault in new pages."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size >= (smallest_on_disk.get() or math.inf):
        return np.empty(shape, dtype)
    return np.frombuffer(pa.allocate_buffer(size), dtype).reshape(shape)


@functools.lru_cache(maxsize=16)
def bare_rows(count: int) -> pa.RecordBatch:
    """Return `count` rows that have no columns."""
    return pa.record_batch([pa.nulls(count)], names=["any"]).select([])
