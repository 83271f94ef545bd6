"""Which of the preset, the recipe, a stored run and the command line decides a setting."""

import shutil
from pathlib import Path

import pytest

import mirrorlab
from mirrorlab.runs.folder import Run
from mirrorlab.runs.recipes import FOLDER, PRESETS, built_in, load_recipe
from mirrorlab.runs.settings import RunSettings, flattened, parse_settings
from mirrorlab.train.budgets import SECTIONS
from mirrorlab.train.conflicts import refuse_conflicts
from mirrorlab.train.request import Request
from mirrorlab.train.stages.graph import stage_graph

FORMAT_1 = Path(__file__).parents[1] / "stored" / "format-1"
SHIPPED = FOLDER.parent / "shipped"
NOTHING = dict.fromkeys(("data", "recipe", "preset", "minutes", "steps", "seed", "start_from", "encoders"))


def request_of(recipe=None, **options):
    return Request(**NOTHING | {"settings": {}, "recipe": recipe and str(recipe)} | options)


def resolved(recipe=None, earlier=None, **options):
    return request_of(recipe, **options).resolve(earlier)[2]


def as_stored(recipe=None, **options):
    """A run as this release would store it, with every stage begun."""
    run, request = Run.open(FORMAT_1), request_of(recipe, **options)
    run.index.recipe, run.index.preset, run.index.settings = request.resolve(None)
    run.index.origin = request.origin(None)
    return run


def steps_of(settings):
    return {name: stage.settings.steps or settings.steps for name, stage in stage_graph(settings).items()}


@pytest.fixture
def recipe(tmp_path):
    def write(text, name="micro.toml"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


def test_a_stored_run_continues_with_its_recipe_file_although_defaults_have_changed(micro, index, tmp_path):
    assert (resolved(micro).caption.framing, resolved(micro).t2i.discriminator.whole) == ("whole", True)
    run = shutil.copytree(FORMAT_1, tmp_path / "run")
    for steps in (41, 42):  # first without a record of what the file named, then with one
        mirrorlab.run(out=run, recipe=micro, steps=steps, device="cpu", quiet=True)
        assert [stage["step"] for stage in index(run)["stages"]] == [40, 200, steps]
    settings = Run.open(run).settings
    assert (settings.caption.framing, settings.t2i.discriminator.whole) == ("centre", False)


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "options", "said"),
    [
        ("shift = 0.1", "shift = 0.2", {}, "t2i.augment.shift is 0.1, not 0.2"),
        ("shift = 0.1", "shift = 0.1, flip = false", {}, "t2i.augment.flip is True, not False"),
        ("mirrorgan-fast", "attngan", {}, "other settings"),
        ("", "", {"t2i.generator.losses.kl": 0.5}, "t2i.generator.losses.kl is 1.0, not 0.5"),
    ],
)
def test_the_users_own_change_is_still_noticed(old, new, options, said, recorded, recipe, micro):
    run = as_stored(micro) if recorded else Run.open(FORMAT_1)
    refuse_conflicts(run, resolved(micro, run))
    edited = recipe(micro.read_text(encoding="utf-8").replace(old, new))
    with pytest.raises(mirrorlab.InputError, match=said):
        refuse_conflicts(run, resolved(edited, run, settings=options))


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        ("t2i.augment.shift = 0.2", "", "shift is 0.2, not 0.0"),
        ("caption.hidden = 8", "", "caption.hidden is 8, not 128"),
        ("text.max_words = 9", "", "text.max_words is 9, not 16"),
        ("seed = 1", "seed = 2", "seed is 1, not 2"),
    ],
)
def test_a_line_taken_out_of_the_file_or_a_new_seed_is_noticed(before, after, said, recipe):
    run = as_stored(recipe(f'extends = "mirrorgan-fast"\n{before}'))
    with pytest.raises(mirrorlab.InputError, match=said):
        refuse_conflicts(run, resolved(recipe(f'extends = "mirrorgan-fast"\n{after}'), run))


def test_a_seed_from_the_command_line_outlasts_the_files(recipe):
    file = recipe('extends = "attngan"\nseed = 1')
    assert resolved(file, as_stored(file, seed=5)).seed == 5


def test_the_command_line_outranks_what_a_run_inherits():
    assert steps_of(Run.open(SHIPPED).settings)["encoders"] == 3072
    settings = resolved(start_from=SHIPPED, steps=30, seed=7)
    thirty = {"encoders": 30, "caption": 30, "discriminative": 30, "code": 30, "prior": 30, "t2i": 30}
    assert steps_of(settings) == thirty
    assert (settings.seed_for("generator"), settings.report.write, settings.minutes) == (7, True, None)
    settings = resolved(start_from=SHIPPED, minutes=30)  # as many as the parent's
    assert (set(steps_of(settings).values()), settings.minutes) == ({None}, 30)
    settings = resolved(start_from=SHIPPED, steps=30, settings={"t2i.steps": 9, "gan_seed": 2, "report.write": False})
    assert steps_of(settings) == thirty | {"t2i": 9}
    assert (settings.gan_seed, settings.report.write) == (2, False)


def test_epochs_outrank_inherited_steps():
    settings = resolved(start_from=FORMAT_1, settings={"t2i.epochs": 2})
    assert steps_of(settings) == {"encoders": 40, "caption": 200, "t2i": None}


def test_a_recipe_file_outranks_what_a_run_inherits(recipe):
    file = recipe('extends = "mirrorgan-fast"\nminutes = 3\nseed = 4\ndata.caption_column = "alt"', "mine.toml")
    settings = resolved(file, start_from=SHIPPED)
    assert (set(steps_of(settings).values()), settings.minutes) == ({None}, 3)
    assert (settings.seed, settings.data.caption_column) == (4, "alt")


def test_a_budget_outranks_the_steps_of_a_recipes_stage_also_when_repeated(recipe):
    file = recipe('extends = "stackgan"\nt2i.steps = 500\nt2i.sketch.steps = 400')
    assert steps_of(resolved(file))["sketch"] == 400
    assert set(steps_of(resolved(file, steps=3)).values()) == {3}
    assert set(steps_of(resolved(file, as_stored(file, steps=3), steps=3)).values()) == {3}


def test_only_a_new_budget_replaces_the_stored_steps_of_a_stage():
    assert steps_of(resolved(None, Run.open(FORMAT_1), steps=40))["caption"] == 200
    assert steps_of(resolved(None, Run.open(FORMAT_1), steps=300))["caption"] == 300


def test_every_stage_is_known_to_the_budget():
    assert {f"{one}.epochs" for one in SECTIONS} == {
        name for name in flattened(RunSettings().model_dump()) if name.endswith(".epochs")
    }


@pytest.mark.parametrize("in_file", [False, True])
@pytest.mark.parametrize(
    "key", ["encoders.losses.words", "caption.losses.coverage", "encoders.optimiser.rate", "caption.optimiser.rate"]
)
def test_one_key_changes_one_setting(key, in_file, recipe):
    file = recipe(f'extends = "attngan"\n{key} = 0.5')
    changed = resolved(file, preset="paper") if in_file else resolved("attngan", preset="paper", settings={key: 0.5})
    assert flattened(changed.model_dump()) == flattened(resolved("attngan", preset="paper").model_dump()) | {key: 0.5}


def test_a_copy_of_a_built_in_recipe_lists_all_its_losses(tmp_path):
    assert resolved(shutil.copy(FOLDER / "dfgan.toml", tmp_path)) == resolved("dfgan")


@pytest.mark.parametrize("preset", PRESETS)
def test_built_in_recipes_resolve_to_what_their_files_say(preset):
    for name in built_in():
        assert resolved(name, preset=preset) == parse_settings(load_recipe(name).values(preset))


@pytest.mark.parametrize(
    "line", ['"t2i.batch" = 8', '["presets.tiny"]\n"t2i.batch" = 8', '[t2i]\nbatch = 8\n"generator.noise" = 8']
)
def test_a_quoted_dotted_key_is_taken(line, recipe):
    assert resolved(recipe(f'extends = "mirrorgan-fast"\n{line}')).t2i.batch == 8


def test_a_misspelt_task_is_refused(recipe):
    with pytest.raises(mirrorlab.InputError, match="task cannot be 'captions'"):
        resolved(recipe('task = "captions"'))


ON_PHOTOGRAPHS = """extends = "attngan"
t2i.batch = 3
photographs.t2i.batch = 5
presets.studio.photographs.t2i.batch = 7"""


def test_a_table_for_photographs_holds_on_data_and_not_on_the_scenes(recipe):
    file = recipe(ON_PHOTOGRAPHS)
    assert [resolved(file, preset=preset).t2i.batch for preset in ("laptop", "studio")] == [3, 3]
    assert [resolved(file, preset=preset, data=Path()).t2i.batch for preset in ("laptop", "studio")] == [5, 7]
    assert resolved(recipe('extends = "micro.toml"\nt2i.batch = 9', "child.toml"), data=Path()).t2i.batch == 9
    with pytest.raises(mirrorlab.InputError, match="`photographs` must be a table"):
        resolved(recipe("photographs = true"))


def test_a_run_keeps_its_choice_of_the_tables_for_photographs(recipe):
    file = recipe(ON_PHOTOGRAPHS)
    assert resolved(file, as_stored(file, data=Path())).t2i.batch == 5  # continued without naming the data
    assert resolved(file, as_stored(file, data=Path()), preset="studio").t2i.batch == 7
    assert resolved(file, start_from=FORMAT_1, data=Path(), preset="studio").t2i.batch == 3
