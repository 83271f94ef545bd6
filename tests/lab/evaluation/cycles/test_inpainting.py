import numpy as np
import pytest
from PIL import Image

import mirrorlab


@pytest.fixture(scope="module")
def inpainter(train, tmp_path_factory):
    settings = {"scenes": 16, "report.write": False, "t2i.batch": 4}
    return train(tmp_path_factory.mktemp("runs") / "tdanet", recipe="tdanet", stage="t2i", steps=1, settings=settings)


@pytest.fixture
def photograph(tmp_path):
    Image.new("RGB", (96, 64), "teal").save(tmp_path / "photograph.png")
    return tmp_path / "photograph.png"


def mask_of(folder, size=(96, 64), box=(16, 0, 48, 32), mode="L"):
    mask = Image.new("L", size)
    mask.paste(255, box)
    mask.convert(mode).save(folder / "mask.png")
    return folder / "mask.png"


@pytest.mark.parametrize("mode", ["1", "L", "RGB", "P"])
def test_the_white_part_of_a_mask_is_filled_and_framed_as_its_image(mode, inpainter, photograph, cli, tmp_path):
    arguments = "--model", inpainter, "--mask", mask_of(tmp_path, mode=mode), "--out", tmp_path / "out.png"
    assert cli("edit", photograph, "a red circle", *arguments).code == 0
    changed = (np.asarray(Image.open(tmp_path / "out.png")) != (0, 128, 128)).any(axis=-1)
    assert changed[:16, :16].all() and changed.sum() == 16 * 16


def test_without_a_mask_it_says_what_it_fills(inpainter, photograph, caplog):
    changed = (np.asarray(mirrorlab.load(inpainter).edit(photograph, "a red circle")) != (0, 128, 128)).any(axis=-1)
    assert changed[8:24, 8:24].all() and changed.sum() == 16 * 16
    assert "middle of the image" in caplog.text


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ({"size": (64, 64)}, "of one size"),
        ({"box": (0, 0, 8, 64)}, "marks none"),
        ({"box": (0, 0, 96, 64)}, "marks all"),
    ],
)
def test_a_mask_that_cannot_be_meant_is_refused(mask, message, inpainter, photograph, tmp_path):
    with pytest.raises(mirrorlab.InputError, match=message):
        mirrorlab.load(inpainter).edit(photograph, "a red circle", mask=mask_of(tmp_path, **mask))


def test_another_model_refuses_a_mask(photograph, tmp_path):
    with pytest.raises(mirrorlab.InputError, match="takes no mask"):
        mirrorlab.load().edit(photograph, "a red flower", mask=mask_of(tmp_path))
