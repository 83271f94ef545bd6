"""Writing when the system refuses."""

import errno
import mmap
import os
from pathlib import Path

import numpy as np
import pytest

from mirrorlab.common import files


def held(monkeypatch, times):
    """As on Windows, while another program has the file open."""
    refusals, pauses, real = iter(range(times)), [], Path.replace

    def replace(source, target):
        if next(refusals, None) is not None:
            raise PermissionError(errno.EACCES, "Access is denied", str(source))
        return real(source, target)

    monkeypatch.setattr(Path, "replace", replace)
    monkeypatch.setattr(files.time, "sleep", pauses.append)
    return pauses


def test_a_held_file_is_replaced_once_it_is_free(tmp_path, monkeypatch):
    pauses = held(monkeypatch, 3)
    files.write_text(tmp_path / "run.json", "new")
    assert (tmp_path / "run.json").read_bytes() == b"new"
    assert len(pauses) == 3


def test_a_file_that_stays_held_is_named_after_a_few_seconds(tmp_path, monkeypatch):
    (tmp_path / "run.json").write_bytes(b"old")
    pauses = held(monkeypatch, 100)
    with pytest.raises(PermissionError, match=r"Cannot write .*run\.json: Access is denied"):
        files.write_text(tmp_path / "run.json", "new")
    assert 3 < sum(pauses) < 10
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_full_disk_names_the_path_once(tmp_path):
    with pytest.raises(OSError) as raised, files.naming(tmp_path), files.atomic(tmp_path / "a.png"):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert raised.value.errno == errno.ENOSPC
    assert raised.value.strerror == f"Cannot write {tmp_path / 'a.png'}: {os.strerror(errno.ENOSPC)}."


def test_an_error_in_reading_is_not_blamed_on_the_output(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"source\.gz"), files.atomic(tmp_path / "copy"):
        (tmp_path / "source.gz").read_bytes()


def test_a_cache_that_cannot_be_made_names_the_path_and_the_way_out(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MIRRORLAB_CACHE", str(tmp_path / "file"))
    with pytest.raises(OSError, match=r"Cannot write .*pictures.*MIRRORLAB_CACHE"):
        files.cache_dir("pictures")


@pytest.mark.skipif(not hasattr(mmap, "MADV_WILLNEED"), reason="this system takes no such advice")
def test_prefetching_asks_for_the_pages_of_those_rows(tmp_path):
    asked = []

    class Mapped(mmap.mmap):
        def madvise(self, option, start, length):
            super().madvise(option, start, length)
            asked.append((option, start, start + length))

    page = mmap.PAGESIZE
    table = np.ndarray((4, page + 10), np.uint8, Mapped(-1, 4 * (page + 10)))
    files.prefetch_rows(table, np.array([3, 0]))
    assert asked == [(mmap.MADV_WILLNEED, 3 * page, 4 * page + 40), (mmap.MADV_WILLNEED, 0, page + 10)]
