"""`mirrorlab caption --out` keeps edits made by hand, and notices a changed image."""

import csv
import json
import os
import shutil
from pathlib import Path

import pytest
from PIL import Image

from mirrorlab.caption.captioner import Caption
from mirrorlab.inference.captioning import Captioning

ENDINGS = [".csv", ".jsonl", ".json"]
A, B, C = (str(Path("pictures", f"{name}.png")) for name in "abc")


@pytest.fixture
def caption(cli, run, here, monkeypatch):
    """The command, with a captioner that names an image's strongest channel."""

    def describe(pipeline, pictures, decoding, seed=0):
        return (Caption(["very", ["red", "green", "blue"][one.pixels[0, 0].argmax()]], 0.5) for one in pictures)

    monkeypatch.setattr(Captioning, "describe", describe)
    return lambda out, *options: cli("caption", "pictures", "--model", run, "--out", out, *options)


def paint(file, colour):
    Image.new("RGB", (24, 24), colour).save(file)


def said(name):
    text = Path(name).read_text(encoding="utf-8")
    if name.endswith(".csv"):
        rows = list(csv.DictReader(text.splitlines()))
    else:
        rows = json.loads(text) if name.endswith(".json") else map(json.loads, text.splitlines())
    return sorted((row["file"], row["caption"]) for row in rows)


def edit(name, old, new):
    """As an editor does that leaves out the last line end."""
    data = Path(name).read_bytes()
    assert old in data
    Path(name).write_bytes(data.replace(old, new).rstrip())


def as_the_first_release_left_it(name):
    Path(f".{name}.pictures").unlink()


def test_corrections_without_a_last_line_end_stay_in_a_table_without_a_mark(caption):
    mine = b"file,caption,confidence\npictures/a.png,my first correction,1\npictures/b.png,my last correction,1"
    Path("captions.csv").write_bytes(mine)
    assert caption("captions.csv").code == 0
    assert Path("captions.csv").read_bytes() == mine
    paint(C, "green")
    caption("captions.csv")
    assert Path("captions.csv").read_bytes() == mine + f"\n{C},very green,0.5\n".encode()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("mine.jsonl", b'{"file": "a.png", "caption": "my own words"}'),
        ("mine.jsonl", b'{"file": "a.png", "caption": "my own words"}\n'),
        ("mine.jsonl", b'{"file": "a.png", "caption": "my own wo'),
        ("mine.json", b'[{"file": "a.png", "caption": "my own words"}]'),
        ("mine.csv", b"file,caption\na.png,my own words"),
        ("mine.csv", b"file"),
        ("mine.csv", "file,caption,confidence\n".encode("utf-16")),
    ],
)
def test_a_users_file_is_refused_until_overwrite(name, content, caption, here, contents):
    Path(name).write_bytes(content)
    before, done = contents(here), caption(name)
    assert (done.code, "--overwrite" in done.err, contents(here)) == (2, True, before)
    assert caption(name, "--overwrite").code == 0
    assert said(name) == [(A, "very red"), (B, "very blue")]


def test_another_systems_submission_and_the_list_of_ids_are_left_alone(caption):
    images = [{"id": number, "file_name": f"{name}.png"} for number, name in enumerate("ab")]
    Path("ids.json").write_text(json.dumps({"images": images}), encoding="utf-8")
    Path("theirs.json").write_text('[{"image_id": 0, "caption": "theirs"}]', encoding="utf-8")
    assert "not written by this command" in caption("theirs.json", "--ids", "ids.json").err
    assert "is an input" in caption("ids.json", "--ids", "ids.json", "--overwrite").err


@pytest.mark.parametrize("first_release", [False, True])
@pytest.mark.parametrize("ending", ENDINGS)
def test_an_edit_of_the_last_row_stays(ending, first_release, caption):
    caption(name := f"c{ending}")
    if first_release:
        as_the_first_release_left_it(name)
    edit(name, b"very blue", "très bleu".encode())
    paint(C, "green")
    done = caption(name)
    assert (done.code, "Warning" in done.err) == (0, False)
    assert said(name) == [(A, "very red"), (B, "très bleu"), (C, "very green")]


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_changed_image_is_described_again(ending, caption):
    caption(name := f"c{ending}")
    edit(name, b"very blue", b"mine")
    times = Path(A).stat()
    paint(A, "green")
    os.utime(A, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert A in caption(name).err
    assert said(name) == [(A, "very green"), (B, "mine")]
    assert "0 images are left" in caption(name).err


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_changed_image_with_an_edited_row_is_named_and_the_edit_stays(ending, caption):
    caption(name := f"c{ending}")
    edit(name, b"very red", b"mine")
    paint(A, "green")
    for _ in range(2):
        assert f"Warning: {A} changed" in caption(name).err
    assert said(name) == [(A, "mine"), (B, "very blue")]


def test_a_changed_image_is_noticed_in_a_file_of_the_first_release(caption):
    caption("c.csv")
    as_the_first_release_left_it("c.csv")
    os.utime(A, (later := Path("c.csv").stat().st_mtime + 10, later))
    assert f"Warning: {A} changed" in caption("c.csv").err
    paint(B, "green")
    os.utime(B, (0, 0))
    assert B in caption("c.csv").err


def test_a_copy_of_the_folder_continues(caption, here, monkeypatch, tmp_path_factory):
    caption("c.csv")
    monkeypatch.chdir(shutil.copytree(here, tmp_path_factory.mktemp("other") / "copy", copy_function=shutil.copyfile))
    done = caption("c.csv")
    assert ("0 images are left" in done.err, "Warning" in done.err) == (True, False)


@pytest.mark.parametrize("first_release", [False, True])
@pytest.mark.parametrize("ending", [".csv", ".jsonl"])
def test_a_row_that_was_cut_short_is_written_again(ending, first_release, caption):
    caption(name := f"c{ending}")
    if first_release:
        as_the_first_release_left_it(name)
    whole = Path(name).read_bytes()
    Path(name).write_bytes(whole[: whole.index(b"y blue")])
    assert "unfinished line" in caption(name).err
    assert Path(name).read_bytes() == whole


def test_a_last_row_typed_without_its_confidence_stays(caption):
    caption("c.csv")
    edit("c.csv", b"very blue,0.5", b'mine, 5" wide')
    mine = Path("c.csv").read_bytes()
    assert caption("c.csv").code == 0
    assert Path("c.csv").read_bytes() == mine


def test_a_table_saved_by_a_spreadsheet_keeps_its_form_and_its_own_columns(caption):
    caption("c.csv")
    saved = f'\ufeffChecked;;;\r\nCaption;file;notes;confidence\r\n"red; two\nlines";{A};good;0,5\r\n;;;\r\n'.encode()
    Path("c.csv").write_bytes(saved)
    assert caption("c.csv").code == 0
    assert Path("c.csv").read_bytes() == saved + f"very blue;{B};;0.5\r\n".encode()


def test_own_keys_ids_and_second_captions_stay_in_json(caption):
    caption("c.json")
    rows = json.loads(Path("c.json").read_bytes())
    rows[0] |= {"image_id": 41, "checked": True}
    rows.append({"image_id": B, "file": B, "caption": "a second one"})
    Path("c.json").write_text(json.dumps(rows), encoding="utf-8")
    paint(C, "green")
    caption("c.json")
    assert json.loads(Path("c.json").read_bytes())[:-1] == rows


@pytest.mark.parametrize(
    ("name", "new", "cause"),
    [
        ("c.csv", b'"very red', "quotation marks in line 2"),
        ("c.jsonl", b'very "red"', "line 1 is not valid JSON"),
        ("c.jsonl", "très".encode("cp1252"), "line 1 is not UTF-8"),
        ("c.json", b'very "red"', "line 5 is not valid JSON"),
    ],
)
def test_an_edit_that_broke_the_file_is_named_and_kept(name, new, cause, caption):
    caption(name)
    edit(name, b"very red", new)
    broken, done = Path(name).read_bytes(), caption(name)
    assert (done.code, cause in done.err, Path(name).read_bytes()) == (2, True, broken)


def test_the_list_of_unreadable_files_comes_and_goes_unless_it_is_the_users(caption):
    listing = Path("c.csv.unreadable.txt")
    Path(C).write_bytes(b"no image")
    caption("c.csv")
    assert "c.png" in listing.read_text(encoding="utf-8")
    Path(C).unlink()
    caption("c.csv")
    assert not listing.exists()
    listing.write_bytes(b"mine")
    assert (caption("c.csv").code, listing.read_bytes()) == (0, b"mine")


def test_no_row_is_added_to_a_table_in_another_encoding(caption):
    caption("c.csv")
    edit("c.csv", b"very blue", "très bleu".encode("cp1252"))
    saved = Path("c.csv").read_bytes()
    paint(C, "green")
    done = caption("c.csv")
    assert (done.code, "line 3 is not UTF-8" in done.err, Path("c.csv").read_bytes()) == (2, True, saved)
    Path("c.csv").write_bytes(saved.decode("cp1252").encode("utf-8"))
    caption("c.csv")
    assert said("c.csv") == [(A, "very red"), (B, "très bleu"), (C, "very green")]


def test_other_weights_in_a_transformers_folder_are_another_model(cli, here):
    import transformers

    layer = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    text = {"vocab_size": 8, "pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3, "sep_token_id": 3}
    config = transformers.BlipConfig(
        vision_config=layer | {"image_size": 16, "patch_size": 8}, text_config=layer | text
    )
    transformers.BlipForConditionalGeneration(config).save_pretrained("blip")
    transformers.ViTImageProcessor().save_pretrained("blip")
    Path("blip/vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\nred\nblue", encoding="utf-8")
    transformers.BertTokenizer.from_pretrained("blip").save_pretrained("blip")
    command = "caption", "pictures", "--model", "blip", "--out", "c.csv", "--beam", 1
    assert cli(*command).code == 0
    source = Path(".c.csv.source")
    source.write_bytes(source.read_bytes().split()[0])  # as earlier releases wrote it
    assert cli(*command).code == 0
    transformers.BlipForConditionalGeneration(config).save_pretrained("blip")
    paint(C, "green")
    assert "another model" in cli(*command).err
    assert len(said("c.csv")) == 2
