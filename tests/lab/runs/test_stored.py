"""A run stored in each format opens, gives what it gave then, and trains on. Never write these runs anew."""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image

import mirrorlab

STORED = Path(__file__).parents[1] / "stored"


def test_format_1(index, tmp_path):
    run = shutil.copytree(STORED / "format-1", tmp_path / "run")
    (trip,) = mirrorlab.load(run, device="cpu").cycle("a red circle")
    with Image.open(STORED / "format-1.png") as expected:
        np.testing.assert_allclose(np.array(trip.picture, dtype=int), np.array(expected, dtype=int), atol=1)
    assert trip.caption == "picture with a white square"
    mirrorlab.run(out=run, steps=42, device="cpu", quiet=True)
    assert index(run)["resumed_at"] == [{"stage": "t2i", "step": 40}]
    assert [stage["step"] for stage in index(run)["stages"]] == [40, 200, 42]
