from pathlib import Path

import pytest
from PIL import Image

STORED = Path(__file__).parents[1] / "stored" / "format-1"


@pytest.fixture(scope="session")
def run():
    """A tiny trained run. Read it only."""
    return STORED


@pytest.fixture
def here(tmp_path, monkeypatch):
    """The current folder, with a red and a blue image in `pictures`."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pictures").mkdir()
    for name, colour in (("a", "red"), ("b", "blue")):
        Image.new("RGB", (24, 24), colour).save(tmp_path / "pictures" / f"{name}.png")
    return tmp_path


@pytest.fixture(scope="session")
def contents():
    """Everything under a folder, hidden files and empty folders too."""
    return lambda folder: {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
