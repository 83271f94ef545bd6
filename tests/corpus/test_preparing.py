import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mirrorlab.common.errors import InputError
from mirrorlab.common.text import read_text
from mirrorlab.corpus.io.images import as_seen, open_image
from mirrorlab.corpus.loading.cache import prepare
from mirrorlab.corpus.loading.read import read_corpus
from mirrorlab.corpus.loading.splits import complete_splits
from mirrorlab.corpus.vocabulary import UNKNOWN, Vocabulary, detokenize, tokenize


@pytest.fixture
def own(tmp_path):
    """Twenty images whose captions give their shade; 3 is corrupt and 7 has no caption file."""
    folder = tmp_path / "own"
    folder.mkdir()
    for shade in range(20):
        Image.new("L", (9, 7), shade).convert(["L", "RGBA", "RGB"][shade % 3]).save(folder / f"{shade}.png")
        (folder / f"{shade}.txt").write_text(f"<b>shade {shade}\n" * (1 + shade % 5), "utf-8")
    (folder / "3.png").write_bytes(b"broken")
    (folder / "7.txt").unlink()
    return folder


def test_bad_files_are_named_and_pairs_stay_aligned(own):
    for _ in ("decoded", "cached"):
        prepared = prepare(complete_splits(read_corpus(own)), 4)
        assert sum(map(len, prepared.images.values())) == 18
        for split, examples in pickle.loads(pickle.dumps(prepared.corpus)).splits.items():  # as spawned workers get it
            assert [int(e.captions[0].split()[1]) for e in examples] == list(prepared.images[split][:, 0, 0, 0])
        missing, corrupt = prepared.corpus.problems
        assert "7.png" in missing and "3.png" in corrupt


def test_the_fingerprint_follows_contents_not_place(own, tmp_path):
    def fingerprint(folder):
        return prepare(read_corpus(folder), 4).fingerprint

    seen = {fingerprint(own), fingerprint(shutil.copytree(own, tmp_path / "copy"))}
    assert len(seen) == 1
    Image.new("L", (9, 7), 200).save(own / "0.png")
    assert prepare(read_corpus(own), 4).images["train"][0, 0, 0, 0] == 200
    seen.add(fingerprint(own))
    (own / "0.txt").write_text("another", "utf-8")
    assert len(seen | {fingerprint(own)}) == 3


def test_splits_ignore_order_and_need_six_images(own):
    corpus = read_corpus(own)
    train = corpus.splits["train"]
    backwards = complete_splits(replace(corpus, splits={"train": train[::-1]}))
    assert set(backwards.splits["val"]) == set(complete_splits(corpus).splits["val"])
    with pytest.raises(InputError, match="at least 6"):
        complete_splits(replace(corpus, splits={"train": train[:5]}))


def test_data_check(own, cli, tmp_path):
    (own / "test").mkdir()
    for name in ("1.png", "1.txt"):
        shutil.copy(own / name, own / "test")
    report = json.loads(cli("data", "check", own, "--json", "--sheet", tmp_path / "s.html").out)
    assert (report["images"], report["splits"], len(report["examples"])) == (19, {"train": 18, "test": 1}, 19)
    assert len(report["problems"]) == 3 and "Duplicate" in report["problems"][2]
    assert "&lt;b&gt;shade 1" in read_text(tmp_path / "s.html")
    mistake = cli("data", "check", own, "--set", "data.picturs=x")
    assert mistake.code == 2 and "data.pictures" in mistake.err


@pytest.mark.parametrize(
    ("name", "picture", "colour"),
    [
        ("grey.jpg", Image.new("L", (8, 8), 90), (90, 90, 90)),
        ("clear.png", Image.new("RGBA", (8, 8)), (255, 255, 255)),
        ("cmyk.jpg", Image.new("CMYK", (8, 8), (0, 255, 255, 0)), (255, 0, 0)),
        ("deep.png", Image.fromarray(np.full((8, 8), 128 * 257, np.uint16)), (128, 128, 128)),
        ("palette.gif", Image.new("RGB", (8, 8), "blue").convert("P"), (0, 0, 255)),
        ("web.webp", Image.new("RGB", (8, 8), (0, 128, 0)), (0, 128, 0)),
    ],
)
def test_images_come_out_as_seen(tmp_path, name, picture, colour):
    picture.save(tmp_path / name)
    assert open_image(tmp_path / name).getpixel((4, 4)) == pytest.approx(colour, abs=3)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_exif_rotation_is_applied_once_and_truncation_is_named(tmp_path, name):
    exif, path = Image.Exif(), tmp_path / name
    exif[0x0112] = 6
    Image.linear_gradient("L").resize((64, 32)).convert("RGB").save(path, exif=exif)
    seen = as_seen(open_image(path))
    assert seen.size == (32, 64) and seen.getpixel((0, 9))[0] > 200
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(InputError, match=name):
        open_image(path)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("一只红色的鸟", "gbk"), ("赤い鳥が飛んでいる", "cp932")],
)
def test_short_files_in_older_encodings(tmp_path, text, encoding):
    (tmp_path / "a.txt").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a.txt") == text


@given(st.text("aZé9 ,.-'红鳥のー한Жहि\n", max_size=30))
def test_words_survive_being_written_out(text):
    assert tokenize(detokenize(tokenize(text))) == tokenize(text)


@given(st.permutations(["a red bird", "A blue bird!", "一只红色的鸟"]))
def test_the_vocabulary_ignores_order_and_reports_what_it_drops(captions):
    vocabulary = Vocabulary.build(captions, 1)
    assert vocabulary.words == Vocabulary.build(sorted(captions), 1).words
    assert vocabulary.extended(["zzzz"], 1).words == (*vocabulary.words, "zzzz")
    assert detokenize([vocabulary.words[n] for n in vocabulary.encode("一只红色的鸟。", 9).ids]) == "一只红色的鸟"
    encoded = vocabulary.encode("zzzz red bird", 2)
    assert (encoded.ids[0], encoded.unknown, encoded.dropped) == (UNKNOWN, ["zzzz"], ["bird"])
