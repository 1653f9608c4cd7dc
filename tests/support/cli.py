"""These helpers run seqfeat's command line and check what it did."""

import json
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from seqfeat import cli
from tests.support.files import save, snapshot, write

SEQFEAT = [sys.executable, "-m", "seqfeat"]


class Cli:
    """Runs the command line in this process, and keeps what it printed and reported."""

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
        """Runs a command that must fail with `status` and change no file, and returns its message."""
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
