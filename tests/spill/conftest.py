"""Every test here has small inputs that spill, and a $TMPDIR of its own."""

import tempfile

import pytest

from tests.support import spilling


@pytest.fixture(autouse=True)
def temporary(on_cpu, monkeypatch, tmp_path_factory):
    spilling.save_inputs()
    spilling.shrink_limits(monkeypatch)
    monkeypatch.setattr(tempfile, "tempdir", str(folder := tmp_path_factory.mktemp("temporary")))
    return folder
