import json
import shutil
from pathlib import Path

import pytest

import mirrorlab
from mirrorlab.corpus.scenes.generate import scenes

MICRO = Path(__file__).with_name("micro.toml")


@pytest.fixture(scope="session")
def micro():
    return MICRO


@pytest.fixture(scope="session")
def train():
    def call(out, data=None, **options):
        budget = {} if "minutes" in options else {"steps": 3}
        return mirrorlab.run(data, out, **{"recipe": MICRO, "device": "cpu", "quiet": True, **budget, **options})

    return call


@pytest.fixture(scope="session")
def trained(train, tmp_path_factory):
    """A finished run with a report. Read it only; `copied` may be changed."""
    return train(tmp_path_factory.mktemp("runs") / "micro", steps=20, settings={"report.write": True})


@pytest.fixture
def copied(trained, tmp_path):
    return Path(shutil.copytree(trained, tmp_path / "moved here"))


@pytest.fixture(scope="session")
def weights():
    return lambda run: {path.name: path.read_bytes() for path in (run / "components").glob("*.safetensors")}


@pytest.fixture(scope="session")
def index():
    return lambda run: json.loads((run / "run.json").read_text(encoding="utf-8"))


@pytest.fixture
def folder(tmp_path):
    """Make a data set of pictures with same-name text files."""

    def make(name="data", count=24, caption=lambda example: example.captions[0]):
        root = tmp_path / name
        root.mkdir()
        for example in scenes(32, count).splits["train"]:
            example.picture.open().save(root / f"{example.id}.png")
            (root / f"{example.id}.txt").write_text(caption(example), encoding="utf-8")
        return root

    return make
