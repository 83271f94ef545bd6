import pytest

DEEP = {
    "lists": "a = " + "[" * 3000 + "]" * 3000,
    "some lists": "a = " + "[" * 300 + "]" * 300,
    "tables": "a = " + "{a = " * 3000 + "1" + "}" * 3000,
    "key": "a." * 20_000 + "a = 1",
    "shorter key": "a." * 900 + "a = 1",
    "quoted key": '"' + "a." * 3000 + 'a" = 1',
}


@pytest.mark.parametrize("kind", DEEP)
@pytest.mark.parametrize("where", ["recipe", "set", "experiment"])
def test_deep_toml_is_refused_in_one_line(cli, here, kind, where):
    top = "steps = 1\n[variants.one.settings]\n" if where == "experiment" else ""
    (here / "deep.toml").write_text(top + DEEP[kind], encoding="utf-8")
    arguments = {
        "recipe": ["run", "--recipe", "deep.toml"],
        "set": ["run", "--set", DEEP[kind]],
        "experiment": ["experiment", "deep.toml"],
    }
    done = cli(*arguments[where], "--dry-run")
    assert (done.code, done.err.count("\n")) == (2, 1) and "too deeply" in done.err
