import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import mirrorlab
from mirrorlab.corpus.scenes.shapes import Scene, Thing
from mirrorlab.eval.images.selection import SIGLIP
from mirrorlab.eval.metric import find
from mirrorlab.evaluation.cycles import swaps
from mirrorlab.evaluation.cycles.captioner import RunCaptioner
from mirrorlab.evaluation.cycles.cheating import cheating
from mirrorlab.evaluation.cycles.context import CycleContext
from mirrorlab.evaluation.cycles.drift import overlap
from mirrorlab.evaluation.cycles.options import MEASURES, CycleOptions
from mirrorlab.evaluation.metrics.cycle import share_a_network
from mirrorlab.evaluation.networks import _served_training
from mirrorlab.inference.pipeline import open_pipeline
from mirrorlab.runs.data import load_data
from mirrorlab.runs.settings import SamplingSettings


@pytest.fixture
def context(trained):
    pipeline = open_pipeline(trained, "cpu")
    return CycleContext(pipeline, pipeline, load_data(None, pipeline.settings, True), CycleOptions())


def scene(colour, other_x=0.75):
    things = Thing(colour, "circle", 0.25, 0.25, 0.18), Thing("white", "square", other_x, 0.75, 0.18)
    return np.array(Scene("scene", things, 32).open())


def test_overlap_counts_content_words():
    assert overlap("a red circle", "the circle is red") == 1
    assert overlap("a red circle", "a blue circle") == 0.5
    assert overlap("a red circle", "") == 0


def test_a_swap_changes_one_known_word_for_one_that_the_text_lacks():
    texts = ["a red and blue flower", "a flower", "a long way to Red"]
    found = list(swaps.swaps_in(texts, [("red", "blue", "Green", "mauve")], {"red", "blue", "green"}, 4))
    assert [(swap.row, swap.new in ("a green and blue", "a red and green")) for swap in found] == [(0, True)]


def test_the_named_thing_is_told_from_the_rest():
    before, clean, moved = scene("red"), scene("green"), scene("green", other_x=0.25)
    assert swaps.appeared("green circle", before, clean)
    assert not swaps.appeared("green circle", before, before)
    assert not swaps.appeared("green circle", clean, moved)
    assert swaps.change_around("red circle", before, clean) == 0
    assert swaps.change_around("red circle", before, moved) > 10
    assert swaps.change_around("blue cross", before, clean) is None
    assert swaps.change_of_outlines(before, clean) < 5 < 20 < swaps.change_of_outlines(before, moved)


@pytest.mark.parametrize("listens", [True, False])
def test_on_photographs_a_captioner_judges_the_swap(listens, context):
    """A generator that paints a text's number, or ignores it; and a judge that reads that number."""
    numbers = {}

    def number(text):
        return numbers.setdefault(text, len(numbers))

    context.is_scenes = False
    context.generate = lambda texts, keys: [np.full((16, 16, 3), number(text) * listens, np.uint8) for text in texts]
    context.independent = SimpleNamespace(
        nll=lambda pictures, texts: np.abs([int(p[0, 0, 0]) - number(t) for p, t in zip(pictures, texts, strict=True)])
    )
    assert swaps.swaps(context).scores["swap_success"].value == 100 * listens


def test_a_faint_mark_opens_the_gap_and_jpeg_and_noise_close_it(context):
    def fooled(pictures, texts):
        return np.array([2.0 - np.array_equal(pixels % 2, marks) for pixels in pictures])

    marks = np.random.default_rng(0).integers(2, size=(16, 16, 3), dtype=np.uint8)
    context.generated = [pixels // 2 * 2 + marks for pixels in context.real]
    context.teacher.nll, context.independent.nll = fooled, lambda pictures, texts: np.full(len(texts), 2.5)
    scores = cheating(context).scores
    gaps = [(scores[name].value, scores[name].real) for name in scores if name.startswith("cheating_gap")]
    assert gaps == [(1.5, 0.5), (0.5, 0.5), (0.5, 0.5)]


def test_the_gap_is_the_independent_captioners_loss_less_the_runs_own(trained, train, cli, tmp_path):
    other = train(tmp_path / "other", seed=1, stage="caption")
    done = cli("probe", trained, "--judge", other, "--measures", "cheating", "--samples", 3, "--json")
    scores = json.loads(done.out)["scores"]
    own = open_pipeline(trained, "cpu")
    context = CycleContext(own, own, load_data(None, own.settings, True), CycleOptions(samples=3))
    captioners = [RunCaptioner(open_pipeline(run, "cpu")) for run in (trained, other)]
    for entry, images in (("value", context.generated), ("real", context.real)):
        ours, theirs = (captioner.nll(images, context.texts).mean() for captioner in captioners)
        assert abs(theirs - ours) > 0.01
        assert scores["cheating_gap"][entry] == pytest.approx(theirs - ours, abs=1e-5)
    assert "not independent" not in done.err


def test_probe_takes_every_measure_and_says_when_its_judge_is_not_independent(trained, cli, tmp_path):
    options = "--measures", ",".join(MEASURES), "--samples", 3, "--rounds", 2, "--chart", tmp_path / "drift.png"
    done = cli("probe", trained, "--judge", trained, "--json", *options)
    found = json.loads(done.out)
    assert "not independent" in done.err
    assert all(map(find, found["scores"]))
    assert found["scores"]["best_of_gain"]["value"] >= 0
    assert found["scores"]["redescription_independent"]["protocol"]["judge_in_training"]
    assert found["drift"]["from_text_picture"][0] == pytest.approx(1)
    assert found["scores"]["from_picture_picture"]["value"] == found["drift"]["from_picture_picture"][1] < 1
    assert Image.open(tmp_path / "drift.png").width > 500
    assert "Did you mean 'swaps'" in cli("probe", trained, "--judge", trained, "--measures", "swap").err


def test_best_of_is_never_worse_than_the_usual_image(trained, cli, tmp_path):
    model, texts = mirrorlab.load(trained, device="cpu"), ["a red circle", "two blue squares", "a white cross"]
    captioner = RunCaptioner(open_pipeline(trained, "cpu"))
    usual, best = (captioner.nll([*map(np.array, model.generate(texts, best_of=n))], texts) for n in (1, 6))
    assert (best <= usual).all() and (best < usual).any()
    cli("generate", texts[0], "--model", trained, "--best-of", 6, "--out", tmp_path, "--device", "cpu")
    assert np.array_equal(Image.open(tmp_path / "00000.png"), model.generate(texts[0], best_of=6))
    with pytest.raises(mirrorlab.InputError, match="at least 1"):
        model.generate(texts, best_of=0)


def test_another_runs_captioner_can_pick_the_best_and_is_then_no_independent_judge(trained, train, tmp_path):
    texts = ["a red circle", "two blue squares"]
    path = str(train(tmp_path, stage="caption", seed=1))
    pipeline, other = (open_pipeline(run, "cpu") for run in (trained, path))
    picked = {}
    for name in (None, path):
        sampled = replace(pipeline, sampling=SamplingSettings(best_of=8, captioner=name))
        picked[name] = RunCaptioner(other).nll([*sampled.generation.images(texts, [0, 1])], texts)
        assert share_a_network(sampled, other) == (name is not None)
    assert (picked[path] <= picked[None]).all() and (picked[path] < picked[None]).any()


def test_a_judge_on_the_backbone_of_another_captioner_is_marked(trained):
    pipeline = open_pipeline(trained, "cpu")
    assert not _served_training(replace(pipeline, sampling=SamplingSettings(captioner="everyday")), SIGLIP)
    assert _served_training(replace(pipeline, sampling=SamplingSettings(best_of=2, captioner="everyday")), SIGLIP)
    pipeline.components.run.index.settings = pipeline.settings.model_copy(update={"redescriber": "everyday"})
    assert _served_training(pipeline, SIGLIP)


def test_an_interpolation_ends_in_the_usual_images(trained, cli, tmp_path):
    model, short, long = mirrorlab.load(trained, device="cpu"), "a red circle", "a blue square and a white cross"
    for ends in ((short, long), (long, short)):
        frames = model.interpolate(*ends, frames=4, seed=3)
        assert [frames[0], frames[-1]] == [model.generate(text, seed=3) for text in ends]
        assert len({frame.tobytes() for frame in frames}) == 4
    assert model.interpolate(short, frames=3)[::2] == [model.generate(short, seed=seed) for seed in (0, 1)]
    assert cli("interpolate", short, long, "--model", trained, "--frames", 3, "--out", tmp_path / "way.png").code == 0
    assert Image.open(tmp_path / "way.png").size == (3 * 128 + 2 * 4, 128)


def test_cycle_adds_a_strip_and_drift_and_uses_the_built_in_model(trained, cli, monkeypatch, tmp_path):
    monkeypatch.setattr("mirrorlab.runs.locate.SHIPPED", trained)
    Image.fromarray(scene("red")).save(tmp_path / "start.png")
    done = cli("cycle", tmp_path / "start.png", "--rounds", 2, "--out", tmp_path)
    drift = json.loads((tmp_path / "cycle.json").read_text(encoding="utf-8"))["drift"]
    assert ("knows only flowers" in done.err, len(done.out.splitlines())) == (True, 3)
    assert {name: len(values) for name, values in drift.items()} == {"words": 2, "picture": 2}
    assert Image.open(tmp_path / "strip.png").width == 3 * 128 + 2 * 4
    assert mirrorlab.load().generate("a red circle") == mirrorlab.load(trained).generate("a red circle")
