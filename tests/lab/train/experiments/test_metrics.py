"""A metric that an experiment names, and cannot have, is refused before anything trains."""

import json

import pytest

import mirrorlab
from mirrorlab.train.experiments.run import dry_run_report


@pytest.fixture
def plan(micro, tmp_path):
    def write(metrics, more=""):
        text = f"recipe = {json.dumps(str(micro))}\nsteps = 1\nseeds = [0]\ncycles.measures = []\n"
        (tmp_path / "plan.toml").write_text(f"{text}metrics = {json.dumps(metrics)}\n[variants.a]\n{more}", "utf-8")
        return tmp_path / "plan.toml"

    return write


@pytest.mark.usefixtures("empty_hub")
@pytest.mark.parametrize(
    ("metric", "cause"),
    [
        ("r_precision_damsm", "The data needs .* more such captions"),
        ("is_small_judge", "needs at least 10 images, and has 2"),
        ("oracle", "only the built-in scenes"),
        ("dense_map", "captioners that describe regions"),
        ("cmmd", "siglip.* is not on this machine"),
    ],
)
def test_it_is_refused_with_its_cause(metric, cause, plan, folder, tmp_path):
    with pytest.raises(mirrorlab.InputError, match=cause):
        mirrorlab.experiment(plan(["cider_d", metric]), tmp_path / "out", data=folder(), devices="cpu", quiet=True)
    assert not (tmp_path / "out").exists()


def test_metrics_that_can_be_had_pass(plan, tmp_path):
    file = plan(["r_precision_damsm", "oracle", "perplexity", "cider_d"], "settings.scenes = 300")
    assert sum("seed 0" in line for line in dry_run_report(file, tmp_path / "out", None, None, None, False)) == 4
