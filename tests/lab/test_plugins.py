import json
from pathlib import Path

import pytest
import torch

import mirrorlab
from mirrorlab.t2i import plugins

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_parts"
PLUGIN = ["--plugin", EXAMPLE / "parts.py"]
SMALL = ["scenes=32", "report.write=false", "encoders.batch=4", "encoders.steps=2", "t2i.batch=4"]
OPTIONS = ["--recipe", EXAMPLE / "recipe.toml", "--device", "cpu", *(f"--set={entry}" for entry in SMALL)]


def forget():
    for where, table in plugins.TABLES.items():
        for name in table.keys() - plugins.BUILT_IN[where]:
            del table[name]


@pytest.fixture(autouse=True)
def own_parts_end_with_the_test():
    yield
    forget()


def test_the_example_trains_resumes_and_reloads(cli, weights, index, tmp_path):
    for folder, lengths in {"whole": [4], "halves": [2, 4]}.items():
        for steps in lengths:
            forget()
            assert cli("train", "t2i", "--out", tmp_path / folder, "--steps", steps, *OPTIONS, *PLUGIN).code == 0
    run = tmp_path / "halves"
    assert weights(run) == weights(tmp_path / "whole")
    assert index(run)["resumed_at"] == [{"stage": "t2i", "step": 2}]
    assert json.loads((run / "logs" / "t2i.json").read_text(encoding="utf-8"))[-1]["generator/sharpness"] > 0
    assert b"refiner.attention.out_proj" in weights(run)["generator.safetensors"]

    forget()
    assert "parts.py" not in (run / "run.json").read_text(encoding="utf-8")
    drawing = ["generate", "a red circle", "--model", run, "--out", tmp_path / "pictures"]
    for refused in (cli(*drawing), cli("train", "t2i", "--out", run, "--steps", 6)):
        assert (refused.code, "'multi-head'" in refused.err, "--plugin" in refused.err) == (2, True, True)
    assert cli(*drawing, *PLUGIN).code == 0
    assert mirrorlab.load(run).generate("a red circle").size == (32, 32)


def test_a_dry_run_names_a_block_of_the_wrong_shape(cli, tmp_path):
    class Narrow(torch.nn.Module):
        width = 5

        def __init__(self, slot):
            super().__init__()

        def forward(self, hidden, text, condition):
            return hidden, None

    mirrorlab.register_refiner("narrow")(Narrow)
    done = cli("run", "--out", tmp_path / "run", *OPTIONS, *PLUGIN, "--set=t2i.generator.refiner=narrow", "--dry-run")
    assert (done.code, "Narrow gave features of shape [4, 16, 16, 16]" in done.err) == (2, True)


def test_a_loss_must_be_one_number(cli, tmp_path):
    mirrorlab.register_loss("many")(lambda step: step.generated.images[-1].mean(dim=(1, 2, 3)))
    done = cli("run", "--out", tmp_path / "run", *OPTIONS, *PLUGIN, "--set=t2i.generator.losses.many=1", "--dry-run")
    assert (done.code, "'many' must be a tensor of one number" in done.err) == (2, True)


def test_built_in_names_are_kept_and_a_missing_file_is_named(cli, tmp_path):
    with pytest.raises(mirrorlab.InputError, match="built in"):
        mirrorlab.register_loss("kl")
    done = cli("run", "--out", tmp_path / "run", "--plugin", tmp_path / "absent.py")
    assert (done.code, "absent.py does not exist" in done.err) == (2, True)
