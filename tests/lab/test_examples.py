"""The examples of `examples/research`, at sizes that take seconds."""

import ast
import json
import runpy
import shutil
from pathlib import Path

import pytest
import torch

import mirrorlab
from mirrorlab.runs.folder import Run

EXAMPLES = Path(__file__).parents[2] / "examples" / "research"

pytestmark = pytest.mark.usefixtures("forget")


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("*.py")), ids=lambda file: file.name)
def test_an_example_is_short_and_uses_public_names(file):
    source = file.read_text(encoding="utf-8")
    assert len(source.splitlines()) < 60
    assert "from mirrorlab" not in source
    attributes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Attribute)]
    assert {node.attr for node in attributes if ast.unparse(node.value) == "mirrorlab"} <= {*mirrorlab.__all__}
    assert not [node.attr for node in attributes if node.attr.startswith("_") and node.attr != "__init__"]


@pytest.mark.slow
def test_an_own_loop_lowers_the_loss_of_unseen_noise():
    example = runpy.run_path(EXAMPLES / "own_loop.py")
    model = mirrorlab.load("builtin", device="cpu")
    prompts = example["PROMPTS"]

    @torch.no_grad()
    def loss():
        batches = [model.sample(prompts, seed=seed) for seed in (100, 101, 102)]
        return sum(model.damsm_loss(images, prompts) + model.redescription_loss(images, prompts) for images in batches)

    before = loss()
    example["tune"](model, prompts, steps=12)
    assert loss() < 0.9 * before


def test_an_own_gan_is_swept_against_dmgan_fast(cli, tmp_path):
    shutil.copy(EXAMPLES / "shuffle.toml", tmp_path)
    plan = (EXAMPLES / "own_gan.toml").read_text(encoding="utf-8").replace("1500", "2").replace("400", "2")
    small = "seeds = [0]\nsettings = { scenes = 32, t2i.batch = 4, report.write = false }\n"
    (tmp_path / "plan.toml").write_text(small + plan, encoding="utf-8")
    plugin = ["--plugin", EXAMPLES / "own_gan.py", "--device", "cpu"]
    done = cli("experiment", tmp_path / "plan.toml", "--out", tmp_path / "out", *plugin)
    assert done.code == 0, done.err
    assert "no effect" not in done.err
    for name, channels in {"narrow": 16, "wide": 48}.items():
        assert mirrorlab.load(tmp_path / "out" / "runs" / f"{name}-seed-0").generator.layers[2].num_features == channels
    assert "dmgan-fast" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_an_own_captioner_redescribes(cli, micro, forget, tmp_path):
    plugin = ["--plugin", EXAMPLES / "own_captioner.py", "--device", "cpu"]
    own = ["--set=caption.model=gru", "--set=caption.options.gru.temperature=0.5", "--steps", 2, "--recipe", micro]
    assert cli("run", "--out", tmp_path / "run", *own, *plugin).code == 0
    assert json.loads((tmp_path / "run" / "logs" / "t2i.json").read_bytes())[-1]["generator/redescription"] > 0
    model = mirrorlab.load(tmp_path / "run", device="cpu")
    assert model.captioner.scale == pytest.approx(2 / 8**0.5)
    image = torch.rand(1, 3, 16, 16, requires_grad=True)
    model.redescription_loss(image, "a red circle").backward()
    assert image.grad.any()
    model.generate("a red circle").save(tmp_path / "a.png")
    forget()
    assert "--plugin" in cli("caption", tmp_path / "a.png", "--model", tmp_path / "run").err
    assert cli("caption", tmp_path / "a.png", "--model", tmp_path / "run", *plugin).code == 0


@pytest.mark.slow
def test_the_built_in_model_is_fine_tuned_on_200_images_and_loaded_elsewhere(folder, tmp_path, monkeypatch):
    data = folder(count=200)
    exported = runpy.run_path(EXAMPLES / "fine_tune.py")["fine_tune"](data, tmp_path / "mine.safetensors", steps=3)
    assert Run.open(tmp_path / "mine").index.started_from == "builtin"
    tuned = mirrorlab.load(tmp_path / "mine").generate("a red flower")
    for place in (data, tmp_path / "mine"):
        shutil.rmtree(place)
    monkeypatch.setenv("MIRRORLAB_CACHE", str(tmp_path / "elsewhere"))
    model, built_in = mirrorlab.load(exported), mirrorlab.load("builtin")
    assert model.generate("a red flower") == tuned != built_in.generate("a red flower")
    assert model.caption(tuned) == built_in.caption(tuned)
