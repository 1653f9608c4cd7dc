"""This module has LLVM compile a kernel once, and from then on loads its machine code from the cache."""

import ctypes
import functools
import importlib
import platform
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
from numpy.typing import NDArray

from seqfeat.jit.cache import LoadedKernels, cached_binary, hash_python_sources

_ENTRY = "seqfeat_kernel"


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


def _compile(module: str, builder: str, variant: tuple[Hashable, ...]) -> bytes:
    return compile_function(getattr(importlib.import_module(module), builder)(*variant))


def compile_function(function: Callable[..., Any]) -> bytes:
    """Translate and optimise a kernel, and return it as an object file."""
    from seqfeat.jit.translate import translate

    machine, translated = _target_machine(), translate(function, _ENTRY)
    translated.triple, translated.data_layout = machine.triple, str(machine.target_data)
    code = llvm.parse_assembly(str(translated))
    code.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization = True
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(code, passes)
    return bytes(machine.emit_object(code))


@functools.cache
def _function(kind: Callable[..., Any], arguments: int, entry: int) -> Any:
    return kind(None, *[ctypes.c_int64] * arguments)(entry)
