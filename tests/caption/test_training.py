import json
import os
import shutil
import subprocess
import sys

import pytest
import torch

import mirrorlab
from mirrorlab.caption.models import CAPTIONERS
from mirrorlab.caption.scst import rollouts, self_critical
from mirrorlab.caption.settings import SelfCriticalSettings
from mirrorlab.corpus.scenes.generate import scenes
from mirrorlab.eval.captions.reward import CiderReward
from mirrorlab.inference.pipeline import open_pipeline
from mirrorlab.runs.checks import check_combination
from mirrorlab.runs.data import read_splits
from mirrorlab.runs.folder import Run
from mirrorlab.runs.recipes import PRESETS, built_in, load_recipe
from mirrorlab.runs.settings import parse_settings

IMAGES = [example.image.open() for example in scenes(32, 16).splits["test"]]


def weights(run, name):
    return (run / "components" / f"{name}.safetensors").read_bytes()


@pytest.mark.parametrize("preset", PRESETS)
def test_every_recipe_fits_together_at_every_size(preset):
    for recipe in built_in("caption"):
        check_combination(parse_settings(load_recipe(recipe).values(preset)))


@pytest.mark.parametrize("recipe", sorted({*built_in("caption")} - {"pretrained"}))
def test_every_recipe_trains_and_captions_from_its_folder_alone(recipe, train, tmp_path, monkeypatch):
    """The captioner that a moved folder gives is the trained one: it repeats a validation's captions exactly."""
    model = CAPTIONERS[parse_settings(load_recipe(recipe).values("tiny")).caption.model]
    describe = model.describe
    calls = []

    def said(captions):
        return [(caption.text, caption.confidence) for caption in captions]

    def recorded(captioner, image, decoding):
        captions = describe(captioner, image, decoding)
        calls.append((image, decoding, said(captions)))
        return captions

    with monkeypatch.context() as patch:
        patch.setattr(model, "describe", recorded)
        run = train(tmp_path / "run", recipe, settings={"report.write": recipe in ("retrieval", "template", "nic")})
    moved = run.rename(tmp_path / "moved")
    captioner = open_pipeline(moved, "cpu").components.trained("captioner")
    with torch.no_grad():
        assert any(said(captioner.describe(image, decoding)) == captions for image, decoding, captions in calls)
    initial = open_pipeline(moved, "cpu").components.built("captioner").state_dict()
    assert any(not torch.equal(tensor, initial[name]) for name, tensor in captioner.state_dict().items())

    IMAGES[0].save(later := tmp_path / "later.png")
    given = {"after": str(later)} if recipe == "change" else None
    captions = mirrorlab.load(moved).caption(IMAGES, given=given)
    assert len(captions) == len(IMAGES)
    assert all(captions)


def test_retrieval_says_what_the_nearest_images_agree_on(build, image):
    from mirrorlab.corpus.examples import Example

    said = [("A dog runs.", "the dog runs fast"), ("a dog runs fast", "sunny day"), *[("snow", "a skier")] * 3]
    captioner = build("retrieval", neighbours=2)
    image.pooled[1] = image.pooled[0] + 0.1
    captioner.prepare([Example(str(n), None, captions) for n, captions in enumerate(said)], image.__getitem__)
    assert captioner.describe(image[:1], None)[0].text == "a dog runs fast"


def test_the_template_learns_colours_and_reads_the_layout(train, tmp_path):
    from mirrorlab.corpus.scenes.shapes import Scene, Thing

    settings = {"scenes": 96, "caption.width": 32, "caption.batch": 32, "caption.optimiser.rate": 0.03}
    model = mirrorlab.load(train(tmp_path / "run", "template", steps=60, settings=settings))
    things = Thing("red", "square", 0.25, 0.25, 0.2), Thing("blue", "cross", 0.25, 0.75, 0.2)
    assert model.caption(Scene("", things, 32).open()) == "a red square above a blue cross"
    assert model.caption(Scene("", (), 32).open()) == "a picture"


def test_the_reward_counts_the_end_so_a_complete_caption_beats_a_dangling_one():
    references = [["a man with a dog", "a man with a hat"], ["a cat on a bed"], ["two birds fly"], ["a red bus"]]
    reward = CiderReward([[caption.split() for caption in group] for group in references], "<end>")
    said = ["a man with a dog <end>", "a man with a dog", "a man with a <end>", "a man with a"]
    whole, unended, dangling, beginning = reward([0] * 4, [caption.split() for caption in said])
    assert whole > unended
    assert whole > beginning > dangling


@pytest.mark.parametrize("baseline", ["greedy", "others"])
@pytest.mark.parametrize("bf16", [False, True])
def test_self_critical_steps_raise_the_reward(baseline, bf16, build, image):
    captioner, means = build("nic", sharpness=1), []
    optimiser, settings = torch.optim.Adam(captioner.parameters(), 0.05), SelfCriticalSettings(baseline=baseline)
    for _ in range(20):
        with torch.autocast("cpu", torch.bfloat16, bf16):
            sampled = rollouts(captioner, image, lambda said: [ids.count(5) for ids in said], settings, 3)
        optimiser.zero_grad()
        self_critical(sampled).backward()
        optimiser.step()
        means.append(sampled.rewards.mean())
    assert all(weight.grad is not None for weight in captioner.parameters())
    assert means[0] < 1.5 < 2.5 < means[-1]


def test_self_critical_likelihoods_are_those_of_the_policy_that_draws(build, image):
    captioner, drawn = build("nic", sharpness=1), []
    captioner.output.bias.data[:4] += 2  # much of its probability lies on the special tokens

    def reward(said):
        drawn.extend(ids[0] for ids in said)
        return [0.0] * len(said)

    sampled = rollouts(captioner, image[:1], reward, SelfCriticalSettings(samples=2000, baseline="others"), 1)
    stated = dict(zip(drawn, (-sampled.nll[:, 0]).exp().tolist(), strict=True))
    assert stated == pytest.approx({token: drawn.count(token) / 2000 for token in stated}, abs=0.04)


def test_scst_is_added_to_a_finished_run_is_served_and_resumes_exactly(train, tmp_path):
    def go(out, **settings):
        return train(tmp_path / out, "nic", alone=True, stage="caption", settings=settings)

    before = mirrorlab.load(go("a")).caption(IMAGES)
    start, scst = weights(tmp_path / "a", "captioner"), {"scst.enabled": True, "scst.optimiser.rate": 0.3}
    go("a", **scst)
    run = go("a", **scst, **{"scst.steps": 4})
    assert weights(run, "captioner") == start
    assert weights(run, "scst_captioner") == weights(go("b", **scst, **{"scst.steps": 4}), "scst_captioner")
    assert mirrorlab.load(run).caption(IMAGES) != before
    assert "validation/dangling" in Run.open(run).stage("scst").result


def test_training_stops_when_decoded_captions_stop_improving(train, tmp_path):
    settings = {"caption.patience": 1, "caption.optimiser.rate": 1e-9}
    run = Run.open(train(tmp_path / "run", "merge", steps=200, alone=True, settings=settings))
    assert run.stage("caption").step == 128


def test_the_logged_score_is_that_of_captioning_the_files_and_scoring(trained, data):
    run = Run.open(trained)
    examples = read_splits(data, run.settings).splits["val"]
    said = mirrorlab.load(trained).caption(example.image.path for example in examples)
    scores = mirrorlab.score_captions(dict(enumerate(said)), dict(enumerate(e.captions for e in examples)), ["cider_d"])
    assert run.stage("caption").result["validation/cider_d"] == scores["cider_d"].value > 0


@pytest.mark.slow
def test_another_process_with_another_hash_seed_and_no_gpu_says_the_same(trained, data, tmp_path):
    run, files = shutil.copytree(trained, tmp_path / "run"), sorted(data.glob("*.png"))
    command = [sys.executable, "-m", "mirrorlab", "caption", data, "--model", run, "--json", "--include", "cross|zebra"]
    changed = os.environ | {"PYTHONHASHSEED": "7", "CUDA_VISIBLE_DEVICES": "", "MIRRORLAB_CACHE": str(tmp_path / "c")}
    printed = json.loads(subprocess.run(command, env=changed, check=True, capture_output=True).stdout)
    assert [row["caption"] for row in printed] == mirrorlab.load(trained).caption(files, include="cross|zebra")


def test_a_missing_validation_image_is_reported_before_the_first_step(train, data, tmp_path, caplog):
    names = [file.name for file in sorted(data.glob("*.png"))]
    images = [{"filename": str(data / n), "split": "train", "sentences": [{"raw": "a shape"}]} for n in names]
    images.append({"filename": "absent.png", "split": "val", "sentences": [{"raw": "a shape"}]})
    (tmp_path / "set.json").write_text(json.dumps({"images": images}), encoding="utf-8")
    caplog.set_level("INFO", "mirrorlab")
    train(tmp_path / "run", "nic", tmp_path / "set.json", alone=True)
    assert caplog.text.index("absent.png") < caplog.text.index("caption: 2 steps")


def test_another_captioner_redescribes_for_a_generator(train, tmp_path):
    gan = {"t2i.batch": 2, "t2i.generator.widths": [4, 4], "t2i.generator.max_width": 8, "t2i.discriminator.width": 2}
    run = train(tmp_path / "run", "mirrorgan", settings=gan | {"caption.model": "m2", "caption.sampling_rise": 0.5})
    assert json.loads((run / "logs" / "t2i.json").read_bytes())[-1]["generator/redescription"] > 0


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--recipe mirrorgan --set caption.model=retrieval", "only copies training captions"),
        ("--recipe mirrorgan --set caption.model=template", "fills a fixed sentence"),
        ("--recipe mirrorgan --set caption.model=nbt", "no gradient leads through"),
        ("--recipe mirrorgan --set trunk.name=files:x.tsv", "precomputed features"),
        ("--recipe nic", "--set caption.model=nic"),
        ("--recipe sat --set caption.model=nbt", "names detected objects"),
        ("--recipe sat --set trunk.tune=true", "cannot be tuned with the captioner"),
        ("--recipe m2 --set caption.heads=5", "multiple of caption.heads"),
        ("--recipe retrieval --set scst.enabled=true", "one by one"),
        ("--recipe sat --set caption.losses.attributes=1", "Unknown loss term"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(options, said, cli, tmp_path):
    done = cli("train", "t2i", "--out", tmp_path / "run", "--set", "scenes=16", *options.split())
    assert (done.code, said in done.err, (tmp_path / "run").exists()) == (2, True, False), done.err
