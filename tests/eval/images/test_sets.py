"""Sets of images in one file, statistics of other programs, and options that are meant for one input."""

import shutil

import numpy as np
import pytest

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.options import ReadOptions
from mirrorlab.eval.images import FidStatistics, load_protocol
from mirrorlab.eval.images.inputs.boxes import Layouts
from mirrorlab.eval.images.inputs.pairing import CaptionFileOptions
from mirrorlab.eval.images.inputs.read import locate, open_inputs
from mirrorlab.eval.images.pixels import as_rgb


@pytest.fixture
def located(tmp_path):
    def call(generated, real=None, captions=None, fit_on=None, protocol=None, **reading):
        named = load_protocol(protocol) if protocol else None
        return locate(generated, real, captions, fit_on, named, CaptionFileOptions(**reading), tmp_path)

    return call


@pytest.mark.parametrize("kind", ["zip", "gztar", "npz", "compressed", "npy", "channels first"])
@pytest.mark.parametrize("protocol", [None, "mirrorlab"])
def test_images_in_one_file(located, draw, save, tmp_path, kind, protocol):
    pixels = np.stack(images := draw(3, size=8))
    file = tmp_path / ("set.npy" if kind == "npy" else "set.npz")
    if kind in ("zip", "gztar"):
        file = shutil.make_archive(tmp_path / "set", kind, save("packed/00000", images).parent)
    elif kind == "npy":
        np.save(file, pixels)
    elif kind == "channels first":
        np.savez(file, samples=pixels.transpose(0, 3, 1, 2) / 255)
    else:
        (np.savez if kind == "npz" else np.savez_compressed)(file, pixels, np.arange(3))
    for side in (located(file).generated, located(images, file, protocol=protocol).real):
        np.testing.assert_array_equal([np.array(as_rgb(image)) for image in side.images], pixels)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"images": np.array([{}], dtype=object)}, "Python objects"),
        ({"features": np.zeros((5, 7))}, r"holds features \[5, 7\]"),
        ({"train": np.zeros((2, 8, 8, 3)), "test": np.zeros((2, 8, 8, 3))}, "several arrays of images: test, train"),
    ],
)
def test_arrays_that_are_not_one_set_of_images(located, tmp_path, arrays, cause):
    np.savez(tmp_path / "set.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        located(tmp_path / "set.npz")


@pytest.mark.parametrize(
    ("folders", "taken"),
    [(["train", "val", "test"], [2]), (["train/car", "val/train"], [1]), (["car", "ship", "train"], [0, 1, 2])],
)
def test_the_held_out_folder_is_the_reference(located, draw, save, folders, taken):
    names = [f"{folder}/{number}.png" for number, folder in enumerate(folders)]
    real = save("real", draw(len(names), size=8), names)
    assert list(located(draw(2, size=8), real).real.names) == [names[number] for number in taken]


def test_images_of_two_generate_commands_are_refused(located, draw, save):
    folder = save("generated", draw(2, size=8), ["00000.png", "00000-1.png"])
    (folder / "captions.txt").write_text("a white flower\na yellow flower\n", encoding="utf-8")
    with pytest.raises(InputError, match="Remove the earlier images"):
        located(folder)


def test_a_list_with_fewer_lines_than_images_is_paired_with_none(located, draw, save, caplog):
    folder = save("generated", draw(3, size=8))
    (folder / "captions.txt").write_text("a white flower\na yellow flower\n", encoding="utf-8")
    assert located(folder).captions is None
    assert "00002.png belongs to line 3" in caplog.text


@pytest.mark.parametrize(
    ("name", "networks", "named", "cause"),
    [
        ("bird_val.npz", ["inception"], False, "--protocol dmgan-cub"),
        ("COCO_val256_FIDK0.npz", ["inception"], True, "--protocol dfgan-coco"),
        ("theirs.npz", ["inception"], False, "--network inception"),
        ("theirs.npz", ["inception", "inception-clean"], True, "one network"),
    ],
)
def test_statistics_of_other_programs_meet_only_their_network(tmp_path, name, networks, named, cause):
    np.savez(tmp_path / name, mu=np.zeros(2), sigma=np.eye(2))
    statistics = FidStatistics.load(tmp_path / name)
    with pytest.raises(InputError, match=cause):
        statistics.check_origin(networks, named)
    statistics.check_origin(["inception-torchvision"], named=True)


def test_a_column_of_the_captions_is_not_asked_of_the_training_pairs(located, draw, save, tmp_path):
    generated = save("generated", draw(2, size=8), ["70.png", "101.png"])
    fit_on = save("fit", draw(2, seed=1, size=8))
    (fit_on / "metadata.csv").write_text("file_name,text\n00000.png,a cat\n00001.png,a dog\n", encoding="utf-8")
    table = tmp_path / "captions.tsv"
    table.write_text("id\tcaption\tfile_name\n70\ta bus\t2200.jpg\n101\ta car\t2201.jpg\n", encoding="utf-8")
    with pytest.raises(InputError, match=r"--set data\.picture_column=id"):
        open_inputs(located(generated, None, table, fit_on), Layouts(), True)
    by_id = ReadOptions(picture_column="id")
    for reading in ({"options": by_id}, {"own": {"captions": by_id}}):
        inputs = located(generated, None, table, fit_on, **reading)
        assert [example.captions for example in inputs.training] == [("a cat",), ("a dog",)]
        assert open_inputs(inputs, Layouts(), True).captions == ["a car", "a bus"]
    with pytest.raises(InputError, match=r"(?s)no column 'idd'.*captions\.KEY"):
        located(generated, None, table, fit_on, options=ReadOptions(picture_column="idd"))
