from contextlib import suppress

import pytest

from mirrorlab.common.errors import InputError
from mirrorlab.common.text import UnknownEncoding, read_json, read_stored_json, read_text
from mirrorlab.corpus.options import ReadOptions, ResultOptions

ENGLISH = "A man in a red shirt is standing in the street with another man and the dog.\n" * 500


def saved(folder, data):
    (folder / "a").write_bytes(data)
    return folder / "a"


@pytest.mark.parametrize("text", ["é", "鸟", "a dog’s £5 ball", "😀", "x+abcdefgh-y", "a" * 300_000 + "é", ""], ids=len)
def test_utf8_is_never_taken_for_anything_else(tmp_path, caplog, text):
    assert read_text(saved(tmp_path, text.encode())) == text
    assert not caplog.text


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32", "iso2022_jp"])
def test_japanese_whose_bytes_look_like_ascii_is_read(tmp_path, encoding):
    text = "".join(f"{'い' * count}ぬがあそぶ、ベルの音、ボール\n" for count in range(12))
    assert read_text(saved(tmp_path, text.encode(encoding))) == text


@pytest.mark.parametrize("above", ["", ENGLISH], ids=["short", "late"])
@pytest.mark.parametrize("text", ["一只红色的鸟", "ein schöner Vogel", "a dog’s ball", "a café", "рыжая собака"])
def test_a_stray_byte_in_utf8_is_refused_with_its_line(tmp_path, text, above):
    path = saved(tmp_path, f"{above}{text}\n{text}\n".encode() + b"a caf\xe9 at night\n")
    line = above.count("\n") + 3
    with pytest.raises(UnknownEncoding, match=rf"Line {line} of .* 0xe9 after .*a caf'.* results\.encoding="):
        read_text(path, ResultOptions())
    with pytest.raises(UnknownEncoding, match=r"save the file as UTF-8\.$"):
        read_text(path)


@pytest.mark.parametrize("above", ["", ENGLISH], ids=["short", "late"])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("a naïve painting", "cp1252"),
        ("a £5 note", "cp1252"),
        ("café", "cp1252"),
        ("a girl called Zoë", "cp1252"),
        ("a dog’s “red” ball", "cp1252"),
        ("un été à la plage", "mac_roman"),
        ("żółty pies biegnie po śniegu i łące", "cp1250"),
        ("kırmızı bir kuş ağaçta", "cp1254"),
        ("рыжая собака бежит по снегу", "cp1251"),
        ("кот", "cp1251"),
        ("小狗", "gbk"),
        ("赤い鳥が飛んでいる", "cp932"),
    ],
)
def test_an_older_encoding_is_read_rightly_or_refused_until_it_is_named(tmp_path, text, encoding, above):
    path = saved(tmp_path, (above + text).encode(encoding))
    with suppress(UnknownEncoding):
        assert read_text(path) == above + text
    assert read_text(path, ReadOptions(encoding=encoding)) == above + text


def test_a_named_encoding_is_obeyed_where_the_bytes_are_utf8_by_chance(tmp_path):
    assert read_text(saved(tmp_path, "一只猫".encode("gbk")), ReadOptions(encoding="gbk")) == "一只猫"


@pytest.mark.parametrize(("real", "named"), [("utf-8", "cp1251"), ("utf-8-sig", "gbk"), ("utf-16", "gbk")])
def test_a_named_encoding_leaves_unicode_files_alone(tmp_path, real, named):
    assert read_text(saved(tmp_path, "собака".encode(real)), ReadOptions(encoding=named)) == "собака"


def test_a_named_encoding_that_does_not_fit_is_refused(tmp_path):
    with pytest.raises(UnknownEncoding, match=r"Line 2 of .* is not CP1252 text"):
        read_text(saved(tmp_path, b"a dog\r\na \x81 cat"), ReadOptions(encoding="cp1252"))


@pytest.mark.parametrize("table", [False, True])
def test_data_of_unknown_encoding_is_refused_whole_until_it_is_named(data, pairs, table):
    captions = {1: "a dog", 2: "żółty pies biegnie po śniegu"}
    texts = {f"{shade}.txt": caption for shade, caption in captions.items()}
    if table:
        texts = {"mine.csv": "image,caption\n" + "".join(f"{shade}.png,{text}\n" for shade, text in captions.items())}
    folder = data({"1.png": 1, "2.png": 2} | {name: text.encode("cp1250") for name, text in texts.items()})
    with pytest.raises(UnknownEncoding, match=r"data\.encoding"):
        pairs(folder)
    assert pairs(folder, encoding="cp1250") == {shade: [caption] for shade, caption in captions.items()}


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
