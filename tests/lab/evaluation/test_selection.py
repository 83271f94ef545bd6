"""`evaluate --metrics`, and its agreement with `score images`."""

import importlib
import json
import runpy
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

import mirrorlab
from mirrorlab.corpus.scenes.generate import scenes
from mirrorlab.eval import metric as table
from mirrorlab.eval.images.networks import loader
from mirrorlab.eval.images.networks.fitted_judge import SentenceEncoder
from mirrorlab.evaluation.samples import Samples

_IMAGE_FIXTURES = runpy.run_path(str(Path(__file__).parents[2] / "eval" / "images" / "conftest.py"))
empty_torch_home = _IMAGE_FIXTURES["empty_torch_home"]
clip_folder = _IMAGE_FIXTURES["clip_folder"]
yolo_tasks = _IMAGE_FIXTURES["yolo_tasks"]
dog_detector = _IMAGE_FIXTURES["dog_detector"]

BRIGHTNESS = """
import numpy as np
from mirrorlab.eval.images.pixels import as_rgb
from mirrorlab.eval.score import Score

def compute(inputs, network):
    def mean(images):
        return np.mean([as_rgb(image) for image in images.images])

    def measure(images):
        return {"brightness_gap": Score(abs(mean(images) - mean(inputs.real)), inputs.reference.protocol())}

    return inputs.with_baseline(measure)
"""
LETTERS = """
from mirrorlab.eval.captions.statistics import mean_of

def letters(pairs):
    return mean_of([len("".join(tokens)) for tokens in pairs.candidates], {"variant": "letters per caption"})
"""


@pytest.fixture(scope="module")
def data(request, tmp_path_factory):
    """Images that are not square, in class folders, with a train and a test split."""
    held_out = getattr(request, "param", 10)
    root = tmp_path_factory.mktemp("data")
    for number, example in enumerate(scenes(48, 400).splits["train"][: 2 * held_out + 40]):
        path = root / ("test" if number < held_out else "train") / f"kind{number % 13:02}" / f"{number:03}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        example.image.open().resize((60, 48)).save(path)
        path.with_suffix(".txt").write_text(f"dog {number} and {example.captions[0]}", encoding="utf-8")
    return root


@pytest.fixture(scope="module")
def run(train, data, tmp_path_factory):
    settings = {"size": 32, "t2i.generator.widths": [4, 4, 4]}
    return train(tmp_path_factory.mktemp("runs") / "run", data, settings=settings)


@pytest.fixture
def evaluated(cli, run, monkeypatch, tmp_path):
    """Evaluates the run, and saves the very images that were scored, as `generate --from` names them."""

    def generate(samples):
        images = original(samples)
        (tmp_path / "generated").mkdir(exist_ok=True)
        for number, pixels in enumerate(images):
            Image.fromarray(pixels).save(tmp_path / "generated" / f"{number:05}.png")
        lines = "".join(f"{caption}\n" for _, caption in samples.prompts)
        (tmp_path / "generated" / "captions.txt").write_text(lines, encoding="utf-8")
        return images

    original = Samples.generated.func
    monkeypatch.setattr(Samples.generated, "func", generate)
    return lambda *options: saved(cli("evaluate", run, *options, "--json"), tmp_path / "evaluated.json")


@pytest.fixture
def scored(cli, data, tmp_path):
    def call(*options):
        outcome = cli("score", "images", tmp_path / "generated", data, "--protocol", "mirrorlab", *options, "--json")
        return saved(outcome, tmp_path / "scored.json")

    return call


def saved(outcome, path):
    assert outcome.code == 0, outcome.err
    path.write_text(outcome.out, encoding="utf-8")
    return json.loads(outcome.out)["scores"]


def assert_equal_and_ranked(cli, folder, first, second):
    assert first.keys() == second.keys()
    for name, score in first.items():
        assert second[name].keys() == score.keys()
        for entry in score.keys() - {"protocol"}:
            assert second[name][entry] == pytest.approx(score[entry], rel=1e-4), (name, entry)
    better = {
        name: score | {"value": score["value"] + table.describe(name).direction} for name, score in second.items()
    }
    (folder / "better.json").write_text(json.dumps({"scores": better}), encoding="utf-8")
    files = (folder / f"{name}.json" for name in ("evaluated", "scored", "better"))
    outcome = cli("report", *files, "--scores", "all", "--out", folder)
    assert "Not ranked" not in outcome.out
    assert outcome.out.count("| **") == sum(bool(table.describe(name).direction) for name in first)
    return outcome.out


@pytest.fixture
def dinov2(monkeypatch, tmp_path):
    """A seeded DINOv2, with letter counts in place of the sentence encoder."""
    from transformers import Dinov2Config, Dinov2Model

    def count_letters(captions):
        return torch.tensor([[float(text.count(letter)) for letter in "abcdeglorstuw0123456789"] for text in captions])

    config = Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=56)
    _IMAGE_FIXTURES["randomise"](Dinov2Model(config)).save_pretrained(tmp_path / "dinov2")
    encoder = SentenceEncoder({"network": "letter counts"}, count_letters, torch.device("cpu"))
    monkeypatch.setattr(loader, "load_sentence_encoder", lambda device: encoder)
    return tmp_path / "dinov2"


@pytest.mark.slow
@pytest.mark.usefixtures("empty_hub")
@pytest.mark.parametrize("data", [130], indirect=True)  # enough for 99 negatives
def test_the_judge_is_fitted_on_as_many_pairs_as_are_asked_for(data, dinov2, train, tmp_path):
    run = train(tmp_path / "run", data, steps=1, settings={"report.judge_pairs": 140})
    (score,) = mirrorlab.evaluate(run, metrics=["r_precision_dinov2"], weights=dinov2).values()
    assert (score.protocol["fitted_on"]["pictures"], score.protocol["generated"]) == (140, 130)


@pytest.mark.slow
@pytest.mark.usefixtures("empty_hub")
@pytest.mark.parametrize("data", [130], indirect=True)  # enough for 99 negatives
def test_both_commands_agree_on_the_protocols_own_metrics(evaluated, scored, cli, dinov2, tmp_path):
    weights = "--weights", f"dinov2={dinov2}"
    first = {name: score for name, score in evaluated(*weights).items() if name.endswith("_dinov2")}
    for of_run in ("variety", "training_distance", "copies", *(f"self_retrieval_{k}" for k in (1, 5, 10))):
        del first[f"{of_run}_dinov2"]
    assert list(first) == [
        f"{name}_dinov2" for name in ("fd", "kid", "density", "coverage", "r_precision", "vs_similarity")
    ]
    assert all("real" in score for score in first.values())
    (tmp_path / "evaluated.json").write_text(json.dumps({"scores": first}), encoding="utf-8")
    assert_equal_and_ranked(cli, tmp_path, first, scored(*weights))


@pytest.mark.slow
def test_evaluate_gives_the_other_metrics_as_score_images_does(
    evaluated, scored, cli, clip_folder, dog_detector, tmp_path
):
    import torchvision

    alexnet = _IMAGE_FIXTURES["randomise"](torchvision.models.alexnet().features)
    torch.save({f"features.{key}": value for key, value in alexnet.state_dict().items()}, tmp_path / "alex.pth")
    weights = {"clip": clip_folder, "yolo": dog_detector, "alex": tmp_path / "alex.pth"}
    options = [
        "--metrics",
        "soa,lpips",
        "--metrics",
        "clipscore,swd",
        *(f"--weights={n}={f}" for n, f in weights.items()),
    ]
    first = evaluated(*options)
    assert list(first) == ["soa_c", "soa_i", "lpips", "clip_score", "swd", "swd_32", "swd_16"]
    second = scored(*options)
    del first["lpips"], second["lpips_across"]  # only a run can generate more images of each prompt
    (tmp_path / "evaluated.json").write_text(json.dumps({"scores": first}), encoding="utf-8")
    (tmp_path / "scored.json").write_text(json.dumps({"scores": second}), encoding="utf-8")
    assert_equal_and_ranked(cli, tmp_path, first, second)


@pytest.fixture
def add_metric(monkeypatch, tmp_path):
    def add(package, source, line):
        module = line.function.partition(":")[0]
        (tmp_path / f"{module}.py").write_text(source, encoding="utf-8")
        folder = importlib.import_module(f"mirrorlab.eval.{package}.metrics")
        monkeypatch.setattr(folder, "__path__", [*folder.__path__, str(tmp_path)])
        monkeypatch.setattr(table, "METRICS", [*table.METRICS, line])
        modules.append(f"{folder.__name__}.{module}")

    modules = []
    yield add
    for name in modules:
        sys.modules.pop(name, None)


def test_a_new_image_metric_is_one_file_and_one_line(add_metric, evaluated, scored, cli, tmp_path):
    line = table.ImageMetric(
        "brightness_gap",
        "Brightness gap",
        table.LOWER,
        "grey levels",
        table.IMAGES,
        "brightness:compute",
        table.Role.NONE,
        table.Input.REAL,
    )
    add_metric("images", BRIGHTNESS, line)
    first = evaluated("--metrics", "brightness_gap")
    assert first["brightness_gap"]["value"] > first["brightness_gap"]["real"] > 0
    shown = assert_equal_and_ranked(cli, tmp_path, first, scored("--metrics", "brightness_gap"))
    assert shown.startswith("## Scores\n\n| System | Brightness gap ↓ |")
    assert "Brightness gap (grey levels)" in (tmp_path / "comparison.html").read_text(encoding="utf-8")


def test_a_new_caption_metric_is_one_file_and_one_line(add_metric, evaluated, cli, tmp_path):
    line = table.CaptionMetric("letters", "Letters", table.HIGHER, "", table.CAPTIONS, "letters:letters")
    add_metric("captions", LETTERS, line)
    assert mirrorlab.score_captions({1: "a dog"}, {1: ["a cat"]}, ["letters"])["letters"].value == 4
    assert list(evaluated("--metrics", "letters")) == ["letters"]
    shown = cli("report", tmp_path / "evaluated.json", "--out", tmp_path).out
    assert shown.startswith("## Scores\n\n| System | Letters ↑ |")


@pytest.mark.slow
def test_chosen_metrics_equal_those_of_a_whole_evaluation(trained, caplog):
    whole = json.loads((trained / "report.json").read_text(encoding="utf-8"))["scores"]
    assert all(map(table.find, whole))
    for metrics, names in (
        ("fid, CIDEr-D", ["fd_small_judge", "cider_d"]),
        (["vs_similarity_damsm", "perplexity"], ["vs_similarity_damsm", "perplexity"]),
        ("cycle", ["cycle_bleu_4", "cycle_cider_d"]),
        ("oracle", [name for name in whole if name.startswith("oracle")]),
    ):
        scores = mirrorlab.evaluate(trained, metrics=metrics, samples=24, quiet=True)
        assert list(scores) == names
        assert [score.value for score in scores.values()] == pytest.approx([whole[name]["value"] for name in names])
    assert "--training" not in caplog.text


@pytest.mark.usefixtures("empty_hub")
@pytest.mark.parametrize(
    ("metrics", "cause"),
    [
        ("fidd", "Did you mean 'fid'"),
        ("fid,cider_e", "Unknown metric 'cider_e'"),
        (",", "names no metric"),
        ("scene_fid", "--boxes"),
        ("cheating_gap", "mirrorlab probe"),
        ("oracle", "only the built-in scenes"),
        ("dense_map", "does not give it"),
        ("lpips", "alexnet-owt-7be5be79.pth"),
    ],
)
def test_an_unknown_or_impossible_metric_exits_2_with_its_cause(cli, run, metrics, cause):
    outcome = cli("evaluate", run, "--metrics", metrics)
    assert (outcome.code, outcome.out) == (2, "")
    assert cause in outcome.err


@pytest.mark.usefixtures("empty_hub")
def test_missing_weights_stop_no_other_metric(cli, run):
    outcome = cli("evaluate", run, "--metrics", "lpips,length", "--samples", 4)
    assert (outcome.code, outcome.out.split()[0]) == (0, "length")
    assert "Warning: No lpips. alexnet" in outcome.err


@pytest.mark.parametrize(("part", "metric"), [("generator", "swd"), ("captioner", "bleu"), ("captioner", "cycle")])
def test_a_metric_of_a_part_that_the_run_lacks_is_refused(copied, part, metric):
    (copied / "components" / f"{part}.safetensors").unlink()
    with pytest.raises(mirrorlab.InputError, match=f"No {metric}. It needs a {part}"):
        mirrorlab.evaluate(copied, metrics=metric)
