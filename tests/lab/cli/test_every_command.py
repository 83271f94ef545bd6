"""Every command that writes, against a folder of a user's files."""

import inspect
import json
import socket
from pathlib import Path

import pytest
import typer
from PIL import Image

from mirrorlab.cli import app

# By command and parameter: the other arguments, and the places that are tried. RUN stands for a trained run.
WRITERS = {
    ("generate", "out"): ("a-red-circle --model RUN --out", ["data", "photos", "numbered"]),
    ("generate", "grid"): ("a-red-circle --model RUN --grid", ["pictures/b.png"]),
    ("evaluate", "out"): ("RUN --metrics swd --out", ["scored"]),
    ("export", "file"): ("RUN", ["mine.safetensors"]),
    ("caption", "out"): ("pictures --model RUN --out", ["mine.csv", "mine.json", "mine.jsonl"]),
    ("caption", "attention"): ("pictures --model RUN --attention", ["mine.html"]),
    ("cycle", "out"): ("a-red-circle --model RUN --out", ["trips", "strips", "records"]),
    ("edit", "out"): ("pictures/a.png a-red-circle --model RUN --out", ["pictures/b.png"]),
    ("interpolate", "out"): ("a-red-circle --model RUN --out", ["pictures/b.png"]),
    ("probe", "chart"): ("RUN --judge RUN --measures drift --samples 2 --rounds 1 --chart", ["pictures/b.png"]),
    ("report", "out"): ("scores.json --out", ["tables"]),
    ("score captions", "per_picture"): ("results.json truth.json --metrics bleu_1 --per-picture", ["mine.json"]),
    ("score captions", "save_frequencies"): (
        "results.json truth.json --metrics cider --save-frequencies",
        ["mine.json"],
    ),
    ("score images", "save_statistics"): ("pictures --save-statistics", ["mine.npz"]),
    ("data check", "sheet"): ("data --sheet", ["mine.html"]),
    ("data annotate", "out"): ("data --out", ["mine.json"]),
    ("data get", "out"): ("flowers --out", ["photos"]),
    ("experiment", "out"): ("question.toml --out", ["photos", "mine.csv"]),
    ("import", "out"): ("mine.npz --out", ["photos", "mine.csv"]),
    ("serve", "ratings"): ("RUN --port 0 --ratings", ["mine.jsonl", "notes.jsonl"]),
    **{
        (command, "out"): ("--preset tiny --steps 1 --out", ["photos", "mine.csv"])
        for command in ("run", "train encoders", "train caption", "train t2i")
    },
}
# Parameters that name what is only read. A new one belongs either here or above.
READ = {
    *("against", "boxes", "captioner", "captions", "class_names", "compare", "data", "domains", "encoders", "features"),
    *("file", "folder", "files", "fit_on", "frequencies", "generated", "given", "hierarchy", "ids", "images", "judge"),
    *("meteor_data", "model", "picture", "places", "plugins", "real", "references", "results", "run", "sources"),
    *("spice_jar", "start_from", "statistics", "training", "vectors", "word_forms", "mask"),
}
TEXTS = {
    "data/captions.txt": "image,caption\n00000.png,a red square\n00001.png,a green square\n",
    "photos/captions.txt": "20240131_party.png,my party\n",
    "records/cycle.json": "{}",
    "tables/comparison.tex": "my table",
    "mine.csv": "name,age\nx,1",
    "mine.json": '{"mine": 1}',
    "mine.jsonl": '{"file": "a.png", "caption": "my own words"}',
    "notes.jsonl": "my notes\n",
    "mine.html": "<p>mine</p>",
    "mine.npz": "mine",
    "mine.safetensors": "mine",
    "scored/generated/captions.txt": "mine",
    "scores.json": json.dumps({"scores": {"fid": {"value": 1}}}),
    "results.json": json.dumps([{"image_id": 1, "caption": "a cat"}]),
    "truth.json": json.dumps({"images": [{"id": 1}], "annotations": [{"image_id": 1, "caption": "a cat"}]}),
    "question.toml": "steps = 1\nvariants.only = {}",
}
IMAGES = ["data/00000", "data/00001", "photos/20240131_party", "numbered/00000", "trips/round-1", "strips/strip"]


def commands(group=None, before=""):
    for name, command in (group or typer.main.get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{before}{name} ")
        else:
            yield before + name, inspect.signature(command.callback).parameters


@pytest.fixture
def mine(here, monkeypatch):
    def offline(*_):
        pytest.fail("A command that should have refused went to the network.")

    monkeypatch.setattr(socket, "getaddrinfo", offline)
    for name in (*TEXTS, *IMAGES):
        (here / name).parent.mkdir(parents=True, exist_ok=True)
    for name, text in TEXTS.items():
        (here / name).write_text(text, encoding="utf-8")
    for number, name in enumerate(IMAGES):
        Image.new("RGB", (24, 24), (40 * number, 0, 0)).save(here / f"{name}.png")
    return here


@pytest.fixture
def call(cli, run):
    return lambda line: cli(*(run if word == "RUN" else word for word in line.split()))


def test_every_path_of_every_command_is_known_to_be_read_or_written():
    paths = {
        (command, name)
        for command, parameters in commands()
        for name, parameter in parameters.items()
        if "Path" in str(parameter.annotation) or name == "out"
    }
    assert {path for path in paths if path[1] not in READ or path in WRITERS} == set(WRITERS)
    assert {command for command, parameters in commands() if "overwrite" in parameters} <= {one for one, _ in WRITERS}


@pytest.mark.parametrize(("command", "parameter"), WRITERS)
def test_a_users_files_are_unchanged(command, parameter, mine, call, contents):
    before, (arguments, places) = contents(mine), WRITERS[command, parameter]
    for place in places:
        done = call(f"{command} {arguments} {place}")
        assert (done.code, str(Path(place)) in done.err) == (2, True), done.err
        assert contents(mine) == before


@pytest.mark.parametrize(
    "line",
    [
        "generate a-circle --from data/captions.txt --out data",
        "generate a-circle --given numbered/00000.png --out numbered",
        "caption pictures --given mine.json --out mine.json",
        "caption pictures --objects mine.json --out mine.json",
        "cycle trips/round-1.png --out trips",
        "edit pictures/a.png a-circle --out pictures/../pictures/a.png",
        "score captions results.json truth.json --per-picture results.json",
        "score captions results.json truth.json --save-frequencies truth.json",
    ],
)
def test_not_even_overwrite_replaces_an_input(line, mine, call, contents):
    before, done = contents(mine), call(f"{line} --overwrite")
    assert (done.code, "is an input" in done.err, contents(mine)) == (2, True, before), done.err


@pytest.mark.parametrize(
    ("command", "parameter", "file"),
    [
        ("generate", "out", "data/captions.txt"),
        ("caption", "attention", "mine.html"),
        ("cycle", "out", "trips/round-1.png"),
        ("interpolate", "out", "pictures/b.png"),
        ("probe", "chart", "pictures/b.png"),
        ("report", "out", "tables/comparison.tex"),
    ],
)
def test_after_overwrite_the_output_is_mirrorlabs_until_it_is_edited(command, parameter, file, mine, call):
    arguments, (place, *_) = WRITERS[command, parameter]
    line, before = f"{command} {arguments} {place}", Path(file).read_bytes()
    assert call(f"{line} --overwrite").code == 0
    assert Path(file).read_bytes() != before
    assert call(line).code == 0
    Path(file).write_bytes(edited := Path(file).read_bytes() + b" ")
    assert (call(line).code, Path(file).read_bytes()) == (2, edited)


def test_overwrite_lets_a_run_renew_an_edited_report(copied, cli):
    (copied / "report.html").write_text("my notes", encoding="utf-8")
    assert cli("run", "--out", copied, "--steps", 21, "--device", "cpu", "--overwrite").code == 0
    assert "<html" in (copied / "report.html").read_text(encoding="utf-8")
