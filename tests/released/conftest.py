"""The tests of the release share this fixture."""

import pytest

pytest.register_assert_rewrite("tests.released.common")


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    """The test runs in a folder of its own that holds a copy of the stored inputs."""
    from tests.released.common import copy_inputs  # pytest must rewrite its assertions first.

    copy_inputs(tmp_path)
    monkeypatch.chdir(tmp_path)
