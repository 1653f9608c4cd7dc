"""A `Parcel` brings an object, such as a plan, from a run to its workers through the spill folder.

Only the digest travels through Dask. A worker checks it before unpickling, so whoever can write to the folder
cannot make the worker run anything. Large arrays lie beside the pickle as plain bytes, and are mapped.
"""

import functools
import hashlib
import io
import pickle
import threading
from pathlib import Path
from typing import Any, NamedTuple, Self

import cloudpickle  # which Dask brings
import numpy as np
import pyarrow as pa

from seqfeat.errors import SeqfeatError
from seqfeat.spill.store import Store, Stored
from seqfeat.storage.files import mapped

_MIN_MAPPED_BYTES, _ALIGNMENT = 1 << 20, 64
_LOCK = type(threading.Lock())
_CACHED_FUNCTION = type(functools.cache(int))


class _Pickler(cloudpickle.Pickler):
    """This pickler prepares an object for a process that has another working folder and its own locks."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Path):
            return Path, (str(value.absolute()),)
        # pyarrow's own pickles forget that a vector's entries are not null, and that a map's keys are sorted.
        if isinstance(value, pa.DataType) and value.num_fields:
            return _read_type, (pa.schema([("", value)]).serialize().to_pybytes(),)
        if isinstance(value, _LOCK):
            return threading.Lock, ()
        if isinstance(value, _CACHED_FUNCTION) and "<locals>" in value.__qualname__:
            return functools.cache, (value.__wrapped__,)
        return super().reducer_override(value)


def _read_type(schema: bytes) -> pa.DataType:
    return pa.ipc.read_schema(pa.py_buffer(schema)).field(0).type


class Parcel(NamedTuple):
    """This says where a pickled object lies."""

    store: Store
    pickled: Stored
    buffers: list[Stored]
    digest: str

    @classmethod
    def pack(cls, store: Store, value: object) -> Self:
        pickled, buffers = io.BytesIO(), list[Stored]()
        with store.writing() as file:

            def stays_inside(buffer: pickle.PickleBuffer) -> bool:
                if buffer.raw().nbytes < _MIN_MAPPED_BYTES:
                    return True
                file.file.write(bytes(-file.file.tell() % _ALIGNMENT))
                buffers.append(file.add(np.frombuffer(buffer.raw(), np.uint8)))
                return False

            _Pickler(pickled, 5, stays_inside).dump(value)
            stored = file.add(np.frombuffer(pickled.getbuffer(), np.uint8))
        return cls(store, stored, buffers, hashlib.sha256(pickled.getbuffer()).hexdigest())

    def unpack(self) -> Any:
        """Return the object."""
        path = self.store.path / self.pickled.file
        if not path.exists():
            raise SeqfeatError(f"{self.store.path.parent} is not on a disk or store that the workers share.")
        pickled = self.store.read(self.pickled).data
        if hashlib.sha256(pickled).hexdigest() != self.digest:
            raise SeqfeatError(f"{path} has changed since the run wrote it.")
        with self.store.explaining():
            data = mapped(path) if self.buffers else np.zeros(0, np.uint8)
        return pickle.loads(pickled, buffers=[data[each.offset :][: each.nbytes] for each in self.buffers])
