"""This module writes the JSON file of `--report`."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from seqfeat.errors import UsageError
from seqfeat.options.run import RunOptions
from seqfeat.output.file import FileSink
from seqfeat.output.output import writing
from seqfeat.run.report import Report
from seqfeat.storage.files import File, file_at, is_hidden, is_within


class ReportFile:
    """A `ReportFile` checks its name before the run, so that a bad name does not waste the work."""

    def __init__(self, options: RunOptions, inputs: Iterable[File]) -> None:
        assert options.report and options.output
        self._name, path, output = options.report, file_at(options.report), file_at(options.output)
        with writing(self._name):
            if self._name == "-" or path.is_dir():
                raise UsageError(f"--report {self._name!r} must name a file.")
            if path.resolve() == output.resolve():
                raise UsageError("--report and --output name the same file.")
            if is_within(path, output) and not is_hidden(path.name):
                cause = f"readers of the output {output} would mistake {path.name} for data"
                raise UsageError(f"{cause}. Name it _{path.name}.")
            self._sink = FileSink(path, inputs, overwrite=True, fsync=options.fsync)
            if path.exists() and not _may_be_json(path):
                raise UsageError(f"--report would replace {path}, which is not an earlier report.")
        if not is_within(path, output):
            with self._claimed():
                pass  # claiming it shows that it can be written

    def write(self, report: Report) -> None:
        """Write the report, without the fields that do not apply."""
        fields = _without_nulls(asdict(report))
        fields["features"] = list(map(_without_nulls, fields["features"]))
        with self._claimed():
            self._sink.open(0).write(json.dumps(fields, indent=2).encode() + b"\n")
            self._sink.finish(0)
            self._sink.commit()

    @contextmanager
    def _claimed(self) -> Iterator[None]:
        """Hold the file for the block. Shards that were given the same name take turns."""
        try:
            with writing(self._name):
                self._sink.claim(waits=True)
                yield
        finally:
            self._sink.release()


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _may_be_json(path: File) -> bool:
    """Return True if the file starts like a JSON object, or is empty, as mktemp leaves it."""
    with path.open("rb") as file:
        return file.read(1) in b"{"
