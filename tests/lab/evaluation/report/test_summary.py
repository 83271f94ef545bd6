"""The summary's verdict, its warnings, and scores on a small test split."""

import json
from pathlib import Path
from types import SimpleNamespace as Space

import pytest

import mirrorlab
from mirrorlab.common.errors import log
from mirrorlab.eval import images
from mirrorlab.evaluation.report import sizing
from mirrorlab.evaluation.report.notices import recorded_warnings
from mirrorlab.evaluation.report.summary import cards, verdict


def r_precision(value, real=30.0, **protocol):
    return {"value": value, "real": real, "interval": [value - 2, value + 2], "protocol": protocol}


@pytest.mark.parametrize(
    ("score", "said"),
    [
        (r_precision(28), "follows its captions well"),
        (r_precision(18), "follows its captions in part"),
        (r_precision(8), "follows its captions poorly"),
        (r_precision(2.5), "is not shown to follow"),
        (r_precision(8, real=3), "gives no verdict"),
        (r_precision(60, judge_in_training=True), "No independent judge"),
    ],
)
def test_the_verdict_holds_the_generator_against_real_images_and_chance(score, said):
    (sentence,) = verdict({"r_precision_siglip": score})
    assert said in sentence


def test_a_judge_that_served_training_does_not_lead():
    scores = {"r_precision_siglip": r_precision(60, judge_in_training=True), "r_precision_dinov2": r_precision(8)}
    assert [card.name for card in cards(scores, {})] == ["r_precision_dinov2"]


def test_on_the_scenes_the_oracle_leads_whatever_the_distance_says():
    scores = {
        "fd_small_judge": {"value": 4.9, "real": 13.1, "protocol": {}},
        "oracle_objects": {"value": 17.0, "real": 100.0, "protocol": {}},
    }
    assert verdict(scores) == ["The generator follows its captions poorly: 17% of its images are right."]
    assert [card.name for card in cards(scores, {})] == ["oracle_objects", "fd_small_judge"]


def test_warnings_keep_their_addresses_and_lose_the_folders_of_paths(monkeypatch):
    monkeypatch.setattr(Path, "home", lambda: Path("/home/some one"))
    with recorded_warnings() as recorded:
        log.warning("Get https://example.org/a/b.pth and put it in /home/some one/.cache/torch.")
        log.warning(r"C:\Users\someone\a.png and /home/someone/b.png are damaged; see data/c.png.")
    assert recorded == [
        "Get https://example.org/a/b.pth and put it in …/torch.",
        "…/a.png and …/b.png are damaged; see data/c.png.",
    ]


def test_the_summary_counts_the_images_and_carries_the_warnings_and_missing_scores(train, folder, tmp_path):
    data = folder()
    (data / "broken.png").write_bytes(b"no image")
    (data / "broken.txt").write_text("a red circle", encoding="utf-8")
    run = train(tmp_path / "run", data, settings={"report.write": True})
    summary = (run / "report.html").read_text(encoding="utf-8").partition("<nav")[0]
    assert "2 of the 2 test images were scored." in summary
    assert "broken.png" in summary and str(tmp_path) not in summary
    missing = json.loads((run / "report.json").read_text(encoding="utf-8"))["missing"]
    assert "needs at least 10" in missing["is"] and "The data needs" in missing["r_precision"]
    assert summary.count(">Missing<") == 2


def test_training_captions_supply_the_negatives_that_a_small_test_split_lacks():
    score = images.r_precision(
        [[1, 0], [0, 1]], [[1, 0.1], [0.1, 1]], negatives=2, further=([[1, 0], [-1, 0]], ["x", "y"])
    )
    assert score.value == pytest.approx(100 * (1 / 3 + 1) / 2)  # the first image loses whenever "x" is drawn


def test_r_precision_is_given_for_thirty_test_images(train, tmp_path):
    run = train(tmp_path / "run", settings={"scenes": 300})
    score = mirrorlab.evaluate(run, metrics="r_precision_damsm", quiet=True)["r_precision_damsm"]
    assert (score.protocol["generated"], score.protocol["negatives"]) == (30, 99)
    assert score.protocol["training_captions_as_negatives"] >= 70


@pytest.mark.parametrize(
    ("minutes", "expected"), [(None, (1000, 250)), (30, (1000, 125)), (10, (250, 31)), (3, (250, 0))]
)
def test_scoring_keeps_to_its_share_of_the_minutes(minutes, expected, monkeypatch):
    context = Space(
        settings=Space(report=Space(samples=1000)),
        pairs=lambda _: range(1155),
        components=Space(device=Space(type="cpu")),
    )
    monkeypatch.setattr(sizing, "_seconds_to_score", lambda _, seconds, __: seconds)
    monkeypatch.setattr(sizing, "_own", lambda *_: 0.02)
    sizes = sizing.sizes_for(context, 0.015, 0.2, {"generator"}, minutes and 60 * minutes)
    assert (sizes.samples, sizes.costly_samples) == expected


@pytest.mark.slow
def test_an_early_snapshots_summary_reads_worse_than_the_finished_runs(tmp_path):
    settings = {"scenes": 1000, "encoders.steps": 100, "caption.steps": 5, "report.samples": 100}
    right = []
    for steps in (10, 250):
        run = mirrorlab.run(out=tmp_path / "run", steps=5, settings=settings | {"t2i.steps": steps}, quiet=True)
        scores = json.loads((run / "report.json").read_text(encoding="utf-8"))["scores"]
        leading = next(cards(scores, {}))
        assert f"{scores[leading.name]['value']:.0f}% of its images are right" in (run / "report.html").read_text(
            "utf-8"
        )
        right.append(scores[leading.name]["value"])
    assert right[0] < 2 and right[1] > right[0] + 8
