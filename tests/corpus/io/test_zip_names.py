"""Names that a zip file gives without their encoding, and archives that cannot be unpacked."""

import errno
import json
import shutil
import struct
import zipfile

import pytest

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.io.archives import unpacked
from mirrorlab.corpus.options import ReadOptions


def packed(folder, names, encoding, content=b""):
    """zipfile would flag the names as UTF-8, so they are put in place of ASCII ones of the same length."""
    path = folder / "a.zip"
    raw = {
        str(number).ljust(len(data), "~"): data for number, name in enumerate(names) if (data := name.encode(encoding))
    }
    with zipfile.ZipFile(path, "w") as archive:
        for stand_in in raw:
            archive.writestr(stand_in, content)
    for stand_in, data in raw.items():
        path.write_bytes(path.read_bytes().replace(stand_in.encode(), data))
    return path


def names_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*.png")}


@pytest.mark.parametrize(("encoding", "named"), [("utf-8", None), ("utf-8", "cp1251"), ("cp437", None)])
def test_utf8_and_the_formats_own_encoding_are_read(tmp_path, encoding, named):
    names = {"Käse/größe.png", "Äpfel/1.png"}
    assert names_in(unpacked(packed(tmp_path, names, encoding), ReadOptions(encoding=named))) == names


@pytest.mark.parametrize(
    ("name", "encoding"), [("кошки", "cp866"), ("кот", "cp866"), ("小狗", "gbk"), ("ねこ", "cp932")]
)
def test_other_names_are_refused_until_their_encoding_is_named(tmp_path, name, encoding):
    path = packed(tmp_path, [f"{name}/1.png"], encoding)
    with pytest.raises(InputError, match=r"data\.encoding"):
        unpacked(path, ReadOptions())
    assert names_in(unpacked(path, ReadOptions(encoding=encoding))) == {f"{name}/1.png"}


@pytest.mark.parametrize(("encoding", "options"), [("utf-8", []), ("cp866", ["--set", "data.encoding=cp866"])])
def test_class_folders_give_their_real_names(tmp_path, cli, png, encoding, options):
    path = packed(tmp_path, [f"{name}/{n}.png" for name in ("кошки", "собаки") for n in range(3)], encoding, png(9))
    done = cli("data", "check", path, "--json", *options)
    assert {one["captions"][0] for one in json.loads(done.out)["examples"]} == {"a photo of кошки", "a photo of собаки"}
    assert "no effect" not in done.err


def test_too_many_members_are_refused_by_the_end_record_alone(tmp_path):
    end = struct.pack("<4sQ2H2L4Q", b"PK\x06\x06", 44, 45, 45, 0, 0, 2_000_001, 2_000_001, 0, 4)
    locator = struct.pack("<4sLQL", b"PK\x06\x07", 0, 4, 1)
    (tmp_path / "a.zip").write_bytes(b"PK\x03\x04" + end + locator + b"PK\x05\x06" + bytes(18))
    with pytest.raises(InputError, match="more files than the limit of 2,000,000"):
        unpacked(tmp_path / "a.zip")


def test_a_full_cache_is_named(tmp_path, monkeypatch):
    def full(*files):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shutil, "copyfileobj", full)
    with pytest.raises(OSError, match=r"Cannot write .*unpacked.*No space left.*MIRRORLAB_CACHE"):
        unpacked(packed(tmp_path, ["a.png"], "ascii"))
