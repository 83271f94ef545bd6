"""What users of a GPU with an old torch run, on a simulated device that refuses what such a GPU gets wrong."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from mirrorlab.corpus.scenes.generate import scenes
from mirrorlab.runs.recipes import built_in

STRICT = Path(__file__).parents[1] / "strict_device.py"
DRIVER = Path(__file__).with_name("recipe_driver.py")

pytestmark = pytest.mark.skipif(torch.__version__ < "2.14", reason="the strict device stands on parts of torch 2.14")
each_gpu = pytest.mark.parametrize("like", ["cuda", "mps"])


def on_strict(like, *arguments, **environment):
    environment = os.environ | {"STRICT_LIKE": like, "STRICT_OLD": "1"} | environment
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, encoding="utf-8")


@pytest.mark.slow
@each_gpu
def test_the_default_job_runs_to_its_report(like, tmp_path):
    small = ["--set", "scenes=64", "--set", "t2i.generator.prior.sampling_steps=2"]
    done = on_strict(like, STRICT, "run", "--out", tmp_path, "--steps", 2, *small)
    assert done.returncode == 0, done.stderr
    assert "Device: strict" in done.stderr
    assert "oracle" in " ".join(json.loads((tmp_path / "report.json").read_text(encoding="utf-8"))["scores"])


@pytest.mark.release
@each_gpu
def test_every_recipe_takes_a_step(like, tmp_path):
    done = on_strict(like, DRIVER, tmp_path, "--strict")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {"device": "strict", "recipes": len(built_in()), "failures": {}}


@pytest.mark.slow
@pytest.mark.parametrize("through", ["damsm", "generator"])
def test_both_cycles_and_an_edit(through, tmp_path, request):
    program = f"""
import sys; sys.path.append({str(STRICT.parent)!r})
import strict_device; strict_device.install()
import mirrorlab
captioner = dict(enabled=True, through={through!r}, batch=4, samples=2, unpaired=True, guidance=2)
settings = {{
    "discriminative": captioner | dict(losses=dict(policy=1, straight_through=1)),
    "sampling": dict(best_of=2, captioner_guidance=0.2),
    "t2i.generator.losses.redescription_contrast": 1,
    "unpaired.kept": 0.5,
    "report.write": False,
}}
recipe = {str(request.config.rootpath / "tests" / "lab" / "micro-latent.toml")!r}
model = mirrorlab.load(mirrorlab.run(out={str(tmp_path)!r}, recipe=recipe, steps=1, settings=settings))
model.cycle(model.edit(model.generate("a red circle"), "a blue square"), rounds=2, keep_layout=True)
print(model.embed_texts(["red"]).device.type)
"""
    done = on_strict("cuda", "-c", program)
    assert (done.returncode, done.stdout) == (0, "strict\n"), done.stderr


@pytest.mark.slow
def test_pseudo_pairs_and_the_full_cycle(tmp_path, request):
    program = f"""
import sys; sys.path.append({str(STRICT.parent)!r})
import strict_device; strict_device.install()
import functools, mirrorlab, timm
timm.create_model = functools.partial(lambda create, name, pretrained, **more: create(name, **more), timm.create_model)
settings = {{
    "trunk": dict(name="test_resnet", size=32, grid=2, regions=[1]),
    "mutual": dict(captioner="joint", batch=4, cycles=dict(image=1, text=1)),
    "unpaired.kept": 0.5,
}}
recipe = {str(request.config.rootpath / "tests" / "lab" / "micro-latent.toml")!r}
model = mirrorlab.load(mirrorlab.run(out={str(tmp_path)!r}, recipe=recipe, steps=1, settings=settings))
print(model.settings.has_pseudo_pairs, model.embed_texts(["red"]).device.type)
"""
    done = on_strict("cuda", "-c", program)
    assert (done.returncode, done.stdout) == (0, "True strict\n"), done.stderr


@pytest.mark.slow
def test_mps_pools_unequal_cells(tmp_path, request):
    """At 12 px the backbone's maps are 6x6 and 3x3, which the discriminator pools to 4x4, and its regions to 2x2."""
    micro = request.config.rootpath / "tests" / "lab" / "micro.toml"
    uneven = ["--set", "trunk.size=12", "--set", "trunk.regions=[1]", "--set", "trunk.grid=2"]
    done = on_strict("mps", STRICT, "run", "--out", tmp_path, "--recipe", micro, "--steps", 1, *uneven)
    assert done.returncode == 0, done.stderr


@pytest.mark.release
def test_doctor_passes_old_cuda_and_names_a_planted_wrong_gradient():
    """The planted kernel is the gated unit's, which DF-GAN, XMC-GAN and Inception lack."""
    done = on_strict("cuda", STRICT, "doctor", "--json", STRICT_FAULT="glu_backward")
    checks = json.loads(done.stdout)["checks"]
    wrong = {check["name"] for check in checks if not check["passed"]}
    assert done.returncode == 1
    assert wrong == {"mirrorgan-latent", "mirrorgan-fast", "stackgan++", "attngan", "dmgan", "mirrorgan"}
    assert {"encoders", "captioner", "dfgan", "Inception-v3"} < {check["name"] for check in checks} - wrong
    assert all(check["loss_error"] < 1e-4 for check in checks if check["precision"] == "fp32")


@pytest.mark.slow
def test_the_device_refuses_the_kernel_that_old_cuda_gets_wrong():
    program = f"""
import sys; sys.path.append({str(STRICT.parent)!r})
import strict_device, torch
strict_device.install()
maps = torch.ones(2, 3, 4, 4).to("strict", memory_format=torch.channels_last).requires_grad_()
torch.nn.functional.avg_pool2d(maps, 2, stride=1, padding=1).sum().backward()
"""
    assert "avg_pool2d_backward is wrong" in on_strict("cuda", "-c", program).stderr


@pytest.mark.slow
def test_a_gpu_gets_its_own_size_and_a_dry_run_gives_the_memory_of_a_batch(tmp_path):
    for example in scenes(32, 16).splits["train"]:
        example.image.open().save(tmp_path / f"{example.id}.png")
        (tmp_path / f"{example.id}.txt").write_text(example.captions[0], encoding="utf-8")
    small = ["--set", "trunk.name=small", "--set", "trunk.width=4", "--set", "encoders.batch=4"]
    small += ["--set", "text.min_count=9", "--set", "text.min_vocabulary=0"]  # so that some words are unseen
    done = on_strict("cuda", STRICT, "train", "encoders", tmp_path, "--out", tmp_path / "run", "--dry-run", *small)
    assert done.returncode == 0, done.stderr
    assert "this run takes the preset studio, and generates 128 px" in done.stderr
    assert "studio, 128 px, on strict" in done.stdout
    assert re.search(r"a batch of 4 needs \d+ MB", done.stdout)
