"""Grids, the main score's answer, and the sizes that a pilot asks for."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import mirrorlab
from mirrorlab.eval.images.metrics.r_precision import r_precision
from mirrorlab.eval.metric import Direction
from mirrorlab.train.experiments.answers import prompts_needed, seeds_needed, sentence, sizes_needed, verdict_of
from mirrorlab.train.experiments.plan import make_plan
from mirrorlab.train.experiments.summary import compare

MICRO = Path(__file__).parents[2] / "micro.toml"
BASE = f"recipe = {json.dumps(str(MICRO))}\nsteps = 2\n"
WEIGHT = "t2i.generator.losses.redescription"


def written(folder, text):
    (path := folder / "question.toml").write_text(BASE + text, encoding="utf-8")
    return path


def planned(folder, text):
    return make_plan(written(folder, f"seeds = [0]\n{text}"), folder / "out")


def test_a_grid_crosses_its_values_with_the_variants(tmp_path):
    plan = planned(tmp_path, f'variants = {{ a = {{}}, b.settings.t2i.batch = 8 }}\ngrid."{WEIGHT}" = [0, 2.5]')
    found = {
        one.name: (one.settings.t2i.batch, one.settings.t2i.generator.losses["redescription"]) for one in plan.members
    }
    assert list(found) == [f"{name}, redescription = {weight}" for name in "ab" for weight in (0, 2.5)]
    assert found["b, redescription = 2.5"] == (8, 2.5)


def test_cells_that_would_train_one_model_are_trained_once(tmp_path):
    grid = f"[grid]\n{WEIGHT} = [0, 1]\nt2i.generator.lazy.redescription = [1, 4]"
    names = [f"losses.redescription = {weight}, lazy.redescription = {gap}" for weight in (0, 1) for gap in (1, 4)]
    assert [*planned(tmp_path, grid).definition.variants] == [names[0], *names[2:]]
    assert [one.name for one in planned(tmp_path, f'baseline = "{names[1]}"\n{grid}').members] == names[1:]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "`variants` or a `grid`"),
        ("grid.t2i.batch = 8", "must be a list"),
        ("grid.t2i.batch = []", "must be a list"),
        ("grid.t2i.batch = [8, 8]", "lists a value twice"),
        ("grid.t2i.bach = [8, 16]", "t2i.batch"),
        ("grid.seed = [1, 2]", "`seeds`"),
        ("grid.t2i.batch = [4, 8]\nvariants.a.settings.t2i.batch = 6", "both the grid and the variant 'a'"),
        ("[grid]\n" + "".join(f"key{n} = [1, 2, 3, 4]\n" for n in range(30)), "the limit is"),
        ('score = "precission"\nvariants.a = {}', "not known"),
        ("effect = 2\nvariants.a = {}", "must name the `score`"),
    ],
)
def test_a_mistake_is_named(text, cause, tmp_path):
    with pytest.raises(mirrorlab.InputError, match=cause):
        planned(tmp_path, text)


@pytest.mark.parametrize(
    ("interval", "direction", "verdict"),
    [
        ((1, 5), Direction.HIGHER, "helps"),
        ((1, 5), Direction.LOWER, "hurts"),
        ((-5, -1), Direction.LOWER, "helps"),
        ((-5, -1), Direction.NEITHER, "lowers"),
        ((-1, 1.5), Direction.HIGHER, "negligible"),
        ((-2.5, 1), Direction.HIGHER, "undecided"),
        ((0, 0), Direction.HIGHER, "undecided"),
        (None, Direction.HIGHER, "undecided"),
    ],
)
def test_the_verdict_follows_the_interval_and_the_scores_direction(interval, direction, verdict):
    assert verdict_of({"interval": interval} if interval else {}, direction, effect=2) == verdict


def test_a_negligible_effect_is_bounded_by_the_far_end_of_its_interval():
    said = sentence("cycle", "cider_d", {"value": -0.25, "interval": (-1.5, 1.0)}, "negligible")
    assert said.startswith("“cycle” has no effect larger than 1.50: it changes CIDEr-D by −0.250")


def test_the_seeds_that_a_pilot_asks_for_find_the_effect_four_times_in_five():
    rng = np.random.default_rng(0)

    def differences(seeds, prompts, effect=0.0):
        return effect + rng.normal(0, 1, (seeds, 1)) + rng.normal(0, 20, (seeds, prompts))

    few, many = sizes_needed(differences(300, 100), effect=1.5, most_prompts=800)
    assert (few["prompts"], many["prompts"], few["seeds"] > many["seeds"]) == (100, 800, True)
    for need in (few, many):
        trials = [differences(need["seeds"], need["prompts"], 1.5).mean(axis=1) for _ in range(300)]
        assert np.mean(stats.ttest_1samp(trials, 0, axis=1).pvalue < 0.05) == pytest.approx(0.8, abs=0.1)


def test_sizes_at_the_edges():
    assert (seeds_needed(0, 1), seeds_needed(1e6, 1)) == (2, None)
    assert sizes_needed(np.ones((1, 50)), 1, 100) == []
    assert sizes_needed(np.array([[1.0], [2.0], [3.0]]), 1, 100) == [
        {"seeds": 10}
    ]  # as in tables of the t-test's power
    assert prompts_needed(np.resize([-10.0, 10.0], (1, 10_000)), 2) == [{"seeds": 1, "prompts": 197}]


def test_r_precision_gives_each_prompts_value():
    images, texts = np.random.default_rng(0).normal(size=(2, 150, 4))
    score = r_precision(images, images + texts)
    assert (len(score.each), np.mean(score.each)) == (150, pytest.approx(score.value))
    assert "each" not in score.to_json()


def test_variants_that_share_a_model_are_paired_by_prompt():
    rng = np.random.default_rng(0)
    base = rng.normal(50, 30, (2, 200))
    own = base + rng.normal(1, 3, base.shape)

    def runs(values):
        entries = [{"value": row.mean(), "each": row.tolist(), "protocol": {}} for row in values]
        return {
            seed: {"scores": {"r": entry, "fid": {"value": seed, "protocol": {}}}} for seed, entry in enumerate(entries)
        }

    shared, apart = (compare(runs(own), runs(base), same) for same in (True, False))
    by_prompt, by_seed = (stats.ttest_rel(own.mean(axis), base.mean(axis)).confidence_interval() for axis in (0, 1))
    assert shared["r"]["difference"]["interval"] == pytest.approx([*by_prompt])
    assert apart["r"]["difference"]["interval"] == pytest.approx([*by_seed])
    assert [scores[name]["difference"]["over"] for scores in (shared, apart) for name in ("r", "fid")] == [
        "prompts", "seeds", "seeds", "seeds",
    ]  # fmt: skip


def test_the_report_answers_its_question_and_the_dry_run_foretells_the_work(cli, tmp_path):
    file = written(
        tmp_path,
        f"""seeds = [0, 1]
        seeds_vary = "gan"
        score = "redescription_own"
        effect = 5
        metrics = ["cider_d"]
        cycles = {{ measures = ["cheating"], samples = 8 }}
        variants.plain = {{}}
        variants."<i>best</i>".settings.sampling.best_of = 2
        variants.strong.settings.{WEIGHT} = 50""",
    )
    lines = cli("experiment", file, "--out", tmp_path / "out", "--dry-run").out.splitlines()
    assert lines[1:3] == [
        "  '<i>best</i>': sampling.best_of = 2; it shares the baseline's model",
        f"  'strong': {WEIGHT} = 50.0",
    ]
    assert [line.partition(":")[0] for line in lines[-3:]] == ["Time", "Memory", "Disk"]
    assert not (tmp_path / "out").exists()

    done = cli("experiment", file, "--out", tmp_path / "out", "--device", "cpu")
    plain, best, strong = json.loads((tmp_path / "out" / "report.json").read_bytes())["variants"]
    assert "answer" not in plain
    assert [one["scores"]["redescription_own"]["difference"]["over"] for one in (best, strong)] == ["prompts", "seeds"]
    assert strong["answer"]["sentence"] in done.err
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert strong["answer"]["sentence"] in page
    assert (page.count("To resolve a difference of 5.00 takes"), "<i>best" in page) == (2, False)
