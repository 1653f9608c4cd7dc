"""This back end stands in for a GPU's separate memory, so that any machine can test where arrays are.

Like CuPy's, its arrays refuse to be mixed with the host's, or to become the host's without a copy.
"""

import functools
from dataclasses import fields, is_dataclass, replace
from types import SimpleNamespace

import numpy as np

from seqfeat.backends.base import Gpu
from seqfeat.backends.cpu.backend import CpuBackend


def each_array(value, kind, change):
    """Applies `change` to the arrays of one kind inside any lists, tuples, dicts and records."""
    if isinstance(value, kind):
        return change(value)
    if is_dataclass(value):
        return replace(
            value, **{f.name: each_array(getattr(value, f.name), kind, change) for f in fields(value)}
        )
    if isinstance(value, dict):
        return {key: each_array(own, kind, change) for key, own in value.items()}
    if isinstance(value, list | tuple):
        items = [each_array(own, kind, change) for own in value]
        return getattr(value, "_make", type(value))(items)
    return value


def to_numpy(value):
    return each_array(value, DeviceArray, lambda array: array.numbers)


def to_stand_in(value):
    return each_array(value, np.ndarray | np.generic, DeviceArray)


def refuse_host_array(array):
    raise TypeError(f"a host array of {array.shape} was mixed with an array on the device")


def on_device(function, *arguments, **named):
    each_array((arguments, named), np.ndarray, refuse_host_array)
    if "initial" in named:
        raise TypeError("CuPy's reductions take no `initial`")
    return to_stand_in(function(*to_numpy(arguments), **to_numpy(named)))


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    device = SimpleNamespace(id=0)

    def __init__(self, numbers):
        self.numbers = np.asarray(numbers)

    def __array__(self, *_, **__):
        raise TypeError("an array on the device was used as one on the host")

    def __array_ufunc__(self, ufunc, method, *arguments, **named):
        return on_device(getattr(ufunc, method), *arguments, **named)

    def __array_function__(self, function, types, arguments, named):
        return on_device(function, *arguments, **named)

    def __getattr__(self, name):
        if name.startswith("__") or name in ("data", "ctypes"):
            raise AttributeError(name)
        found = getattr(self.numbers, name)
        return (
            (lambda *arguments, **named: on_device(found, *arguments, **named))
            if callable(found)
            else to_stand_in(found)
        )

    def __getitem__(self, index):
        return on_device(self.numbers.__getitem__, index)

    def __setitem__(self, index, values):
        on_device(self.numbers.__setitem__, index, values)

    def __len__(self):
        return len(self.numbers)

    def __bool__(self):
        return bool(self.numbers)

    def __int__(self):
        return int(self.numbers)

    def __float__(self):
        return float(self.numbers)


XP = SimpleNamespace(**{name: functools.partial(on_device, value) for name, value in vars(np).items()})


class Pooler:
    def __init__(self, on_host):
        self.on_host = on_host

    def pool(self, reduction, slots):
        return to_stand_in(self.on_host.pool(reduction, to_numpy(slots)))

    def rows(self, ids):
        return self.on_host.rows(np.asarray(ids))

    def rows_on_device(self, ids):
        return on_device(self.on_host.rows, ids)

    def by_row(self):
        return Pooler(self.on_host.by_row())

    def compare(self, slot, targets, bins=0):
        return self.on_host.compare(to_numpy(slot), np.asarray(targets), bins)

    def top(self, slot, targets, offsets):
        return self.on_host.top(to_numpy(slot), targets, offsets)


class SeparateMemory(Gpu):
    """Computes with the CPU's kernels, and lists the arrays that go up and come down."""

    device, model, budget, xp = "cuda:0", "a stand-in", 1 << 40, XP

    def __init__(self, *_):
        self.host, self.uploads, self.downloads = CpuBackend(), [], []

    def _copy_to_device(self, array):
        if isinstance(array, DeviceArray):
            return DeviceArray(np.ascontiguousarray(array.numbers))
        self.uploads.append(array)
        return DeviceArray(array.copy())

    def _copy_to_host(self, array):
        if isinstance(array, DeviceArray):
            self.downloads.append(array := array.numbers.copy())
        return array

    def active(self):
        return self.host.active()

    def empty(self, shape, dtype):
        return DeviceArray(np.empty(shape, dtype))

    def sort(self, values):
        return on_device(self.host.sort, values)

    def pooler(self, table):
        return Pooler(self.host.pooler(to_numpy(table)))

    def tally(self, pooled):
        return to_numpy(on_device(self.host.tally, pooled))

    def key_finder(self, table):
        find = self.host.key_finder(table)
        return lambda ids: on_device(find, ids)

    def hashed(self, ids, hashing):
        return on_device(lambda own: self.host.hashed(own, hashing), ids)

    def combine(self, operator, left, right, result_type):
        return to_stand_in(self.host.combine(operator, *to_numpy((left, right)), result_type))

    def wait(self):
        """Has nothing to wait for."""

    def free_bytes(self):
        return self.budget

    def free_memory(self):
        """Has nothing to free."""
