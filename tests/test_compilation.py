import errno
import tempfile

import pytest
from numba.core.caching import IndexDataCacheFile

from tocsin.compilation import kernel


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    return tmp_path


def twice(number):
    return 2 * number


def is_loaded_from_cache():
    compiled = kernel(twice)
    assert compiled(21) == 42
    return bool(compiled.stats.cache_hits)


def refuse(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("kept_bytes", [0, 100])
def test_a_damaged_cache_is_replaced(cache, suffix, kept_bytes):
    assert not is_loaded_from_cache()
    [file] = cache.rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[:kept_bytes])
    assert not is_loaded_from_cache()
    assert is_loaded_from_cache()


def test_a_read_only_cache_is_used(monkeypatch):
    assert not is_loaded_from_cache()
    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)  # Modes would not stop root.
    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", refuse)
    assert is_loaded_from_cache()


def test_a_full_disk_gives_one_warning(monkeypatch, caplog):
    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", refuse)
    assert not is_loaded_from_cache()
    assert not is_loaded_from_cache()
    assert caplog.text.count("NUMBA_CACHE_DIR") == 1
