"""The manual's links lead somewhere, and its commands, options and settings exist."""

import re
import shlex
from functools import cache
from pathlib import Path

import pytest
import typer.main

from mirrorlab.cli import app
from mirrorlab.corpus.options import ReadOptions
from mirrorlab.runs.plugins import LOSSES
from mirrorlab.runs.recipes import built_in, load_recipe
from mirrorlab.runs.settings import RunSettings, flattened

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("lab/shipped/**/*.md"), *ROOT.glob("docs/**/*.md")]
PAGES.sort()
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"(?:^|\$ |-m |bin/|Scripts\\|: )mirrorlab ([a-z-].*)")
MIRRORLAB = typer.main.get_command(app)
LAUNCHER_OPTIONS = {"--node-rank"}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def spans(page):
    return re.findall(r"`([^`\n]+)`", prose(page))


def code(page):
    """The inline spans, and the lines of the blocks."""
    blocks = [block for _, block in BLOCK.findall(page.read_text(encoding="utf-8"))]
    return spans(page) + "".join(blocks).replace("\\\n", " ").splitlines()


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def options_of(command):
    own = {option for parameter in command.params for option in (*parameter.opts, *parameter.secondary_opts)}
    return own.union(["--help"], *map(options_of, getattr(command, "commands", {}).values()))


def options_in(words):
    return {word.partition("=")[0] for word in words if word.startswith("--")}


def unknown_in(line):
    """The words of a command line, after `mirrorlab`, that are neither a command nor one of its options."""
    words = shlex.split(line, comments=True)
    command = MIRRORLAB
    while words and hasattr(command, "commands") and not words[0].startswith("--"):
        name = words.pop(0)
        if name not in command.commands:
            return {name}
        command = command.commands[name]
    return options_in(words) - options_of(command)


@cache
def setting_keys():
    """With their tables, and the names of the losses that the recipes use."""
    keys = set(flattened(RunSettings().model_dump()))
    for name in built_in():
        keys |= set(flattened(load_recipe(name).values("paper")))
    keys |= {f"{prefix}.{name}" for prefix in ("results", "training") for name in ReadOptions.model_fields}
    keys |= {"t2i.generator.lazy", "t2i.discriminator.lazy"}  # empty by default
    keys |= {f"encoders.losses.{name}" for name in LOSSES["encoders"]}
    return {key.rsplit(".", cut)[0] for key in keys for cut in range(key.count(".") + 1)}


@each_page
def test_links_and_images_resolve(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))
    assert [link for link in links if not resolves(page, link)] == []


def test_every_page_and_image_is_linked():
    links = {(page.parent / link).resolve() for page in PAGES for link in re.findall(r"\]\(([^)#]+)", prose(page))}
    files = [*ROOT.glob("docs/**/*.md"), *ROOT.glob("docs/images/*")]
    assert [file.name for file in files if file.resolve() not in links] == []


@each_page
def test_commands_and_their_options_exist(page):
    lines = [found[1] for text in code(page) if (found := COMMAND.search(text))]
    lines += [span for span in spans(page) if " --" in span and span.split()[0] in MIRRORLAB.commands]
    assert {line: unknown_in(line) for line in lines if unknown_in(line)} == {}


@each_page
def test_options_that_stand_alone_exist(page):
    words = [word for span in spans(page) if span.startswith("--") for word in span.split()]
    assert options_in(words) - options_of(MIRRORLAB) - LAUNCHER_OPTIONS == set()


@each_page
def test_settings_exist(page):
    assigned = {key for text in code(page) for key in re.findall(r"--set ([a-z0-9_.]+)=", text)}
    named = {span.partition("=")[0] for span in spans(page)}
    tables = "|".join(RunSettings.model_fields)
    dotted = {key for key in named if re.fullmatch(rf"({tables})(\.[a-z0-9_]+)+", key)}
    dotted = {key for key in dotted if not key.endswith((".json", ".html", ".py", ".toml"))}
    dotted = {key for key in dotted if not key.endswith(".options")}  # empty tables
    if page.name == "own-parts.md":
        dotted -= {"text.sentence", "text.words", "text.mask", "text.ids"}  # a plugin's tensors
    assert (assigned | dotted) - setting_keys() == set()


@each_page
def test_scripts_and_examples_exist(page):
    paths = {path for text in code(page) for path in re.findall(r"\b(?:benchmarks|examples)/[\w./-]+", text)}
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_a_wrong_command_option_or_anchor_is_noticed():
    assert unknown_in("score pictures a b") == {"pictures"}
    assert unknown_in('generate "a --b" --beam 3 --seed 1  # --c') == {"--beam"}
    assert not resolves(ROOT / "README.md", "docs/tutorial.md#no-such-heading")
