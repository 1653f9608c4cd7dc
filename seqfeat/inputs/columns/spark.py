"""These functions read Spark ML's vectors, dense or sparse, as lists."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from seqfeat.data.arrays import as_numpy, is_list, is_number, to_arrow, valid_mask
from seqfeat.data.ragged import Ragged, as_float_array, to_arrow_lists
from seqfeat.errors import RowError
from seqfeat.storage.limits import MAX_WIDTH, check_fits

_SPARSE = 0


def is_vector(type_: pa.DataType) -> bool:
    """Return True for the struct in which Spark ML stores a vector."""
    if not pa.types.is_struct(type_) or sorted(type_.names) != ["indices", "size", "type", "values"]:
        return False
    kind, size, indices, values = (type_.field(name).type for name in ("type", "size", "indices", "values"))
    has_values = is_list(values) and is_number(values.value_type)
    has_indices = is_list(indices) or indices == pa.null()
    return pa.types.is_integer(kind) and is_number(size) and has_values and has_indices


def dense(vectors: pa.Array) -> pa.Array:
    """Return the vectors as lists of float64, with zeros where a sparse one has no value."""
    fields = dict(zip(vectors.type.names, vectors.flatten(), strict=True))
    values = Ragged.of_lists(fields["values"])
    if values.entries.null_count:
        raise RowError(values.row_of(int(valid_mask(values.entries).argmin())), "a vector holds a null.")
    is_sparse = valid_mask(vectors) & (as_numpy(fields["type"]) == _SPARSE)
    if not is_sparse.any():
        return replace(values, entries=values.entries.cast(pa.float64())).to_arrow(valid_mask(vectors))

    sizes = np.where(valid_mask(fields["size"]), as_numpy(fields["size"].cast(pa.int64())), -1)
    lengths = np.where(is_sparse, sizes, values.lengths)
    indices = Ragged.of_lists(fields["indices"].cast(pa.large_list(pa.int64())))
    _refuse((lengths < 0) | (lengths > MAX_WIDTH), f"its size is null, negative or over {MAX_WIDTH:,}")
    _refuse(indices.lengths != values.lengths * is_sparse, "its numbers of indices and values differ")
    check_fits("a batch of sparse vectors, made dense,", 8 * int(lengths.sum()))
    rows = np.repeat(np.arange(len(vectors)), values.lengths)
    places = np.arange(len(rows)) - values.starts[rows]
    places[is_sparse[rows]] = np.where(valid_mask(indices.entries), as_numpy(indices.entries), -1)
    is_wrong = (places < 0) | (places >= lengths[rows])
    is_wrong[1:] |= (rows[1:] == rows[:-1]) & (places[1:] <= places[:-1])
    _refuse(np.bincount(rows[is_wrong]) > 0, "its indices are not increasing, or lie outside it")
    ends = np.cumsum(lengths)
    filled = np.zeros(ends[-1])
    filled[(ends - lengths)[rows] + places] = as_float_array(values.entries)
    return to_arrow_lists(np.append(0, ends), to_arrow(filled), valid_mask(vectors))


def _refuse(is_wrong: np.ndarray, fault: str) -> None:
    if is_wrong.any():
        raise RowError(int(is_wrong.argmax()), f"the sparse vector is damaged: {fault}.")
