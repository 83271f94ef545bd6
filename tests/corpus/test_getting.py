import hashlib
import io
import pickle
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from PIL import Image

from mirrorlab.common import limits
from mirrorlab.common.errors import InputError
from mirrorlab.common.text import read_json
from mirrorlab.corpus.io.archives import unpack
from mirrorlab.corpus.io.images import open_image
from mirrorlab.corpus.io.pickles import read_pickle
from mirrorlab.corpus.loading import download
from mirrorlab.corpus.loading.catalogue import CATALOGUE


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


class CutsOffEachFirstRequest(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.server.refusals:
            code, wait = self.server.refusals.pop(0)
            self.send_response(code)
            self.send_header("Retry-After", wait)
            return self.end_headers()
        if (body := self.server.files.get(self.path[1:])) is None:
            return self.send_error(404)
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.starts.append(start)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", len(body) - start)
        self.end_headers()
        self.wfile.write(body[start:] if start else body[:50])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    """The catalogue's Flickr8k, in miniature on a loopback address."""
    server = HTTPServer(("127.0.0.1", 0), CutsOffEachFirstRequest)
    server.starts, server.refusals, server.pauses = [], [], []
    server.files = {
        "Flickr8k_text.zip": zipped({"Flickr8k.token.txt": "a.jpg#0\tA dog .\n"}),
        "Flickr8k_Dataset.zip": zipped({"Flicker8k_Dataset/a.jpg": "pixels"}),
    }
    archives = tuple(
        replace(
            archive,
            urls=(f"http://127.0.0.1:{server.server_port}/{archive.name}",),
            size=len(server.files[archive.name]),
            checksum="md5:" + hashlib.md5(server.files[archive.name]).hexdigest(),
        )
        for archive in CATALOGUE["flickr8k"].archives
    )
    monkeypatch.setitem(CATALOGUE, "flickr8k", replace(CATALOGUE["flickr8k"], archives=archives))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("MIRRORLAB_NO_DOWNLOAD")
    monkeypatch.setattr(download, "time", SimpleNamespace(sleep=server.pauses.append))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_a_broken_download_resumes_and_is_not_repeated(server, cli, tmp_path):
    for _ in range(2):
        outcome = cli("data", "get", "flickr8k", "--out", tmp_path)
        assert outcome.code == 0 and "Terms" in outcome.out and "train 1" in outcome.out
        assert server.starts == [0, 50, 0, 50]


@pytest.mark.parametrize(("served", "reason"), [(None, "HTTP 404"), (b"x" * 90, "checksum")])
def test_a_bad_link_is_named_and_a_file_fetched_by_hand_is_used(server, cli, tmp_path, served, reason):
    true, server.files["Flickr8k_text.zip"] = server.files["Flickr8k_text.zip"], served
    outcome = cli("data", "get", "flickr8k", "--out", tmp_path)
    assert outcome.code == 2 and reason in outcome.err and str(tmp_path / "Flickr8k_text.zip") in outcome.err
    (tmp_path / "Flickr8k_text.zip").write_bytes(true)
    assert cli("data", "get", "flickr8k", "--out", tmp_path).code == 0


def test_a_folder_of_other_files_is_left_alone(server, cli, tmp_path):
    (tmp_path / "notes").touch()
    assert cli("data", "get", "flickr8k", "--out", tmp_path).code == 2
    assert not server.starts


def test_a_busy_server_is_asked_again_after_pauses(server, cli, tmp_path):
    server.refusals += [(503, ""), (429, "30"), (429, "99999")]
    assert cli("data", "get", "flickr8k", "--out", tmp_path).code == 0
    assert server.pauses == [1, 30, 120]


def test_a_server_that_stays_busy_is_given_up(server, cli, tmp_path):
    server.refusals += [(429, "")] * 5
    outcome = cli("data", "get", "flickr8k", "--out", tmp_path)
    assert outcome.code == 2 and "HTTP 429" in outcome.err
    assert server.pauses == [1, 4, 15, 40]


def test_forbidden_downloads_spare_no_address(server, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("MIRRORLAB_NO_DOWNLOAD", "1")
    outcome = cli("data", "get", "flickr8k", "--out", tmp_path)
    assert outcome.code == 2 and "MIRRORLAB_NO_DOWNLOAD" in outcome.err
    assert not server.starts


def test_what_the_user_added_between_two_attempts_is_kept(server, cli, tmp_path):
    pictures = server.files.pop("Flickr8k_Dataset.zip")
    assert cli("data", "get", "flickr8k", "--out", tmp_path).code == 2
    server.files["Flickr8k_Dataset.zip"] = pictures
    mine = tmp_path / "Flicker8k_Dataset" / "mine.jpg"
    mine.parent.mkdir()
    mine.write_bytes(b"mine")
    outcome = cli("data", "get", "flickr8k", "--out", tmp_path)
    assert outcome.code == 2 and "--overwrite" in outcome.err
    assert mine.read_bytes() == b"mine"
    assert cli("data", "get", "flickr8k", "--out", tmp_path, "--overwrite").code == 0


@pytest.mark.parametrize("name", ["../outside", "a\\..\\..\\outside"])
def test_an_archive_stays_in_its_folder(tmp_path, name):
    (tmp_path / "a.zip").write_bytes(zipped({name: "x"}))
    with pytest.raises(InputError, match="outside"):
        unpack(tmp_path / "a.zip", tmp_path / "inside")
    assert not (tmp_path / "outside").exists()


def test_a_pickle_runs_nothing(tmp_path, capsys):
    class Talks:
        def __reduce__(self):
            return print, ("ran",)

    (tmp_path / "a.pickle").write_bytes(pickle.dumps(Talks()))
    with pytest.raises(InputError, match="only plain data"):
        read_pickle(tmp_path / "a.pickle")
    assert not capsys.readouterr().out


@pytest.mark.parametrize("depth", [101, 100_000])
def test_deep_json_is_refused(tmp_path, depth):
    (tmp_path / "a.json").write_bytes(b"[" * depth + b"]" * depth)
    with pytest.raises(InputError, match="100 levels"):
        read_json(tmp_path / "a.json")


def test_large_archives_and_images_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ARCHIVE_BYTES", 99)
    monkeypatch.setattr(limits, "JPEG_PIXELS", 99)
    (tmp_path / "a.zip").write_bytes(zipped({"a": "x" * 100}))
    Image.new("RGB", (10, 10)).save(tmp_path / "a.jpg")
    with pytest.raises(InputError, match="more than 99 bytes"):
        unpack(tmp_path / "a.zip", tmp_path / "inside")
    with pytest.raises(InputError, match="too large"):
        open_image(tmp_path / "a.jpg")
