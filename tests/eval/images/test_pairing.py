import json

import pytest

from mirrorlab.corpus.errors import InputError
from mirrorlab.eval.images.inputs.pairing import pair_captions

COCO = {
    "images": [{"id": 9, "file_name": "000000000009.jpg"}, {"id": 25, "file_name": "000000000025.jpg"}],
    "annotations": [
        {"id": 700, "image_id": 9, "caption": "a dog"},
        {"id": 25, "image_id": 9, "caption": "a puppy"},
        {"id": 702, "image_id": 25, "caption": "a bus"},
    ],
}


@pytest.fixture
def paired(tmp_path):
    def pair(names, file, text, encoding="utf-8"):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_bytes(text.encode(encoding))
        pairing, messages = pair_captions(names, tmp_path / file.split("/")[0])
        return {names[pair.image]: pair.caption for pair in pairing.pairs}, " ".join(messages)

    return pair


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_numbered_images_take_their_line(paired, encoding, end):
    text = end.join(["red, small", "a café", "blue", "", ""])
    pairs, messages = paired(["00002-0.png", "00000-0.png", "00000-1.png"], "captions.txt", text, encoding)
    assert pairs == {"00002-0.png": "blue", "00000-0.png": "red, small", "00000-1.png": "red, small"}
    assert "1 of 3 ids" in messages
    assert "doubled" not in messages


@pytest.mark.parametrize(
    ("names", "text", "cause"),
    [
        (["1.png", "2.png"], "red\nblue\n", "line 3 .* missing"),
        (["0.png", "1.png"], "red\n\nblue\n", "line 2 .* empty"),
        (["first.png", "second.png"], "red\nblue\n", "order is never guessed"),
    ],
)
def test_order_is_never_guessed(paired, names, text, cause):
    with pytest.raises(InputError, match=cause):
        paired(names, "captions.txt", text)


@pytest.mark.parametrize("name", ["single/001.Gull/Gull_1_s-1.png", "Gull_1_s-1_7.png", "001.Gull/Gull_1.jpg"])
def test_attngan_and_dmgan_names_pair_by_key(paired, name):
    pairs, messages = paired([name], "text/001.Gull/Gull_1.txt", "a grey bird\na gull\n")
    assert pairs == {name: "a grey bird"}
    assert "the first is used" in messages


@pytest.mark.parametrize(
    "expected",
    [
        {"700.png": "a dog", "25.png": "a puppy"},
        {"9.png": "a dog", "25.png": "a bus"},
        {"000000000025_s-1.png": "a bus"},
        {"COCO_val2014_000000000009_s-1.png": "a dog"},
    ],
)
def test_coco_names_pair_by_caption_or_by_image(paired, expected):
    assert paired(list(expected), "captions.json", json.dumps(COCO))[0] == expected


def test_numbers_that_could_be_either_id_are_refused(paired):
    with pytest.raises(InputError, match="both caption ids and image ids"):
        paired(["25.png"], "captions.json", json.dumps(COCO))


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("captions.txt", "image,caption\n1.jpg,blue\n0.jpg,red\n"),
        ("captions.txt", "1.jpg#0\tblue\n0.jpg#0\tred\n"),
        ("captions.txt", "id,caption\n1,blue\n0,red\n"),
        ("captions.csv", "file;caption\n1.png;blue\n0.png;red\n"),
        ("captions.json", '{"1": "blue", "0": "red"}'),
    ],
)
def test_files_with_names_are_not_read_by_line(paired, file, text):
    assert paired(["0.png", "1.png"], file, text)[0] == {"0.png": "red", "1.png": "blue"}


def test_ids_before_a_tab_are_no_part_of_the_captions(paired):
    pairs, _ = paired(["0.png", "1.png"], "captions.txt", "1\ta small blue bird\n0\ta small red bird\n")
    assert pairs == {"0.png": "a small red bird", "1.png": "a small blue bird"}


def test_strays_and_doubles_are_reported(paired):
    pairs, messages = paired(["700.jpg", "700.png", "702.png", "sheet.png"], "captions.json", json.dumps(COCO))
    assert len(pairs) == 3
    for expected in ("left out of text scores: sheet.png", "have no image: 25", "700.jpg and 700.png"):
        assert expected in messages


def test_a_name_that_two_classes_share_needs_its_folder():
    pairing, _ = pair_captions(["a/x.png", "b/x.png", "x.png"], {"a/x": "red", "b/x": "blue"})
    assert [(pair.image, pair.caption) for pair in pairing.pairs] == [(0, "red"), (1, "blue")]


def test_an_export_with_float_ids_and_a_null_caption_still_pairs_by_caption(paired):
    texts = ["a\N{NO-BREAK SPACE}dog ", "a bus", None]
    entries = [{"id": float(n), "image_id": 2.0 - n, "caption": text} for n, text in enumerate(texts, start=10)]
    pairs, messages = paired(["10.png", "11.png", "12.png"], "captions.json", json.dumps(entries))
    assert pairs == {"10.png": "a dog", "11.png": "a bus"}
    assert "12.png" in messages


def test_an_image_of_one_split_never_takes_a_caption_of_another():
    captions = {"train/1.jpg": "red", "val/1.jpg": "blue", "train/2.jpg": "green", "val/3.jpg": "white"}
    pairing, messages = pair_captions(["out/val/x/1.png", "val/2.png", "val/3.png"], captions)
    assert [(pair.image, pair.caption) for pair in pairing.pairs] == [(0, "blue"), (2, "white")]
    assert "val/2.png" in messages[0]
    with pytest.raises(InputError, match=r"1\.png fits train/1\.jpg, val/1\.jpg.*--split"):
        pair_captions(["1.png", "2.png", "3.png"], captions)
