"""Chats, labelling tools' exports and newer data sets."""

import io
import json
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.loading.read import read_corpus

IMAGES = {"a.png": 1, "b.png": 2}
SAID = {"a.png": "a red square", "b.png": "a green circle"}
PAIRS = {1: ["a red square"], 2: ["a green circle"]}


def llava(text):
    return [{"from": "human", "value": "<image>\nWhat is this?"}, {"from": "gpt", "value": text}]


def messages(question, answer):
    turns = [("system", "Be brief."), ("user", question), ("assistant", answer)]
    return [{"role": role, "content": content} for role, content in turns]


ROWS = {
    "llava": lambda name, text: {"id": len(text), "image": name, "conversations": llava(text)},
    "later turns": lambda name, text: {"image": name, "conversations": llava(text) + llava("It is small.")},
    "list of images": lambda name, text: {"messages": messages("<image>Describe it", text), "images": [name]},
    "parts": lambda name, text: {
        "messages": messages([{"type": "image", "image": name}], [{"type": "text", "text": text}])
    },
    "address": lambda name, text: {"messages": messages([{"type": "image_url", "image_url": {"url": name}}], text)},
    "inline": lambda name, text: {"id": "x", "conversations": messages(f"Image 1: <img>{name}</img>", text)},
    "written out": lambda name, text: {"image": name, "conversations": json.dumps(llava(text))},
    "record of lists": lambda name, text: {
        "image": name,
        "conversations": {"from": ["human", "gpt"], "value": ["What is this?", text]},
    },
    "user and assistant": lambda name, text: {"image": name, "texts": [{"user": "What is it?", "assistant": text}]},
    "response": lambda name, text: {"image": name, "prompt": "Describe this image.", "response": text},
    "varied prompts": lambda name, text: {"image": name, "prompt": f"Sag etwas zu {name} hier", "response": text},
    "one prompt": lambda name, text: {"image": name, "prompt": "Beschreibe das Bild", "blip": text},
    "question as text": lambda name, text: {"image": name, "text": "What do you see?", "answer": text},
    "alpaca": lambda name, text: {"image": name, "instruction": "Say what it is", "input": "", "output": text},
    "drawn from a prompt": lambda name, text: {"image": name, "prompt": text, "negative_prompt": "ugly and blurred"},
    "sequence": lambda name, text: {"image": name, "sentences": {"raw": [text], "tokens": [text.split()]}},
}


@pytest.mark.parametrize("kind", ROWS)
@pytest.mark.parametrize("file", ["metadata.jsonl", "export.json", "part.parquet"])
def test_the_answer_is_the_caption(data, pairs, kind, file):
    rows, folder = [ROWS[kind](name, text) for name, text in SAID.items()], data(IMAGES)
    if not file.endswith(".parquet"):
        data({file: rows})
    elif kind in ("parts", "address", "inline"):
        pq.write_table(pa.table({"image": list(SAID), "messages": list(map(llava, SAID.values()))}), folder / file)
    else:
        pq.write_table(pa.Table.from_pylist(rows), folder / file)
    assert pairs(folder) == pairs(folder / file) == PAIRS


def test_later_answers_and_chats_about_two_images_are_named(data, cli):
    rows = [
        {"images": ["a.png"], "conversations": llava("a red square") + llava("It is small.")},
        {"images": ["a.png", "b.png"], "conversations": llava("two shapes")},
    ]
    outcome = cli("data", "check", data(IMAGES | {"chat.json": rows}))
    assert "1 later answers are not used" in outcome.err
    assert "item 2: a caption names 2 images" in outcome.out


def test_parquet_chats_hold_their_images_in_lists(data, pairs, png):
    rows = [{"images": [{"bytes": png(IMAGES[n]), "path": n}], "messages": llava(text)} for n, text in SAID.items()]
    folder = data({"notes.md": "none"})
    pq.write_table(pa.Table.from_pylist(rows), folder / "train.parquet")
    assert pairs(folder) == PAIRS


def text_area(text, **value):
    return {"result": [{"type": "textarea", "from_name": "words", "value": {"text": [text], **value}}]}


ADDRESSES = ["/data/upload/3/0a1b2c3d-{}", "/data/local-files/?d={}", "/data/local-files/?d=my%20set/{}", "s3://b/{}"]


@pytest.mark.parametrize("address", ADDRESSES)
def test_label_studio(data, pairs, address):
    tasks = [
        {
            "id": 1,
            "data": {"captioning": address.format(name)},
            "annotations": [
                text_area(text),
                text_area("given up on") | {"was_cancelled": True},
                text_area("one region only", x=1, y=2),
            ],
            "predictions": [text_area("what a model said")],
        }
        for name, text in SAID.items()
    ]
    short = [{"id": 1, "captioning": address.format(name), "caption": text} for name, text in SAID.items()]
    table = "captioning,id,caption\n" + "".join(f"{row['captioning']},1,{row['caption']}\n" for row in short)
    folder = data(IMAGES | {"full.json": tasks})
    assert pairs(folder) == PAIRS
    data({"short.json": short, "short.csv": table})
    assert pairs(folder / "short.json") == pairs(folder / "short.csv") == PAIRS


def test_label_studio_takes_what_people_wrote_over_what_was_imported(data, pairs):
    area = {"type": "textarea", "from_name": "caption", "value": {"text": ["a red square"]}}
    waiting = [{"data": {"image": f"{number}.png"}, "annotations": []} for number in range(60)]
    done = {"data": {"image": "a.png", "caption": "a first draft"}, "annotations": [{"result": [area]}]}
    assert pairs(data({"a.png": 1, "export.json": [*waiting, done]})) == {1: ["a red square"]}


def test_uploads_find_names_with_spaces_but_never_share_an_image(data, pairs):
    names = ["0a1b2c30-my_cat.png", "0a1b2c31-b.png", "0a1b2c32-b.png"]
    rows = [{"image": f"/data/upload/1/{name}", "caption": f"image {n}"} for n, name in enumerate(names)]
    assert pairs(data({"my cat.png": 1, "b.png": 2, "export.json": rows})) == {1: ["image 0"]}


def test_textcaps_counts_each_caption_once_and_keeps_its_split(data):
    said = ["a can of soup", "a red can"]
    rows = [{"image_id": "a", "image_path": "train/a.png", "caption_str": one, "reference_strs": said} for one in said]
    folder = data({"train_images/a.png": 1, "captions.json": {"dataset_type": "val", "data": rows}})
    corpus = read_corpus(folder)
    assert {split: [e.captions for e in part] for split, part in corpus.splits.items()} == {"val": [tuple(said)]}


@pytest.mark.parametrize("table", [False, True])
def test_flagged_captions_are_left_out_unless_asked_for(data, pairs, table):
    said = [("a can", False, False), ("spam", True, False), ("too blurred", False, True)]
    notes = [{"image_id": 0, "caption": text, "is_rejected": a, "is_precanned": b} for text, a, b in said]
    coco = json.dumps({"images": [{"id": 0, "file_name": "a.png"}], "annotations": notes})
    rows = "image,caption,is_rejected,is_precanned\n" + "".join(f"a.png,{text},{a},{b}\n" for text, a, b in said)
    folder = data({"a.png": 1} | ({"val.csv": rows} if table else {"val.json": coco}))
    assert pairs(folder) == {1: ["a can"]}
    assert pairs(folder, keep_flagged=True) == {1: ["a can", "spam", "too blurred"]}


@pytest.mark.parametrize("side", ["semtypes.txt", "keywords.txt", "dlinks.txt", "remarks.txt"])
def test_roco_and_its_side_files(data, pairs, side):
    files = {}
    for shade, split in enumerate(("train", "validation", "test"), 1):
        files[f"{split}/radiology/images/R_{shade}.png"] = shade
        files[f"{split}/radiology/captions.txt"] = f"R_{shade}\t A scan, number {shade}.\n"
        files[f"{split}/radiology/{side}"] = f"R_{shade}\t\tT01\tFlat Shape\tT02\tPlain Ground\n"
    folder = data(files)
    assert pairs(folder) == {shade: [f"A scan, number {shade}."] for shade in (1, 2, 3)}
    assert list(read_corpus(folder).splits) == ["train", "val", "test"]


def test_stray_quotation_marks_swallow_no_rows_of_ids(data, pairs):
    folder = data({"R_1.png": 1, "R_2.png": 2, "captions.txt": 'R_1\t "Halo sign\nR_2\t a nail of 3"\n'})
    assert pairs(folder) == {1: ['"Halo sign'], 2: ['a nail of 3"']}


def packed(kind, members):
    file = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(file, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
    else:
        with tarfile.open(fileobj=file, mode="w") as archive:
            for name, content in members.items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


@pytest.mark.parametrize("kind", ["zip", "tar"])
@pytest.mark.parametrize("inside", ["", "images/", "export/2024/"])
@pytest.mark.parametrize("named", ["", "images/"])
def test_images_packed_beside_their_table(data, pairs, png, kind, inside, named):
    table = "image,caption\n" + "".join(f"{named}{name},{text}\n" for name, text in SAID.items())
    archive = packed(kind, {inside + name: png(shade) for name, shade in IMAGES.items()})
    folder = data({"c.csv": table, f"images.{kind}": archive, "preview.png": 9})
    assert pairs(folder) == pairs(folder / "c.csv") == pairs(folder, pictures=f"images.{kind}") == PAIRS
    assert sorted(path.name for path in folder.iterdir()) == ["c.csv", f"images.{kind}", "preview.png"]


def test_each_split_takes_the_images_of_its_own_archive(data, pairs, png):
    files = {}
    for shade, split in enumerate(("train", "valid"), 1):
        files[f"{split}_captions.csv"] = f"ID,Caption\n1,scan {shade}\n"
        files[f"{split}_concepts.csv"] = "ID,CUIs\n1,C001;C002\n"
        files[f"{split}_images.zip"] = packed("zip", {"1.png": png(shade)})
    assert pairs(data(files)) == {1: ["scan 1"], 2: ["scan 2"]}
    assert read_corpus(data({})).problems == ()


def test_an_archive_is_left_packed_when_the_images_are_here(data, pairs, png):
    files = {"c.csv": "image,caption\na.png,a dog\nb.png,a cat\n", "a.png": 1}
    assert pairs(data(files | {"old.zip": packed("zip", {"a.png": png(7), "b.png": png(8)})})) == {1: ["a dog"]}


@pytest.mark.parametrize(
    ("picture", "text", "more"),
    [
        ("0.image.png", "0.caption.txt", {}),
        ("0.png", "0.caption.txt", {"0.json": b"{}", "0.url.txt": b"an address"}),
        ("0.image.png", "0.txt", {"0.depth.png": b"another"}),
        ("v1.2/a.b.png", "v1.2/a.b.txt", {"v1.2/a.c.png": b"another"}),
    ],
)
def test_shard_keys_end_at_the_first_dot(data, pairs, png, picture, text, more):
    assert pairs(data({"0.tar": packed("tar", {picture: png(1), text: b"a dog", **more})})) == {1: ["a dog"]}


def test_a_shard_with_two_texts_needs_an_option(data, pairs, png):
    folder = data({"0.tar": packed("tar", {"0.png": png(1), "0.en.txt": b"a dog", "0.de.txt": b"ein Hund"})})
    with pytest.raises(InputError, match=r"de, en.*data\.caption_column"):
        pairs(folder)
    assert pairs(folder, caption_column="de") == {1: ["ein Hund"]}
