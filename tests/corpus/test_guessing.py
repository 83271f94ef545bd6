"""Layouts that are easily taken for something else, and those that are not known."""

import shlex
import zipfile

import pytest

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.loading.annotations import read_annotated
from mirrorlab.corpus.loading.read import read_corpus
from mirrorlab.corpus.options import ReadOptions

TABLE = "image,caption,split"
CLASSES = {"cats/0.png": 0, "cats/1.png": 1, "dogs/0.png": 2, "dogs/1.png": 3}


def read(folder, options=None):
    """Each image's split and captions, by its shade."""
    splits = read_corpus(folder, options or ReadOptions(), to_train=True).splits
    return {e.image.open().getpixel((0, 0))[0]: (split, *e.captions) for split, part in splits.items() for e in part}


def turns(*texts):
    return [{"from": ("human", "gpt")[at % 2], "value": text} for at, text in enumerate(texts)]


def task(*values):
    areas = [{"type": "textarea", "from_name": "caption", "value": value} for value in values]
    return {"data": {"image": "0.png"}, "annotations": [{"result": areas}]}


@pytest.mark.parametrize(
    "classes",
    [
        {"apple/ripe": "apple ripe", "apple/rotten": "apple rotten", "pear/ripe": "pear ripe", "fig/dry": "fig dry"},
        {"vehicles/bus": "bus", "vehicles/train": "train"},
        {"bus": "bus", "train": "train", "car": "car"},
        {"lecture": "lecture", "test": "test"},
        {"valid": "valid", "invalid": "invalid"},
        {"bus_images": "bus", "train_images": "train"},
        {"pets/cat photos": "cat", "pets/dog photos": "dog", "wild/lion": "lion"},
        {"cats/raw_images": "cats", "dogs/raw_images": "dogs"},
        {"1_euro": "1 euro", "2_euro": "2 euro", "100_euro": "100 euro", "03_token": "token"},
        {"2019/cats": "cats", "2020/Cats": "Cats", "2020/dogs": "dogs"},
    ],
)
def test_each_class_has_its_own_caption(data, classes):
    folder = data({f"{name}/a.png": shade for shade, name in enumerate(classes)})
    assert read(folder) == {shade: ("train", f"a photo of {words}") for shade, words in enumerate(classes.values())}


def test_classes_that_differ_only_in_punctuation_are_refused(data):
    with pytest.raises(InputError, match=r"'C', 'C\+\+'.* would share a caption"):
        read(data({"C/a.png": 0, "C++/a.png": 1, "Go/a.png": 2}))


@pytest.mark.parametrize(
    "splits",
    [
        {"train/bus": "train", "train/train": "train", "test/bus": "test", "test/train": "test"},
        {"train/bus": "train", "test/train": "test"},
        {"bus/train": "train", "bus/test": "test", "train/train": "train", "train/test": "test"},
        {"train": "train", "test": "test", "spare": "train"},
        {"images": "train", "test": "test"},
        {"cats": "train", "dogs": "train", "test/cats": "test"},
        {"holiday": "train", "val2014": "val"},
        {"lecture": "train", "test": "train"},
    ],
)
def test_a_folder_is_a_split_only_if_its_siblings_are(data, splits):
    files = {f"{name}/{shade}.png": shade for shade, name in enumerate(splits)}
    folder = data(files | {name.replace(".png", ".txt"): f"thing {shade}" for name, shade in files.items()})
    assert read(folder) == {shade: (split, f"thing {shade}") for shade, split in enumerate(splits.values())}
    trained = [[f"thing {shade}"] for shade, split in enumerate(splits.values()) if split == "train"]
    assert sorted(read_annotated(folder, "train").captions.values()) == trained


@pytest.mark.parametrize(
    "other",
    [
        {"classes.txt": "cats\ndogs\n"},
        {"notes.txt": "Taken at home, by my sister\nMostly in May, some in June\n"},
        {"labels.csv": "image,label\ncats/0.png,0\n"},
        {"labels.json": {"0": "cats", "1": "dogs"}},
        {"info.json": {"version": 2}},
        {"pets.zip": b"PK\x05\x06" + bytes(18)},
    ],
)
def test_other_files_do_not_hide_class_folders(data, other):
    assert read(data(CLASSES | other))[3] == ("train", "a photo of dogs")


def test_unread_captions_do_not_give_way_to_class_folders(data):
    folder = data(CLASSES | {"captions.txt": "a cat\na kitten\na dog\na pup\n"})
    with pytest.raises(InputError, match=r"(?s)captions\.txt holds no table.*data\.template"):
        read(folder)
    assert read(folder, ReadOptions(template="a photo of {}"))[0] == ("train", "a photo of cats")


@pytest.mark.parametrize("shown", ["<image>\nAnd this?", [{"type": "image"}, {"type": "text", "text": "And this?"}]])
def test_the_caption_is_the_first_answer_to_the_image(data, pairs, shown):
    chat = turns("Hello", "Send me a picture.", shown, "<think>Round.</think>A red circle.", "Sure?", "Yes.")
    assert pairs(data({"0.png": 0, "c.jsonl": [{"image": "0.png", "conversations": chat}]})) == {0: ["A red circle."]}


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("image,prompt,response\n0.png,Describe the image.,\n1.png,What is shown here?,\n", "'response' is empty"),
        ("image,prompt,answer\n0.png,Sag etwas dazu,\n1.png,Beschreibe das Bild,\n", "'answer' is empty"),
        ("image,prompt\n0.png,Describe the image.\n1.png,Describe the image.\n", "questions or instructions"),
    ],
)
def test_questions_are_no_captions_unless_asked_for(data, pairs, table, cause):
    folder = data({"0.png": 0, "1.png": 1, "c.csv": table})
    with pytest.raises(InputError, match=f"{cause}.*data.caption_column"):
        pairs(folder)
    assert pairs(folder, caption_column="prompt")[0] == [table.split("\n")[1].split(",")[1]]


def test_answers_may_begin_late(data, pairs):
    waiting = "".join(f"{number}.png,Describe it.,\n" for number in range(1, 200))
    folder = data({"0.png": 0, "c.csv": f"image,prompt,response\n{waiting}0.png,Describe it.,a dot\n"})
    assert read_annotated(folder / "c.csv").captions == {"0.png": ["a dot"]}


@pytest.mark.parametrize("shape", [{"points": [[1, 2]]}, {"format": "rle", "rle": [1]}, {"x": 1, "y": 2}])
def test_texts_of_regions_are_left_out(data, pairs, shape):
    export = [task({"text": ["a car"]}, {"text": ["a wheel"], **shape})]
    assert pairs(data({"0.png": 0, "export.json": export})) == {0: ["a car"]}


@pytest.mark.parametrize(
    "cell",
    [
        "['a dog, wet' \"a dog's toy\"\n 'a pup']",
        "('a dog, wet', \"a dog's toy\", 'a pup')",
        '{"text": ["a dog, wet", "a dog\'s toy", "a pup"]}',
        '[\n  "a dog, wet",\n  "a dog\'s toy",\n  "a pup"\n]',
    ],
)
def test_lists_however_they_were_printed(data, pairs, cell):
    table = 'image,captions\n0.png,"{}"\n'.format(cell.replace('"', '""'))
    assert pairs(data({"0.png": 0, "c.csv": table})) == {0: ["a dog, wet", "a dog's toy", "a pup"]}


def test_very_short_captions_are_no_tags(data, pairs):
    said = ["a dog", "brown puppy", "dog"]
    assert pairs(data({"0.png": 0, "c.json": {"0.png": said}})) == {0: said}


def test_rows_with_several_images_need_a_choice(data):
    studies = {
        split: [{"id": split, "report": f"Lungs of {split}.", "image_path": [f"{at}/0.png", f"{at}/1.png"]}]
        for at, split in enumerate(("train", "test"))
    }
    folder = data({"0/0.png": 0, "0/1.png": 1, "1/0.png": 2, "1/1.png": 3, "annotation.json": studies})
    with pytest.raises(InputError, match=f"(?s)data.several_pictures=each.*{TABLE}"):
        read(folder)
    first = {0: ("train", "Lungs of train."), 2: ("test", "Lungs of test.")}
    assert read(folder, ReadOptions(several_pictures="first")) == first
    assert read(folder, ReadOptions(several_pictures="each")) == first | {1: first[0], 3: first[2]}


def test_an_unknown_layout_is_shown_the_plain_table(data):
    folder = data({"images/7.png": 0, "lists/train_images.txt": "7.png\n", "tok/train.1.en": "a red square .\n"})
    with pytest.raises(InputError, match=f"(?s)tok/train.1.en.*not by line.*{TABLE}") as refusal:
        read(folder)
    with pytest.raises(InputError, match=TABLE):
        read(folder / "lists/train_images.txt")
    shown = "\n".join(str(refusal.value).split("\n")[1:3]).replace("1.jpg", "7.png")
    assert read(data({"captions.csv": shown})) == {0: ("train", "a dog runs on a lawn")}


def test_advice_for_an_archive_leads_beside_it(tmp_path, png):
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        archive.writestr("0.png", png(0))
    with pytest.raises(InputError, match=r"found in \S*photos\.zip") as refusal:
        read(tmp_path / "photos.zip")
    unpack, caption, _ = map(shlex.split, str(refusal.value).split("\n")[-3:])
    zipfile.main(unpack[3:])
    assert (tmp_path / "photos" / "0.png").is_file()
    assert caption[-1] == str(tmp_path / "photos" / "captions.csv")


def test_a_table_copied_from_a_chat_and_a_caption_in_bold(data, pairs):
    table = "```csv\nimage,captions\n0.png,\"['a dog',\xa0'a pup']\"\n```\n"
    assert read_corpus(data({"0.png": 0, "c.csv": table})).problems == ()
    said = ["**A cat on a mat**", "A kitten rests"]
    assert pairs(data({"1.png": 1, "1.txt": "\n".join(said)})) == {0: ["a dog", "a pup"], 1: said}


@pytest.mark.parametrize(
    "lists",
    [
        {"list_eval_partition.csv": "image_id,partition,\na.png,0.0,\nb.png,2.0,\n"},
        {"list_eval_partition.csv": "partition,image_id,remark\n0,a.png,seen\n2,b.png,seen\n"},
        {"list_eval_partition.csv": ",image_id,partition\n0,a.png,0\n1,b.png,2\n"},
        {"train.txt": "a.png 7\n", "test.txt": "b.png 12\n"},
    ],
)
@pytest.mark.parametrize(
    "attributes",
    [
        "Male,Smiling,image_id\n1.0,-1.0,a.png\n\N{MINUS SIGN}1,1,b.png\n",
        "image_id,Male,Smiling,Remarks\na.png,1,-1,seen\nb.png,-1,1,seen\n",
    ],
)
def test_split_lists_and_attributes_with_other_columns(data, lists, attributes):
    folder = data({"a.png": 0, "b.png": 1, "list_attr_celeba.csv": attributes} | lists)
    assert read(folder) == {0: ("train", "a man"), 1: ("test", "a smiling woman")}


def test_a_partition_without_splits_is_refused(data):
    with pytest.raises(InputError, match="gives no image a 0, 1 or 2"):
        read(data({"a.png": 0, "a.txt": "a man", "list_eval_partition.txt": "a.png\n"}))
