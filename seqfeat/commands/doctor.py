"""This module defines `seqfeat doctor`, which checks an installation."""

import platform
from collections.abc import Iterator

import click

from seqfeat import __version__, driver
from seqfeat.commands import console
from seqfeat.errors import SeqfeatError
from seqfeat.machine import available_memory, available_threads


@click.command(params=[console.DEBUG])
def doctor() -> None:
    """Show versions and devices, and try a kernel on each."""
    click.echo("\n".join(line.removeprefix("  ") for line in console.aligned(list(_findings()), left=2)))


def _findings() -> Iterator[tuple[str, str]]:
    """Yield a label and a finding for each package, for the CPU, and for each GPU."""
    from importlib.metadata import version

    from seqfeat.backends import devices
    from seqfeat.jit.cache import cache_folder

    yield from [("seqfeat", __version__), ("Python", platform.python_version())]
    yield from [(package, version(package)) for package in ("pyarrow", "numpy", "llvmlite")]
    yield "kernel cache", str(cache_folder())
    cpu = devices.start_cpu(threads=1)
    devices.self_test(cpu)
    yield "cpu", f"{cpu.model}, {available_threads()} threads, {available_memory() / 2**30:.1f} GiB: works"
    if (cuda := driver.cuda_version()) is None:
        yield "cuda", "no NVIDIA driver is installed, so jobs run on the CPU"
        return
    yield "driver", f"runs CUDA {cuda}"
    try:
        devices.start_cuda("cuda")
        from seqfeat.backends.cuda.backend import device_count, versions

        yield from versions().items()
        for number in range(device_count()):
            gpu = devices.start_cuda(f"cuda:{number}")
            devices.self_test(gpu)
            yield gpu.device, f"{gpu.model}: works"
    except SeqfeatError as error:
        yield from [("cuda", f"unusable: {error}"), ("install", devices.install_command())]
