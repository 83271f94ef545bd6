"""`score_images`: the forms of its input, degenerate sets, and what each score states."""

import numpy as np
import pytest
import torch

from mirrorlab.common.errors import InputError
from mirrorlab.eval import images

FD = "fd_test_resnet"


def test_files_arrays_and_tensors_score_alike(small, draw, save):
    drawn, real = draw(20), draw(20, seed=1)
    batch = torch.from_numpy(np.stack(drawn)).permute(0, 3, 1, 2)
    forms = [drawn, np.stack(drawn), batch, batch / 255, iter(batch.split(7)), (picture for picture in drawn)]
    expected = {name: s.value for name, s in images.score_images(save("g", drawn), real, **small).items()}
    for form in forms:
        assert {name: s.value for name, s in images.score_images(form, real, **small).items()} == pytest.approx(
            expected
        )
    assert images.score_images(batch.flip(1), real, **small)[FD].value != pytest.approx(expected[FD])


@pytest.mark.parametrize("spoil", [lambda x: x / 127.5 - 1, lambda x: x.astype(np.float32), lambda x: x * np.nan])
def test_floats_in_the_wrong_range_are_refused(spoil, small, draw):
    with pytest.raises(InputError, match="uint8, or floats from 0 to 1"):
        images.score_images(spoil(np.stack(draw(10))), **small)


def test_every_report_states_count_reference_network_and_resize(score, draw, save):
    real = save("birds", draw(30, seed=1))
    few, many = (score(save(f"g{n}", draw(n)), real).scores[FD]["protocol"] for n in (12, 24))
    assert (few["generated"], few["real"], few["reference"], few["resize"]) == (12, 30, "birds", "bicubic")
    assert "small.pth" in few["network"]
    assert {key for key in few if few[key] != many[key]} == {"generated"}


def test_a_set_against_itself_scores_zero(score, draw, save):
    outcome = score(save("g", draw(50)), save("r", draw(50)))
    assert outcome.scores[FD]["value"] == 0
    assert "50 of 50 generated images are near-copies" in outcome.err


def test_copies_of_one_image_give_a_finite_value_and_a_warning(score, draw, save):
    outcome = score(save("g", draw(1) * 50), save("r", draw(50, seed=1)))
    assert 0 < outcome.scores[FD]["value"] < np.inf
    assert "all alike" in outcome.err
    assert "49 generated images are identical" in outcome.err


def test_a_single_image_is_refused(score, draw, save):
    outcome = score(save("g", draw(1)), save("r", draw(50, seed=1)))
    assert (outcome.code, outcome.out) == (2, "")
    assert "needs at least 2 generated images, and has 1" in outcome.err


def test_numbers_repeat_from_cold_and_warm_caches(score, draw, save):
    arguments = save("g", draw(20, seed=71)), save("r", draw(20, seed=72)), "--metrics", "fid,is,kid,swd"
    assert score(*arguments).scores == score(*arguments).scores


@pytest.mark.usefixtures("empty_hub")
def test_missing_weights_are_named(cli, draw, save):
    folders = save("g", draw(12)), save("r", draw(12, seed=1))
    alone, among_others = cli("score", "images", *folders), cli("score", "images", *folders, "--metrics", "fid,swd")
    assert (alone.code, alone.out, among_others.code) == (2, "", 0)
    assert all("weights-inception-2015-12-05-6726825d.pth" in outcome.err for outcome in (alone, among_others))
    assert all(line.startswith("swd") for line in among_others.out.splitlines())


def test_a_judge_that_trained_the_model_is_flagged_and_another_offered(score, draw, save):
    folders = save("g", draw(12)), save("r", draw(12, seed=1))
    flagged = score(*folders, "--trained-with", "timm/test_resnet")
    assert all(entry["protocol"]["judge_in_training"] for entry in flagged.scores.values())
    assert "--network dinov2" in flagged.err
    assert "judge_in_training" not in score(*folders, "--trained-with", "clip").scores[FD]["protocol"]


def test_a_report_does_not_rank_scores_of_different_counts(cli, score, draw, save, tmp_path):
    real = save("birds", draw(30, seed=1))
    for count in (12, 24):
        outcome = score(save(f"g{count}", draw(count)), real, "--metrics", "fid")
        (tmp_path / f"{count}.json").write_text(outcome.out, encoding="utf-8")
    outcome = cli("report", tmp_path / "12.json", tmp_path / "24.json", "--out", tmp_path / "report")
    assert outcome.code == 0
    assert "Not ranked: FD (test resnet)" in outcome.err + outcome.out
