"""What is taken is said, what is doubtful is named, and what is ambiguous is refused with the choices."""

import json

import pytest

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.loading.annotations import read_annotated
from mirrorlab.corpus.loading.attach import attach_extras
from mirrorlab.corpus.loading.read import read_corpus

SIX = {f"{shade}.png": shade for shade in range(6)}
PARAGRAPHS = [
    "Here is a description of the image:\n\n**Subject:**\nIt shows shape {}.\n\n**Lighting:**\nFlat and even.\n",
    "The image shows shape {}. It is red.\n\nThe ground is dark.\n",
    "# Image\nIt shows shape {} alone\n",
    "The image shows shape {} on\na dark ground.\n",
    "shape {}\nred\ndark ground\n",
]


@pytest.fixture
def check(cli):
    def call(path, *settings):
        outcome = cli("data", "check", path, "--json", *(f"--set={setting}" for setting in settings))
        assert outcome.code == 0, outcome.err
        return json.loads(outcome.out), outcome.err

    return call


def table(header, row):
    return {"c.csv": header + "\n" + "".join(f"{shade}.png,{row.format(shade)}\n" for shade in range(6))}


def test_the_file_and_the_columns_are_named(data, check):
    _, said = check(data(SIX | table("Photo,Caption,remark", "shape {0},seen on day {0}")))
    assert "c.csv (table): captions from 'Caption', images from 'Photo'" in said
    assert "also text in 'remark'" in said


def test_one_sentence_for_every_image_is_refused_if_another_column_varies(data, pairs):
    folder = data(SIX | table("image,text,blip", "ein Bild hier,shape number {}"))
    with pytest.raises(InputError, match=r"'text', 'blip'.*data\.caption_column"):
        pairs(folder)
    assert pairs(folder, caption_column="blip")[3] == ["shape number 3"]


def test_one_sentence_for_every_image_is_a_problem(data, check):
    report, _ = check(data(SIX | table("image,prompt", "a photo of my dog")))
    assert "same caption, 'a photo of my dog'" in report["problems"][0]


@pytest.mark.parametrize("text", PARAGRAPHS)
def test_paragraphs_and_tags_need_a_choice(data, check, pairs, text):
    folder = data(SIX | {f"{shade}.txt": text.format(shade) for shade in range(6)})
    with pytest.raises(InputError, match=r"data\.one_caption=true.*data\.one_caption=false"):
        pairs(folder)
    report, _ = check(folder, "data.one_caption=true")
    assert (report["captions"], report["problems"]) == (6, [])
    assert report["examples"][0]["captions"][0].replace(",", "").split() == text.format(0).split()
    assert check(folder, "data.one_caption=false")[0]["problems"] == []


def test_a_caption_a_line_raises_no_doubt(data, check):
    report, said = check(data(SIX | {f"{n}.txt": f"Shape {n} is red.\na red shape, alone.\n\n" for n in range(6)}))
    assert (report["captions"], report["problems"]) == (12, []) and "Warning" not in said


@pytest.mark.parametrize(
    "files",
    [
        {"c.jsonl": [{"image": "0.png", "tags": ["red", "dark ground", "square"]}]},
        {"c.csv": "image,tags\n0.png,\"['red', 'dark ground', 'square']\"\n"},
        {"c.csv": "image,tags\n0.png,red, dark ground, square\n"},
        {"0.json": {"tags": ["red", "dark ground", "square"]}},
        {"0.txt": "red, dark ground, square"},
    ],
)
def test_a_list_of_tags_is_one_caption(data, pairs, files):
    assert pairs(data({"0.png": 0} | files)) == {0: ["red, dark ground, square"]}


def test_tags_under_another_name_need_a_choice(data, pairs):
    folder = data({"0.png": 0, "c.json": {"0.png": ["red", "dark ground", "square"]}})
    with pytest.raises(InputError, match=r"data\.one_caption=true"):
        pairs(folder)
    assert pairs(folder, one_caption=True) == {0: ["red, dark ground, square"]}


def test_rival_files_are_named_and_can_be_chosen(data, pairs, check):
    folder = data({"0.png": 0, "0.txt": "red, square", "0.caption": "a red square"})
    assert f"Not used: {folder / '0.caption'}" in check(folder)[1]
    assert pairs(folder, files="*.caption") == {0: ["a red square"]}
    data({"blip.csv": "image,caption\n0.png,a box\n"})
    with pytest.raises(InputError, match=r"data\.files=blip\.csv"):
        pairs(folder)
    assert pairs(folder, files="blip.csv") == {0: ["a box"]}
    assert pairs(folder, files="*.txt") == {0: ["red, square"]}


def test_a_map_of_captions_does_not_give_way_to_a_table_of_results(data, pairs):
    folder = data({"0.png": 0, "captions.json": {"0.png": ["a dog"]}, "out.csv": "file,caption\n0.png,a cat\n"})
    with pytest.raises(InputError, match=r"out\.csv and .*captions\.json"):
        pairs(folder)


def test_a_split_without_a_header_is_not_lost(data):
    folder = data(SIX | {"train.csv": "image,caption\n0.png,a dog\n", "test.csv": "1.png,a cat\n"})
    assert list(read_corpus(folder).splits) == ["train", "test"]


@pytest.mark.parametrize(
    ("files", "setting"),
    [
        (table("image,caption", "shape {}"), "data.sheet=First"),
        (table("image,caption", "shape {}"), "data.encoding=cp1251"),
        (table("image,caption", "shape {}"), "data.crop=false"),
        (table("image,caption", "shape {}"), "data.one_caption=true"),
        (table("image,caption", "shape {}"), "data.keep_flagged=true"),
        ({"0.txt": "a dog"}, "data.caption_column=text"),
        ({"c.token": "0.png#0\ta dog\n"}, "data.split_column=part"),
        ({"c.json": {"images": [{"filename": "0.png", "sentences": ["a dog"]}]}}, "data.label_column=kind"),
    ],
)
def test_a_setting_without_effect_is_named(data, check, files, setting):
    assert f"Warning: {setting.partition('=')[0]} has no effect" in check(data(SIX | files), setting)[1]


def test_a_caption_file_that_fits_two_images(data, cli, pairs):
    folder = data({"a.png": 1, "a.jpg": 2, "a.txt": "a dog"})
    outcome = cli("data", "check", folder)
    assert outcome.code == 2 and "a.txt fits two images, a.jpg and a.png; rename one" in outcome.err
    (folder / "a.txt").unlink()
    assert pairs(data({"a.png.txt": "a dog", "a.jpg.txt": "a cat"})) == {1: ["a dog"], 2: ["a cat"]}


def test_long_captions_are_named_with_the_length_that_a_run_takes(data, check):
    def fill(words):
        return data(SIX | {f"{shade}.txt": "word " * words + f"shape{shade}" for shade in range(6)})

    report, said = check(fill(33))
    assert "6 of 6 captions are longer than text.max_words (20)" in said and "text.max_words to 34" in said
    assert report["problems"] == []
    assert "makes 6 of them the same" in check(fill(33), "text.max_words=20")[0]["problems"][0]
    assert "longer than text.max_words (256)" in check(fill(300))[0]["problems"][0]


def test_the_contact_sheet_replaces_nothing_of_the_users(data, cli, tmp_path):
    folder, mine = data(SIX | table("image,caption", "shape {}")), tmp_path / "index.html"
    mine.write_bytes(b"mine")
    assert cli("data", "check", folder, "--sheet", mine).code == 2
    assert cli("data", "check", folder, "--examples", 10**9).code == 2
    assert mine.read_bytes() == b"mine"
    assert cli("data", "check", folder, "--sheet", mine, "--overwrite").code == 0
    assert cli("data", "check", folder, "--sheet", mine).code == 0


def test_a_copy_of_the_annotations_doubles_no_caption(data):
    rows = [{"image": "0.png", "caption": "a dog"}]
    folder = data({"0.png": 0, "c.json": rows, "c.jsonl": rows, "0.txt": "A dog."})
    assert list(read_annotated(folder).captions.values()) == [["A dog."]]


def test_extras_come_from_the_images_own_split(data):
    files = {}
    for shade, split in enumerate(("train", "val")):
        files |= {f"{split}/1.png": shade, f"{split}/c.csv": "image,caption\n1.png,a shape\n"}
        files[f"{split}/extras.json"] = {"1.png": {"dialog": [["where", split]]}}
    folder = data(files)
    splits = attach_extras(read_corpus(folder), folder, "dialog").splits
    assert {split: part[0].extras.dialog[0][1] for split, part in splits.items()} == {"train": "train", "val": "val"}
