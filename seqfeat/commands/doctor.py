"""`seqfeat doctor`."""

import platform

import click

from seqfeat import __version__
from seqfeat.commands import console
from seqfeat.commands.flags import DEBUG


@click.command(params=[DEBUG])
def doctor() -> None:
    """Show versions and devices, and try a kernel on each."""
    from importlib.metadata import version

    from seqfeat.backends import devices
    from seqfeat.jit.cache import cache_folder
    from seqfeat.machine import available_memory, available_threads

    lines = [("seqfeat", __version__), ("Python", platform.python_version())]
    lines += [(package, version(package)) for package in ("pyarrow", "numpy", "numba")]
    lines.append(("kernel cache", str(cache_folder())))
    cpu = devices.start_cpu(threads=1)
    devices.self_test(cpu)
    lines.append(
        ("cpu", f"{cpu.model}, {available_threads()} threads, {available_memory() / 2**30:.1f} GiB: works")
    )
    lines += _gpu_lines()
    click.echo("\n".join(line.removeprefix("  ") for line in console.aligned(lines, left=2)))


def _gpu_lines() -> list[tuple[str, str]]:
    from seqfeat.backends import devices
    from seqfeat.errors import SeqfeatError

    driver = devices.driver_cuda_version()
    if driver is None:
        return [("cuda", "no NVIDIA driver is installed, so jobs run on the CPU")]
    lines = [("driver", f"runs CUDA {driver}")]
    try:
        devices.start_cuda("cuda")
        from seqfeat.backends.cuda.backend import device_count, versions

        lines += versions().items()
        for number in range(device_count()):
            gpu = devices.start_cuda(f"cuda:{number}")
            devices.self_test(gpu)
            lines.append((gpu.device, f"{gpu.model}: works"))
    except SeqfeatError as error:
        lines += [("cuda", f"unusable: {error}"), ("install", devices.install_command(driver))]
    return lines
