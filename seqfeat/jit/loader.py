"""This module compiles a kernel with Numba once, and from then on loads its machine code without Numba.

Importing Numba and reading its own cache takes several times as long as a small job. That cache also fails
where no folder is writable, and misses edits to other files.
"""

import ctypes
import functools
import importlib
import os
import platform
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
from numpy.typing import NDArray

from seqfeat.jit.cache import LoadedKernels, cached_binary, hash_python_sources

_ENTRY = "seqfeat_kernel"
_DEBUG_SETTINGS = ("NUMBA_DISABLE_JIT", "NUMBA_BOUNDSCHECK", "NUMBA_OPT", "NUMBA_DEBUGINFO")


class Kernel:
    """A `Kernel` is machine code that takes int64s. A call from Python releases the GIL."""

    def __init__(self, binary: bytes) -> None:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(binary))
        self._engine.finalize_object()
        self.entry = self._engine.get_function_address(_ENTRY)

    def __call__(self, *arguments: int) -> None:
        _function(ctypes.CFUNCTYPE, len(arguments), self.entry)(*arguments)

    def call_holding_gil(self, *arguments: int) -> None:
        """Call the kernel without releasing the GIL, which takes longer to regain than a short call takes."""
        _function(ctypes.PYFUNCTYPE, len(arguments), self.entry)(*arguments)


_loaded: LoadedKernels[Kernel] = LoadedKernels()


def address(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])


def kernel(package: str, module: str, builder: str, *variant: Hashable) -> Kernel:
    """Return the kernel that `package.module.builder(*variant)` defines, compiling it if it is not cached."""
    key = (f"{package}.{module}", builder, variant)
    compile_ = functools.partial(_compile, *key)
    return _loaded.get(key, lambda: Kernel(cached_binary((key, _environment(key[0])), compile_)))


@functools.cache
def processor() -> tuple[str, str]:
    """Return LLVM's name for this processor, and its features."""
    try:
        return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot tell on every system
        return "generic", ""


def has_half_instructions() -> bool:
    """Return True if the processor can convert float16 in hardware."""
    return "+f16c" in processor()[1] or platform.machine() in ("aarch64", "arm64")


@functools.cache
def _environment(module: str) -> tuple[str, ...]:
    """Return all that the machine code of a kernel in `module` depends on, beside its variant."""
    sources = [hash_python_sources(Path(__file__).parents[2], name) for name in (module, __name__)]
    return (*sources, llvmlite.__version__, llvm.get_process_triple(), *processor())


def _target_machine() -> Any:
    """Return LLVM's code generator for this processor."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = processor()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    relocation = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(cpu=name, features=features, opt=3, reloc=relocation, jit=True)


@contextmanager
def _without_numba_settings() -> Iterator[None]:
    """Hide the variables that are for debugging a user's own Numba code, and that would break a kernel."""
    hidden = {name: os.environ.pop(name) for name in _DEBUG_SETTINGS if name in os.environ}
    try:
        from numba.core.config import reload_config

        reload_config()
        yield
    finally:
        os.environ.update(hidden)
    reload_config()


@_without_numba_settings()
def _compile(module: str, builder: str, variant: tuple[Hashable, ...]) -> bytes:
    """Compile a kernel with Numba, and return it as an object file that runs without Numba."""
    import numba

    function = getattr(importlib.import_module(module), builder)(*variant)
    result = numba.int64 if function.__annotations__.get("return") is int else numba.void
    signature = result(*[numba.int64] * function.__code__.co_argcount)
    compiled = numba.cfunc(signature, error_model="numpy")(function)
    code = llvm.parse_assembly(compiled.inspect_llvm())
    code.get_function(compiled.native_name).name = _ENTRY
    machine = _target_machine()
    _drop_unreachable(code, machine)
    # Anything else would come from Numba's runtime, which a later process does not load.
    needed = {f.name for f in code.functions if f.is_declaration and not f.name.startswith("llvm.")}
    assert needed <= {"exp2", "log1p", "sqrt"}, f"kernels may not allocate or raise: {builder} calls {needed}"
    return bytes(machine.emit_object(code))


def _drop_unreachable(code: Any, machine: Any) -> None:
    """Remove Numba's handling of exceptions, once LLVM sees that the kernel raises none."""
    for symbol in (*code.functions, *code.global_variables):
        if not symbol.is_declaration and symbol.name != _ENTRY:
            symbol.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_ipsccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(code, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))


@functools.cache
def _function(kind: Callable[..., Any], arguments: int, entry: int) -> Any:
    return kind(None, *[ctypes.c_int64] * arguments)(entry)
