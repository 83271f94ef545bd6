import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import mirrorlab
from mirrorlab.runs.components import BUILDERS, Components
from mirrorlab.runs.folder import Run
from mirrorlab.runs.locate import SHIPPED, find_run
from mirrorlab.runs.recipes import DEFAULT_RECIPE, load_recipe
from mirrorlab.runs.settings import parse_settings


def middle_colour(pictures):
    return np.mean([np.asarray(picture)[64:192, 64:192] for picture in pictures], axis=(0, 1, 2))


def test_the_shipped_models_are_small():
    assert sum(path.stat().st_size for path in SHIPPED.rglob("*") if path.is_file()) < 60e6


@pytest.mark.parametrize("preset", ["laptop", "studio", "paper"])
def test_the_starter_fits_the_default_decoder_on_photographs(preset):
    settings = parse_settings(load_recipe(DEFAULT_RECIPE).values(preset, photographs=True))
    starter = Components(Run.open(find_run(settings.starter)), torch.device("cpu")).trained("generator")
    assert BUILDERS["generator"](settings, None, None).why_not_starter(starter) is None


def test_the_starter_says_what_it_is_for_when_asked_to_generate(cli, tmp_path):
    done = cli("generate", "a dog", "--model", "builtin-decoder", "--out", tmp_path)
    assert (done.code, "New runs start their decoder from it" in done.err) == (2, True)


def test_it_generates_without_a_pretrained_network_and_says_what_it_knows(cli, monkeypatch, tmp_path):
    monkeypatch.setattr("timm.create_model", lambda *_, **__: pytest.fail("generating asked for the backbone"))
    done = cli("generate", "this flower has yellow petals", "--out", tmp_path)
    assert (done.code, "knows only flowers" in done.err) == (0, True)
    assert Image.open(tmp_path / "00000.png").size == (256, 256)


def test_one_prompt_loads_two_networks_and_no_library_that_it_does_not_use(tmp_path):
    program = f"""
import sys
from mirrorlab.cli import main
from mirrorlab.runs.components import Components
built, fresh = [], Components._fresh
Components._fresh = lambda self, name: built.append(name) or fresh(self, name)
try:
    main(["generate", "a red flower", "--out", {str(tmp_path)!r}, "--device", "cpu"])
finally:
    unused = "torchvision torch._dynamo timm transformers huggingface_hub scipy matplotlib jinja2 pyarrow rich psutil"
    print(sorted(built), sorted(sys.modules.keys() & unused.split()))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, encoding="utf-8", check=True)
    assert done.stdout.splitlines()[-1] == "['generator', 'text_encoder'] []"


def test_it_draws_the_colour_that_is_named():
    model = mirrorlab.load()
    yellow, purple, red = (
        middle_colour(model.generate(f"this flower has {colour} petals", seed=seed) for seed in range(8))
        for colour in ("yellow", "purple", "red")
    )
    assert yellow[1] > yellow[2] + 50
    assert purple[2] > purple[1] + 20
    assert red[0] > max(red[1:]) + 50
