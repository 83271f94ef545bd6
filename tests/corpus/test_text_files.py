import pytest

from mirrorlab.corpus.errors import InputError
from mirrorlab.corpus.io.text import read_json, read_stored_json, read_text


def saved(folder, data):
    (folder / "a").write_bytes(data)
    return folder / "a"


@pytest.mark.parametrize("text", ["é", "鸟", "a dog’s £5 ball", "😀", "x+abcdefgh-y", "a" * 300_000 + "é", ""], ids=len)
def test_utf8_is_never_taken_for_anything_else(tmp_path, caplog, text):
    assert read_text(saved(tmp_path, text.encode())) == text
    assert not caplog.text


def test_a_guess_is_named_and_can_be_overruled(tmp_path, caplog):
    path = saved(tmp_path, "un été à la plage".encode("mac_roman"))
    assert read_text(path, "mac_roman") == "un été à la plage"
    assert not caplog.text
    read_text(saved(tmp_path, "рыжая собака бежит по снегу".encode("cp1251")), setting="data.encoding")
    assert "1251" in caplog.text and "data.encoding" in caplog.text


def test_a_given_encoding_leaves_unicode_files_alone(tmp_path):
    assert read_text(saved(tmp_path, "собака".encode()), "cp1251") == "собака"


@pytest.mark.parametrize("data", [bytes(range(256)), "a dog".encode("utf-16")[:-1]], ids=["binary", "cut"])
def test_what_is_not_text_is_refused(tmp_path, data):
    with pytest.raises(InputError, match="text"):
        read_text(saved(tmp_path, data))


def test_comments_pass_in_a_users_json_only(tmp_path):
    path = saved(tmp_path, b'{"a": "x//y,]", // a remark\n "b": [1, /* two */ 2,],}')
    assert read_json(path) == {"a": "x//y,]", "b": [1, 2]}
    with pytest.raises(InputError, match="damaged"):
        read_stored_json(path)


def test_stored_json_is_utf8(tmp_path):
    assert read_stored_json(saved(tmp_path, '["café"]'.encode())) == ["café"]
    with pytest.raises(InputError, match="UTF-8"):
        read_stored_json(saved(tmp_path, '["café"]'.encode("cp1252")))
