"""The kernel cache serves only whole entries, and a run does not depend on being able to write it."""

import pytest

from seqfeat.jit import cache


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SEQFEAT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_the_cache_serves_only_whole_entries(cache_folder):
    assert cache.cached_binary("key", lambda: b"first") == b"first"
    assert cache.cached_binary("key", lambda: b"second") == b"first"
    (entry,) = cache_folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert cache.cached_binary("key", lambda: b"third") == b"third"
    assert cache.cached_binary("other", lambda: b"fourth") == b"fourth"


def test_a_cache_that_cannot_be_written(cache_folder):
    cache_folder.write_text("a file in the way")
    assert cache.cached_binary("key", lambda: b"compiled") == b"compiled"
