"""A command that writes a folder again leaves no earlier image to be taken for a new one."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mirrorlab.cli import use
from mirrorlab.common import counts
from mirrorlab.inference.pipeline import open_pipeline


@pytest.fixture
def generate(cli, run, here):
    return lambda *arguments: cli("generate", "--model", run, *arguments)


def images(folder="generated"):
    return sorted(path.stem for path in Path(folder).glob("*.png"))


def test_a_second_generate_leaves_only_its_own_images(generate):
    generate("a red circle", "a blue square", "a cross", "--count", 2)
    assert "also holds" not in generate("a green cross", "a square").err
    assert images() == ["00000", "00001"]


def test_an_edited_image_is_neither_lost_nor_given_a_new_caption(generate):
    generate("a red circle", "a blue square", "--count", 2)
    Image.new("RGB", (8, 8)).save("generated/00001-1.png")
    refused = generate("a cross", "a square")
    assert refused.code == 2 and "00001-1.png" in refused.err and len(images()) == 4
    assert "00001-1.png" in generate("a cross").err
    assert images() == ["00000", "00001-1"]
    assert generate("a cross", "a square", "--overwrite").code == 0
    assert images() == ["00000", "00001"]


def test_a_stopped_generate_leaves_no_earlier_image(generate, monkeypatch):
    def stop(path):
        raise KeyboardInterrupt

    generate("a red circle", "a blue square")
    monkeypatch.setattr(use, "print", stop, raising=False)
    generate("a cross", "a square")
    assert (images(), Path("generated/captions.txt").read_bytes()) == (["00000"], b"a cross\na square\n")


def test_a_shorter_cycle_removes_later_rounds_unless_it_starts_from_one(cli, run, here):
    cli("cycle", "a red circle", "--model", run, "--rounds", 3)
    assert cli("cycle", "cycle/round-3.png", "--model", run).code == 0
    assert images("cycle") == ["drift", "round-1", "round-3", "strip"]


def test_a_smaller_evaluation_replaces_a_larger_one_but_no_image_of_the_users(cli, run, here):
    def evaluate(samples):
        return cli("evaluate", run, "--metrics", "swd", "--samples", samples, "--out", "scored")

    assert (evaluate(4).code, evaluate(2).code) == (0, 0)
    assert images("scored/generated") == ["00000", "00001"]
    Image.new("RGB", (8, 8)).save("scored/generated/00003.png")
    assert "would be scored with it" in evaluate(2).err


def test_the_grid_names_dropped_words(generate, run):
    pipeline = open_pipeline(run, "cpu")
    assert pipeline.prompts.dropped_words("a zebra and a 🔴 circle") == ["zebra", "🔴"]
    assert pipeline.prompts.dropped_words("red " * pipeline.prompts.max_words + "circle") == ["circle"]
    for prompt, remarked in (("a red circle", False), ("a red zebra", True)):
        generate(prompt, "--grid", "grid.png")
        label = np.asarray(Image.open("grid.png"), int)[:, :250]
        assert (label[..., 0] > label[..., 2] + 80).any() == remarked


@pytest.mark.parametrize(
    ("text", "cause"),
    [("\na dog\n" + "ab " * 40_000, "Prompt 2 of"), ("a dog\n" * 4, "limit of 3")],
    ids=["long", "many"],
)
def test_a_file_of_prompts_is_refused_before_a_model_is_opened(cli, here, monkeypatch, text, cause):
    monkeypatch.setattr(counts, "IMAGES", 3)
    Path("prompts.txt").write_text(text, encoding="utf-8")
    assert cause in cli("generate", "--from", "prompts.txt", "--model", "nowhere").err


def test_terminal_colours_in_a_file_of_prompts_are_no_words(generate):
    Path("prompts.txt").write_bytes(b"\x1b[32ma red circle\x1b[0m\n")
    generate("--from", "prompts.txt")
    assert Path("generated/captions.txt").read_bytes() == b"a red circle\n"
