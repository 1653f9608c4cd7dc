"""These kernels hash ids to table rows exactly as Keras, Spark and scikit-learn do.

The hashes are computed in uint64, whose right shift brings in zeros.
"""

from typing import Any

import numpy as np

from seqfeat.backends.cpu.kernels.farmhash import fingerprint
from seqfeat.data.table import PADDING
from seqfeat.jit.memory import load_8, load_32, pointer
from seqfeat.jit.translate import inlined

_U = np.uint64
_SPARK_SEED = 42


@inlined
def _low(value: Any) -> Any:
    return _U(value) & _U(0xFFFFFFFF)


@inlined
def _scrambled(block: Any) -> Any:
    block = _low(_U(block) * _U(0xCC9E2D51))
    return _low((block << _U(15) | block >> _U(17)) * _U(0x1B873593))


@inlined
def _with_block(state: Any, block: Any) -> Any:
    """Take four bytes into the state of a 32-bit MurmurHash3."""
    state = _U(state) ^ _scrambled(block)
    return _low((state << _U(13) | state >> _U(19)) * _U(5) + _U(0xE6546B64))


@inlined
def _finished(state: Any, length: int) -> Any:
    """Return the hash, as the signed 32-bit integer that Spark and scikit-learn see."""
    state = _low(state ^ _U(length))
    state = _low((state ^ state >> _U(16)) * _U(0x85EBCA6B))
    state = _low((state ^ state >> _U(13)) * _U(0xC2B2AE35))
    return np.int32(state ^ state >> _U(16))


@inlined
def _whole_blocks(seed: int, text: int, length: int) -> Any:
    state = _U(seed)
    for place in range(0, length - 3, 4):
        state = _with_block(state, load_32(text + place))
    return state


@inlined
def _remainder(number: Any, rows: int) -> Any:
    """Return what is left of a 32-bit number, from 0 up. Unlike an integer division, this is vectorised."""
    left = np.int64(number) - np.int64(np.floor(np.float64(number) * (1 / rows))) * rows
    return left - rows if left >= rows else left + rows if left < 0 else left


@inlined
def _spark_text(text: int, length: int, rows: int) -> Any:
    state = _whole_blocks(_SPARK_SEED, text, length)
    for place in range(length & ~3, length):  # each a block of its own, and signed
        state = _with_block(state, _low(np.int64(np.int8(load_8(text + place)))))
    return _remainder(_finished(state, length), rows)


@inlined
def _sklearn_text(text: int, length: int, rows: int) -> Any:
    tail = 0
    for place in range(length & ~3, length):
        tail |= load_8(text + place) << 8 * (place & 3)
    return abs(np.int64(_finished(_whole_blocks(0, text, length) ^ _scrambled(tail), length))) % rows


@inlined
def _tf_text(text: int, length: int, rows: int) -> Any:
    return np.int64(fingerprint(text, length) % _U(rows))


_OF_TEXT = {"spark": _spark_text, "sklearn": _sklearn_text, "tf": _tf_text}


def build_for_texts(preset: str) -> Any:
    """Build the kernel that hashes strings."""
    row_of = _OF_TEXT[preset]

    def hash_texts(offsets: int, data: int, count: int, rows: int, out: int) -> None:
        bounds = pointer(offsets, np.int64)
        for place in range(count):
            pointer(out, np.int64)[place] = row_of(
                data + bounds[place], bounds[place + 1] - bounds[place], rows
            )

    return hash_texts


def _integer_hasher(function: str) -> Any:
    """Build the function that gives one id's row. `end` is the end of a space for its digits."""
    preset, is_signed = function.partition("_")[0], not function.endswith("uint64")
    of_text = _OF_TEXT.get(preset, _tf_text)

    def spark_int(id_: int, rows: int, end: int) -> Any:
        return _remainder(_finished(_with_block(_SPARK_SEED, _low(id_)), 4), rows)

    def spark_long(id_: int, rows: int, end: int) -> Any:
        return _remainder(
            _finished(_with_block(_with_block(_SPARK_SEED, _low(id_)), _U(id_) >> _U(32)), 8), rows
        )

    def mod(id_: int, rows: int, end: int) -> Any:
        return id_ % rows if is_signed else np.int64(_U(id_) % _U(rows))

    def of_decimal(id_: int, rows: int, end: int) -> Any:
        is_negative, start = is_signed and id_ < 0, end
        left = _U(0) - _U(id_) if is_negative else _U(id_)
        while left or start == end:
            start -= 1
            pointer(start, np.uint8)[0], left = _U(48) + left % _U(10), left // _U(10)
        pointer(start - 1, np.uint8)[0] = 45  # a minus
        return of_text(start - is_negative, end - start + is_negative, rows)

    functions = {"spark_int": spark_int, "spark_long": spark_long, "mod_int64": mod, "mod_uint64": mod}
    return inlined(functions.get(function, of_decimal))


def build_for_integers(function: str) -> Any:
    """Build the kernel that hashes integers."""
    row_of = _integer_hasher(function)

    def hash_ids(
        ids: int, count: int, rows: int, has_padding: int, padding_id: int, out: int, end: int
    ) -> None:
        for place in range(count):
            id_ = pointer(ids, np.int64)[place]
            row = row_of(id_, rows, end)
            pointer(out, np.int64)[place] = PADDING if (has_padding != 0) & (id_ == padding_id) else row

    return hash_ids
