"""A new run reads as much of its captions as they need, and says what it cuts."""

import json

import pytest

from mirrorlab.corpus.vocabulary import tokenize
from mirrorlab.runs.caption_length import with_caption_length
from mirrorlab.runs.data import read_splits
from mirrorlab.runs.folder import Run
from mirrorlab.runs.settings import RunSettings
from mirrorlab.train.request import Request
from mirrorlab.train.resume import open_or_create

PREAMBLE = "this is one drawing in flat style that was laid out so as to lead every eye to its middle where we see"


@pytest.fixture
def long(folder):
    return folder(caption=lambda example: f"{PREAMBLE} {example.captions[0]}")


def test_a_new_run_fits_its_captions_and_keeps_that_length(long, cli, micro, tmp_path):
    command = "train", "encoders", long, "--recipe", micro, "--out", tmp_path / "run", "--device", "cpu"
    done = cli(*command, "--steps", 1)
    run = Run.open(tmp_path / "run")
    assert "captions are longer than text.max_words (20)" in done.err
    assert f"sets text.max_words to {run.settings.text.max_words}" in done.err
    longest = max(len(tokenize(one.captions[0])) for one in read_splits(long, run.settings).splits["train"])
    assert len(PREAMBLE.split()) < run.settings.text.max_words <= longest
    assert "red" in run.vocabulary.words
    assert cli(*command, "--steps", 2).code == 0
    assert (Run.open(run.path).settings.text, Run.open(run.path).stage("encoders").step) == (run.settings.text, 2)
    for recipe in ("attngan", "opgan"):
        kept = Request(long, recipe, None, None, 1, None, {"t2i.generator.widths": [4]}, None, None).resolve(run)[2]
        assert kept.text.max_words == run.settings.text.max_words


def test_a_named_length_stands_and_its_cut_is_told_everywhere(long, cli, micro, tmp_path):
    run, said = tmp_path / "run", "captions are longer than text.max_words (20)"
    options = "--set", "text.max_words=20", "--set", "report.write=true", "--steps", 1, "--device", "cpu"
    done = cli("run", long, "--recipe", micro, "--out", run, *options)
    cut = json.loads((run / "report.json").read_text(encoding="utf-8"))["truncation"]
    assert (cut["max_words"], cut["captions_cut"], cut["serious"]) == (20, cut["captions"], True)
    assert said in done.err
    assert said in (run / "report.html").read_text(encoding="utf-8")
    done = cli("generate", "drawing red square", "--model", run, "--out", tmp_path / "pictures", "--device", "cpu")
    assert "unknown 'red', 'square'" in done.err


def test_borrowed_encoders_keep_their_length_and_fine_tuning_fits_it(long, trained, tmp_path):
    def length(parent, source_run):
        request = Request(long, "attngan", "tiny", None, 1, None, {}, parent, source_run)
        return open_or_create(tmp_path / f"{parent is None}", request, True)[0].settings.text.max_words

    assert length(None, trained) == 16
    assert length(trained, None) > len(PREAMBLE.split())


@pytest.mark.parametrize(("preset", "every", "expected"), [("paper", 4, 18), ("laptop", 4, 30), ("paper-coco", 1, 30)])
def test_a_published_length_stays_while_most_captions_fit(preset, every, expected, folder):
    lengths = iter(([30] + [9] * (every - 1)) * 24)
    corpus = read_splits(folder(caption=lambda example: "word " * next(lengths)), RunSettings())
    assert with_caption_length(RunSettings(), preset, corpus, ()).text.max_words == expected
