from pathlib import Path

import pytest

from mirrorlab.corpus.scenes.generate import scenes


@pytest.fixture(scope="session")
def run():
    """A tiny trained run. Read it only."""
    return Path(__file__).parents[2] / "stored" / "format-1"


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """A folder of 24 scenes, numbered as COCO's images are, with their captions beside them."""
    root = tmp_path_factory.mktemp("data")
    for number, example in enumerate(scenes(32, 24).splits["train"], 1):
        example.image.open().save(root / f"{number:012d}.png")
        (root / f"{number:012d}.txt").write_text("\n".join(example.captions), encoding="utf-8")
    return root
