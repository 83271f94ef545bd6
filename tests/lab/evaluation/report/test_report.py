"""The run's report, and `mirrorlab evaluate`."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
import torch

import mirrorlab
from mirrorlab.eval.images import FeatureExtractor, FidStatistics, WeightsUnavailable
from mirrorlab.eval.images.networks import loader
from mirrorlab.evaluation import networks
from mirrorlab.evaluation.report.summary import cards
from mirrorlab.inference.pipeline import open_pipeline
from mirrorlab.shared_encoders.image import BackboneSettings


def report_of(run):
    return json.loads((run / "report.json").read_text(encoding="utf-8"))


@pytest.fixture(autouse=True)
def without_meteor(monkeypatch):
    monkeypatch.setattr("mirrorlab.evaluation.evaluate.CAPTION_METRICS", ("bleu", "cider_d"))


@pytest.fixture(scope="module")
def scored(train, tmp_path_factory):
    """With enough test images for R-precision."""
    settings = {"scenes": 1600, "report.write": True, "report.samples": 160}
    return train(tmp_path_factory.mktemp("runs") / "scored", settings=settings)


def test_scores_carry_their_protocol_an_interval_and_the_real_value(scored):
    scores = report_of(scored)["scores"]
    for name in ("fd_small_judge", "is_small_judge", "r_precision_small_judge", "bleu_4", "cider_d", "oracle_count"):
        assert scores[name].keys() == {"value", "protocol", "interval", "real"}, name
    assert not {"fid", "is"} & scores.keys()
    assert scores["fd_small_judge"]["value"] > 3 * scores["fd_small_judge"]["real"]
    assert scores["r_precision_small_judge"]["real"] > 30 > 10 > scores["r_precision_small_judge"]["value"]
    assert scores["oracle_count"]["real"] > 95  # at 16 px, neighbours now and then touch
    assert scores["oracle_one_object"]["value"] == 0


def test_the_summary_names_the_main_scores_or_their_stand_ins(scored):
    summary = (scored / "report.html").read_text(encoding="utf-8").partition("<nav")[0]
    for said in ("FD (small judge) ↓", "in place of IS", "R-precision (small judge) ↑", "CIDEr-D ↑"):
        assert said in summary
    (standard,) = cards({name: {"protocol": {"generated": 1000}} for name in ("fd_dinov2", "fid")}, {})
    assert (standard.title, standard.stands_for, "takes 1,000 images" in standard.comparable) == ("FID", None, True)


def test_the_page_shows_no_interval_without_width(scored):
    ends = re.findall(r'class="note">([\d.,]+) – ([\d.,]+)<', (scored / "report.html").read_text(encoding="utf-8"))
    assert [1, 1] in (score.get("interval") for score in report_of(scored)["scores"].values())
    assert ends and all(low != high for low, high in ends)


def test_judges_that_served_training_are_flagged(scored):
    flagged = {
        name for name, score in report_of(scored)["scores"].items() if score["protocol"].get("judge_in_training")
    }
    assert flagged == {"r_precision_damsm", "vs_similarity_damsm", "cycle_bleu_4", "cycle_cider_d"}


def test_the_page_needs_nothing_else(trained):
    page = (trained / "report.html").read_text(encoding="utf-8")
    sources = re.findall(r'(?:src|href)="(?!#)(.{11})', page)
    assert len(sources) > 30
    assert set(sources) == {"data:image/"}
    assert "Where the generator attends to each word" in page
    assert "Where the captioner looks for each word" in page


def test_captions_stay_text_in_the_page(train, folder, tmp_path):
    data = folder(caption=lambda example: f"<script>alert(1)</script> {example.label}")
    run = train(tmp_path / "run", data, settings={"report.write": True})
    page = (run / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;" in page


def test_evaluating_a_stored_run_repeats_its_report(scored, cli):
    done = cli("evaluate", scored, "--json")
    again, first = json.loads(done.out)["scores"], report_of(scored)["scores"]
    shared = again.keys() & first.keys()
    assert {"fd_small_judge", "r_precision_small_judge", "cider_d", "perplexity"} <= shared
    assert all(again[name] == first[name] for name in shared)


def test_scores_at_other_sample_counts_state_them(scored):
    fewer = mirrorlab.evaluate(scored, samples=40, quiet=True)["fd_small_judge"].protocol
    assert (fewer["generated"], report_of(scored)["scores"]["fd_small_judge"]["protocol"]["generated"]) == (40, 160)


def test_another_runs_captioner_is_an_independent_judge(trained, train, tmp_path):
    other = train(tmp_path / "other", seed=1, stage="caption")
    assert mirrorlab.evaluate(trained, captioner=other)["cycle_cider_d"].protocol["judge_in_training"] is False
    assert mirrorlab.evaluate(trained, captioner=trained)["cycle_cider_d"].protocol["judge_in_training"] is True


def test_without_any_weights_the_small_judge_stands_in_by_name(train, tmp_path, monkeypatch, caplog):
    def unavailable(name, **_):
        raise WeightsUnavailable(f"{name}.pth is missing.")

    monkeypatch.setattr(loader, "load_network", unavailable)
    run = train(tmp_path / "run", settings={"report.write": True, "report.judges": "pretrained"})
    assert "inception.pth is missing" in caplog.text
    assert [name for name in report_of(run)["scores"] if name.startswith(("fid", "fd"))] == ["fd_small_judge"]
    with pytest.raises(mirrorlab.InputError, match="nothing can be scored"):
        mirrorlab.evaluate(run, protocol="dfgan-cub")


def test_a_published_protocol_fixes_the_method_and_lists_departures(scored, monkeypatch, tmp_path):
    seen = []

    def prepare(picture):
        seen.append(picture.size)
        return torch.tensor(np.array(picture.resize((2, 2)))).float()

    protocol = {"network": "stub", "weights": "0", "resize": "none", "size": 2}
    stub = FeatureExtractor("", protocol, prepare, lambda pixels: (pixels.flatten(1), None), torch.device("cpu"))
    monkeypatch.setattr(loader, "load_network", lambda name, **_: replace(stub, name=name))
    scores = mirrorlab.evaluate(scored, protocol="dmgan-cub", samples=240)
    stated = scores["fid_torchvision"].protocol
    assert (stated["name"], stated["generated"], stated["real"]) == ("dmgan-cub", 240, 160)
    assert len(stated["departures"]) == 5 and "real images enlarged to 256 px" in stated["departures"]
    assert set(seen) == {(256, 256), (16, 16)}
    assert scores["r_precision_damsm"].protocol["judge_in_training"]
    assert not any(name.startswith("is") for name in scores)

    FidStatistics.of(np.random.default_rng(0).normal(size=(50, 12))).save(tmp_path / "real.npz")
    against_file = mirrorlab.evaluate(scored, protocol="dmgan-cub", samples=240, statistics=tmp_path / "real.npz")
    assert len(against_file["fid_torchvision"].protocol["departures"]) == 4
    assert against_file["fid_torchvision"].value != scores["fid_torchvision"].value


def test_a_judge_of_the_backbones_own_kind_is_flagged(trained):
    pipeline = open_pipeline(trained, "cpu")
    pipeline.components.run.index.settings = pipeline.settings.model_copy(
        update={"trunk": BackboneSettings(name="resnet50.tv_in1k")}
    )
    assert [networks._served_training(pipeline, name) for name in ("resnet50", "dinov2", "minilm")] == [
        True,
        False,
        False,
    ]
