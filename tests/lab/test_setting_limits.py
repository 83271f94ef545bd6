"""Every number among the settings has a limit."""

import json
import shutil
from pathlib import Path

import pytest

import mirrorlab
from mirrorlab.runs.folder import Run
from mirrorlab.runs.recipes import merged, nested
from mirrorlab.runs.settings import RunSettings, check_limits, parse_settings
from mirrorlab.train.request import Request

FORMAT_1 = Path(__file__).with_name("stored") / "format-1"
HUGE = {"integer": 10**20, "number": 1e39}


def too_large(schema, definitions, name=""):
    """For each numeric setting, its name and a value past any use."""
    schema = definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    for choice in (*schema.get("anyOf", ()), *schema.get("allOf", ())):
        yield from too_large(choice, definitions, name)
    for key, field in schema.get("properties", {}).items():
        yield from too_large(field, definitions, f"{name}.{key}".lstrip("."))
    if isinstance(entry := schema.get("additionalProperties"), dict):
        yield from too_large(entry, definitions, f"{name}.term")
    if schema.get("type") == "array":
        for _, value in too_large(schema.get("items") or schema["prefixItems"][0], definitions):
            yield name, [value] * schema.get("minItems", 1)
    if schema.get("type") in HUGE:
        yield name, HUGE[schema["type"]]
        yield name, -HUGE[schema["type"]]


def test_every_numeric_setting_is_bounded():
    schema = RunSettings.model_json_schema()
    cases = list(too_large(schema, schema["$defs"]))
    assert {"seed", "steps", "t2i.generator.widths", "t2i.generator.lazy.term", "encoders.gammas"} <= {*dict(cases)}
    for name, value in cases:
        with pytest.raises(mirrorlab.InputError, match=f"The setting {name}.* cannot be"):
            check_limits(parse_settings(nested({name: value})))


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--set", "text.width=1000000"], "text.width cannot be 1000000: its limit is 65,536."),
        (["--set", "scenes=1000000000"], "its limit is 1,000,000."),
        (["--set", "caption.beam=1000000000"], "its limit is 1,024."),
        (["--steps", 10**12], "its limit is 1,000,000,000."),
        (["--minutes", 1e9], "minutes cannot be"),
        (["--seed", 10**30], "seed cannot be"),
    ],
)
def test_past_a_limit_there_is_one_line(options, said, cli, micro, tmp_path):
    done = cli("run", "--recipe", micro, "--out", tmp_path / "run", *options)
    assert (done.code, done.err.count("\n"), said in done.err) == (2, 1, True)


def test_a_stored_run_keeps_a_number_that_stood_for_no_end(index, tmp_path):
    run = shutil.copytree(FORMAT_1, tmp_path / "run")
    endless = merged(index(run), nested({"settings.steps": 10**12, "settings.caption.validation_pictures": 10**12}))
    (run / "run.json").write_text(json.dumps(endless), encoding="utf-8")
    settings = Request(None, None, None, None, 10**12, None, {}, None, None).resolve(Run.open(run))[2]
    assert (settings.steps, settings.caption.validation_pictures) == (10**12, 10**12)
