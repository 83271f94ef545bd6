import json
import sys
from pathlib import Path

import pytest
import torch

import mirrorlab
from mirrorlab.common.scripts import load_plugin
from mirrorlab.eval.metric import describe
from mirrorlab.runs.folder import Run

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_parts"
PLUGIN = ["--plugin", EXAMPLE / "parts.py"]
SMALL = ["scenes=32", "report.write=false", "encoders.batch=4", "encoders.steps=2", "t2i.batch=4"]
OPTIONS = ["--recipe", EXAMPLE / "recipe.toml", "--device", "cpu", *(f"--set={entry}" for entry in SMALL)]


pytestmark = pytest.mark.usefixtures("forget")


def test_the_example_trains_resumes_and_reloads(cli, weights, index, tmp_path, forget):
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


@pytest.mark.parametrize(
    ("trains", "table", "stage", "reads"),
    [
        ("generator", "t2i.generator", "t2i", lambda step: step.fake.features.pooled),
        ("discriminator", "t2i.discriminator", "t2i", lambda step: step.real.features.pooled),
        ("captioner", "caption", "caption", lambda step: step.image.pooled + step.output.nll.mean()),
        ("encoders", "encoders", "encoders", lambda step: step.image.pooled),
    ],
)
def test_a_loss_with_weights_learns_takes_its_option_and_resumes(trains, table, stage, reads, train, weights, tmp_path):
    @mirrorlab.register_loss("probe", trains)
    class Probe(torch.nn.Module):
        def __init__(self, probe, text, *, outputs: int = 1):
            super().__init__()
            self.linear = torch.nn.Linear(probe.pooled.shape[-1], outputs)

        def forward(self, step):
            return self.linear(reads(step)).square().mean()

    def trained(name, steps):
        settings = {f"{table}.losses.probe": 1, f"{table}.options.probe.outputs": "3", f"{stage}.steps": steps}
        return train(tmp_path / name, stage=stage, steps=1, settings=settings)

    early = Run.open(trained("halves", 1)).load_weights(f"{stage}_losses")[f"{trains}.probe.linear.weight"]
    late = Run.open(trained("halves", 3)).load_weights(f"{stage}_losses")[f"{trains}.probe.linear.weight"]
    assert len(late) == 3
    assert not early.equal(late)
    assert weights(tmp_path / "halves") == weights(trained("whole", 3))


def test_a_loss_trains_the_captioner(train, weights, tmp_path):
    @mirrorlab.register_loss("first_word", "captioner")
    def first_word(step, *, power: float = 1.0):
        return step.output.nll[:, 0].pow(power).mean()

    variants = [{}, {"caption.losses.first_word": 5}]
    variants.append(variants[1] | {"caption.options.first_word.power": 3})
    runs = [train(tmp_path / str(n), stage="caption", settings=settings) for n, settings in enumerate(variants)]
    assert len({weights(run)["captioner.safetensors"] for run in runs}) == 3


@pytest.mark.parametrize(
    ("option", "value", "said"),
    [("scael", 2, "Did you mean 'scale'"), ("scale", "big", "options.mine.scale cannot be 'big'")],
)
def test_a_wrong_option_is_refused(option, value, said, train, tmp_path):
    @mirrorlab.register_loss("mine")
    def mine(step, *, scale: float = 1.0):
        return scale * step.generated.images[-1].mean()

    with pytest.raises(mirrorlab.InputError, match=said):
        train(
            tmp_path / "run", settings={"t2i.generator.losses.mine": 1, f"t2i.generator.options.mine.{option}": value}
        )


def test_the_options_of_an_unused_part_are_named(train, tmp_path, caplog):
    train(tmp_path / "run", stage="encoders", settings={"encoders.options.mine.scale": 2})
    assert "encoders.options.mine.scale has no effect: encoders uses no part named 'mine'" in caplog.text


def test_a_generator_of_the_wrong_size_is_named(train, tmp_path):
    @mirrorlab.register_generator("small")
    class Small(mirrorlab.Generator):
        def __init__(self, settings, size, text):
            super().__init__(settings, size, text)
            self.image = torch.nn.Parameter(torch.zeros(3, 8, 8))

        def generate(self, text, latent, noises):
            return mirrorlab.Generated([self.image.expand(len(latent), -1, -1, -1)])

    with pytest.raises(mirrorlab.InputError, match=r"Small must give a list of images of \[\[4, 3, 16, 16\]\]"):
        train(tmp_path / "run", steps=1, settings={"t2i.generator.kind": "small"})


def test_own_metrics_stand_beside_the_built_in_ones(trained, monkeypatch):
    monkeypatch.setattr("mirrorlab.evaluation.evaluate.CAPTION_METRICS", ())  # METEOR is slow to load
    mirrorlab.register_metric("surplus", better="lower")(lambda generated, real, texts: 10 * len(texts) - len(real))
    mirrorlab.register_metric("first_word", of="captions")(lambda words, references: words[0] == references[0][0])
    scores = mirrorlab.evaluate(trained, samples=8, device="cpu", quiet=True)
    assert scores["surplus"].value == 72
    assert 0 <= scores["first_word"].value <= 1
    said = mirrorlab.score_captions({1: "a cat", 2: "two dogs"}, {1: ["a dog"], 2: ["a dog"]}, "first_word")
    assert said["first_word"].value == 0.5
    with pytest.raises(mirrorlab.InputError, match="built in"):
        mirrorlab.register_metric("fid")


@pytest.mark.parametrize(
    "name", ["fd_small_judge", "is_resnet50", "r_precision_damsm", "swd_16", "meteor_exact", "oracle_objects"]
)
def test_a_metric_cannot_take_the_name_of_a_built_in_score(name):
    with pytest.raises(mirrorlab.InputError, match="is built in"):
        mirrorlab.register_metric(name)


@pytest.mark.parametrize("name", ["is_blurry", "length_ratio", "fid_mine"])
def test_a_metric_may_begin_with_a_built_in_name(name, forget):
    for better in ("higher", "lower"):  # as when a notebook's cell runs again
        mirrorlab.register_metric(name, better=better)(lambda generated, real, captions: 0)
    assert describe(name).direction.name == "LOWER"


def test_a_plugin_imports_its_neighbour(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "beside_the_plugin.py").write_text("WEIGHT = 3", encoding="utf-8")
    (tmp_path / "parts.py").write_text("import beside_the_plugin", encoding="utf-8")
    load_plugin(tmp_path / "parts.py")
    assert sys.modules.pop("beside_the_plugin").WEIGHT == 3
