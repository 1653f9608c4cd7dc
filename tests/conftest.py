import functools
import gc
import json
import os
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, settings

from seqfeat import cli
from seqfeat.backends import devices
from seqfeat.native import loader

ROOT = Path(__file__).parent.parent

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


@pytest.fixture(autouse=True, scope="session")
def roomy_stack_for_compiling():
    """CPython maps and unmaps its stack in small pieces as Numba recurses. One large frame spares it that."""

    def compile_(*kernel, original=loader._compile):
        return original(*kernel)

    compile_.__code__ = compile_.__code__.replace(co_stacksize=1 << 16)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loader, "_compile", compile_)
        yield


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


@functools.cache
def why_no_gpu():
    try:
        devices.start_cuda("cuda")
    except devices.NoGpuError as error:
        return f"needs a GPU: {error}"
    return None


@pytest.fixture(autouse=True)
def skip_without_gpu(request):
    if request.node.get_closest_marker("gpu") and why_no_gpu():
        pytest.skip(why_no_gpu())


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def backend(device):
    return devices.start_cpu(threads=2) if device == "cpu" else devices.start_cuda(device)


def data_kept_outside(name):
    folder = Path(os.environ.get("SEQFEAT_SHARED", ROOT.parent / "shared")).absolute() / "data" / name
    if not folder.is_dir():
        pytest.skip(f"the repository may not hold data/{name}; point SEQFEAT_SHARED at a copy")
    return folder


@pytest.fixture
def real_data():
    return data_kept_outside("real")


@pytest.fixture(params=["one block", "many blocks"])
def any_blocks(request, monkeypatch):
    """Text is read in blocks, and where they end must not matter."""
    if request.param == "many blocks":
        monkeypatch.setattr("seqfeat.io.text.file.BLOCK_BYTES", 7)


class Seqfeat:
    """The command line, run in this process, in an empty folder."""

    def __init__(self, capfd, device):
        self.capfd, self.device = capfd, device

    def run(self, *arguments):
        self.capfd.readouterr()
        status = cli.run([str(word) for word in arguments])
        self.stdout, self.stderr = self.capfd.readouterr()
        return status

    def ok(self, *arguments, command="pool"):
        assert self.run(command, "--device", self.device, "--debug", *arguments) == 0, self.stderr

    def pool(self, rows, *flags):
        return self.output("pool", rows, *flags)

    def output(self, command, rows, *flags):
        """Runs on a path, or on columns that are first saved, and gives the output."""
        files = (self.saved(rows), "-o", "out.parquet", "--overwrite", "--report", "report.json")
        self.ok(*files, *flags, command=command)
        self.report = json.loads(Path("report.json").read_text())
        assert self.report["device"].startswith(self.device)
        return pq.ParquetFile("out.parquet").read()

    def refuses(self, status, rows, *flags, output="refused.parquet", command="pool"):
        """Gives the message, having checked that no file changed."""
        rows = self.saved(rows)
        before = snapshot()
        assert self.run(command, rows, "-o", output, "--device", self.device, *flags) == status, self.stderr
        assert snapshot() == before
        assert "Traceback" not in self.stderr
        assert "unexpected" not in self.stderr
        return self.stderr

    def counts(self, feature=0):
        counts = self.report["features"][feature]
        return counts["ids"], counts["unknown_ids"], counts["empty_rows"]

    @staticmethod
    def saved(rows):
        if isinstance(rows, bytes):
            return write("rows.txt", rows)
        return save("rows.parquet", rows) if isinstance(rows, dict | pa.Table) else rows


def vectors(matrix):
    matrix = np.asarray(matrix)
    return pa.FixedSizeListArray.from_arrays(pa.array(matrix.ravel()), matrix.shape[1])


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def save(name, columns, **options):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table(columns)
    if path.suffix == ".arrow":
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table, **options)
    else:
        pq.write_table(table, path, **options)
    return path


@pytest.fixture
def on_cpu(tmp_path, monkeypatch, capfd):
    """For what no back end has a part in."""
    monkeypatch.chdir(tmp_path)
    return Seqfeat(capfd, "cpu")


@pytest.fixture
def seqfeat(on_cpu, device):
    on_cpu.device = device
    return on_cpu
