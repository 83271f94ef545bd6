import importlib
import warnings

import numpy as np
import pytest
from PIL import Image

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.io import images
from mirrorlab.corpus.io.images import as_seen, open_image
from mirrorlab.corpus.io.sources import ImageFile, refuse_almost_black


@pytest.mark.parametrize("orientation", [2, 3, 6, 8])
@pytest.mark.parametrize("name", ["a.tiff", "a.png"])
def test_an_image_that_is_not_yet_loaded_is_turned_once(tmp_path, name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    pixels = np.arange(18, dtype=np.uint8).reshape(2, 3, 3)
    Image.fromarray(pixels).save(tmp_path / name, exif=exif)
    upright = {2: pixels[:, ::-1], 3: np.rot90(pixels, 2), 6: np.rot90(pixels, -1), 8: np.rot90(pixels)}[orientation]
    with Image.open(tmp_path / name) as image:
        assert np.array_equal(as_seen(image), upright)
    assert np.array_equal(open_image(tmp_path / name), upright)


def test_an_image_below_the_limit_gets_no_warning(tmp_path, monkeypatch):
    Image.new("RGB", (12, 12)).save(tmp_path / "a.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with warnings.catch_warnings(record=True) as caught:
        importlib.reload(images)  # pytest undoes the filters that were set on import
        assert open_image(tmp_path / "a.png").size == (12, 12)
    assert not caught


def ramps(folder, tops):
    for number, top in enumerate(tops):
        Image.fromarray(np.linspace(number, top, 64).astype(np.uint16).reshape(8, 8)).save(folder / f"{number}.png")
        (folder / f"{number}.txt").write_text(f"ramp number {number}", encoding="utf-8")
    return [ImageFile(folder / f"{number}.png") for number in range(len(tops))]


@pytest.mark.parametrize(("tops", "factor"), [([4095], 16), ([1023, 900], 64), ([16383, 4000, 65535], 4)])
def test_few_bits_in_sixteen_are_refused_until_they_are_scaled(tmp_path, tops, factor):
    with pytest.raises(InputError, match=rf"multiply their values by {factor}\."):
        refuse_almost_black(ramps(tmp_path, tops))
    refuse_almost_black(ramps(tmp_path, [min(top * factor, 65535) for top in tops]))


def test_one_dark_image_among_others_passes(tmp_path):
    sources = ramps(tmp_path, [4095, 65535, 60000])
    refuse_almost_black(sources)
    assert np.max(sources[0].open()) == 16


@pytest.mark.parametrize("command", [["run", "--steps", 1], ["run", "--dry-run"], ["caption"], ["score", "images"]])
def test_commands_refuse_twelve_bits(tmp_path, cli, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scans").mkdir()
    ramps(tmp_path / "scans", [4095 - 300 * number for number in range(7)])
    options = {"run": ["--preset", "tiny"], "score": ["scans", "--metrics", "swd"]}.get(command[0], [])
    done = cli(*command, "scans", *options)
    assert done.code == 2 and "almost black" in done.err.partition("Error:")[2]
