"""These fixtures and hooks apply to every test. Plain helpers belong in `tests.support`."""

import gc
import os
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings

from seqfeat.backends import devices
from tests.support.cli import Cli
from tests.support.decoders import DECODERS, using_decoder
from tests.support.emulated_gpu import EmulatedGpu, require_compiler
from tests.support.files import ROOT, data_kept_outside
from tests.support.gpu import why_no_gpu

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    os.environ.setdefault("SEQFEAT_CACHE_DIR", str(ROOT / ".pytest_cache" / "kernels"))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))


def pytest_runtest_setup():
    """No test inherits another's garbage, and no collection walks what imports and compilers keep."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def no_cloud(monkeypatch):
    """An s3:// URI can reach only a server on this machine."""
    settings = {
        "ENDPOINT_URL": "http://127.0.0.1:9",
        "DEFAULT_REGION": "us-east-1",
        "ACCESS_KEY_ID": "dummy",
        "SECRET_ACCESS_KEY": "dummy",
        "EC2_METADATA_DISABLED": "true",
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)


def pytest_terminal_summary(terminalreporter):
    for reason, count in Counter(
        skip.longrepr[2] for skip in terminalreporter.stats.get("skipped", [])
    ).items():
        terminalreporter.write_line(f"{count} x {reason}")


@pytest.fixture(autouse=True)
def skip_without_gpu(request):
    if request.node.get_closest_marker("gpu") and why_no_gpu():
        pytest.skip(why_no_gpu())


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(params=DECODERS)
def decoder(request):
    """Runs the test once with each Parquet decoder. The choice does not reach subprocesses."""
    with using_decoder(request.param):
        yield request.param


@pytest.fixture
def backend(device):
    return devices.start_cpu(threads=2) if device == "cpu" else devices.start_cuda(device)


@pytest.fixture(params=["emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def any_gpu(request, monkeypatch):
    """Gives a back end that decodes with the CUDA kernels. `--device cuda` runs on it too."""
    if request.param == "cuda":
        return devices.start_cuda("cuda")
    require_compiler()
    gpu = EmulatedGpu()
    monkeypatch.setattr(devices, "require_cuda", lambda *_: gpu)
    monkeypatch.setenv("SEQFEAT_NVCOMP", "0")
    return gpu


@pytest.fixture
def real_data():
    return data_kept_outside("real")


@pytest.fixture(params=["one block", "many blocks"])
def any_blocks(request, monkeypatch):
    """Text is read in blocks, and where they end must not matter."""
    if request.param == "many blocks":
        monkeypatch.setattr("seqfeat.formats.text.file.BLOCK_BYTES", 7)


@pytest.fixture
def on_cpu(tmp_path, monkeypatch, capfd):
    """Gives the command line on the CPU alone, in an empty folder, for tests in which no back end matters."""
    monkeypatch.chdir(tmp_path)
    return Cli(capfd, "cpu")


@pytest.fixture
def on_device(on_cpu, device):
    """Gives the command line on each device, for tests that draw a decoder or work in subprocesses."""
    on_cpu.device = device
    return on_cpu


@pytest.fixture
def cli(on_device, decoder):
    """Gives the command line on each device and with each decoder. Most tests of results take this one."""
    return on_device
