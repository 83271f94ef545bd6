import json

import pytest

from mirrorlab.common.errors import InputError
from mirrorlab.eval.images.inputs.pairing import CaptionFileOptions, pair_captions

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
    def pair(names, file, text, encoding="utf-8", pair_by=None):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_bytes(text.encode(encoding))
        pairing, messages = pair_captions(names, tmp_path / file.split("/")[0], CaptionFileOptions(pair_by=pair_by))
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


PROMPTS = ["a red square", "a blue square", "a green square"]
LINES = "\n".join(PROMPTS)
TABLE = "id,caption\n" + "".join(f"{number},{text}\n" for number, text in enumerate(PROMPTS))


@pytest.mark.parametrize(("file", "text"), [("prompts.txt", LINES), ("prompts.csv", TABLE)])
@pytest.mark.parametrize("form", ["{p:05}/samples/{s:04}.png", "prompt_{p}/{s}.png", "seed7/{p}_square/{s}.png"])
@pytest.mark.parametrize("samples", [1, 2, 3, 4])
def test_a_folder_for_each_prompt(paired, file, text, form, samples):
    expected = {form.format(p=p, s=s): PROMPTS[p] for p in range(3) for s in range(samples)}
    if samples == 3 or (samples, file) == (4, "prompts.csv"):  # the files' numbers cover the prompts too
        with pytest.raises(InputError, match="--pair-by folder or --pair-by"):
            paired(list(expected), file, text)
    else:
        assert paired(list(expected), file, text)[0] == expected
    assert paired(list(expected), file, text, pair_by="folder") == (expected, "")


def test_folders_that_are_named_by_their_prompt(paired):
    expected = {f"{text.replace(' ', '_')}/{sample}.png": text for text in PROMPTS for sample in range(2)}
    pairs, messages = paired([*expected, "a_red_square/grid.png"], "prompts.txt", LINES)
    assert (pairs, "grid.png" in messages) == (expected, True)


@pytest.mark.parametrize("folders", [["seed0", "seed1", "seed2"], ["41", "42"], ["ours", "theirs"]])
def test_a_folder_for_each_seed(paired, folders):
    expected = {f"{folder}/{line:05}.png": PROMPTS[line] for folder in folders for line in range(3)}
    assert paired(list(expected), "prompts.txt", LINES) == (expected, "")


@pytest.mark.parametrize(
    ("names", "text", "cause"),
    [
        (["00000.png", "00000-1.png", "00001.png"], LINES, "named in two ways"),
        (["1.png", "2.png"], LINES, "numbered from 1"),
        (["0.png", "1.png", "2.png"], f"Prompt\n{LINES}", "heading 'Prompt'"),
        ([f"{folder}/{n}.png" for folder in ("a", "b", "c") for n in range(3)], LINES, "start again in each folder"),
    ],
)
def test_doubtful_line_numbers_need_the_option(paired, names, text, cause):
    with pytest.raises(InputError, match=f"{cause}.*--pair-by line"):
        paired(names, "prompts.txt", text)
    assert paired(names, "prompts.txt", text, pair_by="line")[0][names[0]] == text.split("\n")[int(names[0][-5])]


def test_each_kind_of_coco_id_can_be_chosen(paired):
    for way, caption in (("caption-id", "a puppy"), ("id", "a bus")):
        assert paired(["25.png"], "captions.json", json.dumps(COCO), pair_by=way)[0] == {"25.png": caption}


def test_numbers_that_are_ids_and_file_names(paired):
    images = [{"filename": f"{n + 1}.tif", "imgid": n, "sentences": [{"raw": t}]} for n, t in enumerate(PROMPTS)]
    arguments = "dataset.json", json.dumps({"images": images})
    with pytest.raises(InputError, match="--pair-by id or --pair-by file"):
        paired(["1.png", "2.png"], *arguments)
    assert list(paired(["1.png", "2.png"], *arguments, pair_by="file")[0].values()) == PROMPTS[:2]
    assert list(paired(["1.png", "2.png", "3.png"], *arguments)[0].values()) == PROMPTS


def test_images_that_are_numbered_by_row_and_not_by_id(paired):
    names = ["0.png", "1.png", "2.png"]
    table = "id,caption\n" + "".join(f"{number},{text}\n" for number, text in enumerate(PROMPTS, 1))
    with pytest.raises(InputError, match="--pair-by line or --pair-by id"):
        paired(names, "prompts.csv", table)
    assert list(paired(names, "prompts.csv", table, pair_by="line")[0].values()) == PROMPTS


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("prompts.txt", "{}"),
        ("prompts.csv", "id,caption\n0.0,{}"),
        ("c.json", '[{{"id":0,"image_id":9,"caption":"{}"}}]'),
    ],
)
def test_a_prompt_is_the_same_from_any_file(paired, file, text):
    assert paired(["0.png"], file, text.format("a cafe\u0301 <lora:x:1>"))[0] == {"0.png": "a caf\u00e9"}
