"""Names find their images, and chance finds none."""

import io
import zipfile

import numpy as np
import pytest

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.formats.locate import Names, stem_of
from mirrorlab.corpus.formats.region_files import RegionFiles
from mirrorlab.corpus.loading.read import read_corpus


def table(names):
    return {"c.csv": "image,caption\n" + "".join(f"{name},image of row {row}\n" for row, name in enumerate(names))}


def numbered(numbers):
    return {f"images/{number}.png": number for number in numbers}


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("out\\Cats\\1.PNG", ["cats/1.jpg"]),
        ("1", ["cats/1.jpg", "dogs/1.jpg"]),
        ("cats/2.jpg", []),
        ("elsewhere/2.jpg", ["dogs/2.jpg"]),
        ("42.0", ["COCO_val2014_000000000042.jpg"]),
        ("a.png", ["a.png"]),
    ],
)
def test_the_names_that_fit_best(name, found):
    known = ["cats/1.jpg", "dogs/1.jpg", "dogs/2.jpg", "COCO_val2014_000000000042.jpg", "a.png", "a.jpg"]
    assert Names((one, one) for one in known).fitting(name) == found


def test_the_stems_that_stored_splits_depend_on():
    assert [stem_of(name) for name in ("A\\B.JPG", "007", "x.v2", "E\u0301ß.png")] == ["a/b", "007", "x.v2", "éss"]


@pytest.mark.parametrize(
    ("names", "numbers"),
    [
        ([f"http://example.org/{end}" for end in ("a.png", "x/large.png", "g/1.png", "b.png")], range(1, 5)),
        ([f"http://example.org/{end}" for end in ("a.png", "3.png", "g/1.png", "b.png")], range(4)),
        ([f"http://{host}.org/{end}.png" for host, end in zip("abcde", "x21yz", strict=True)], [1, 2]),
        (["90", "2", "71", "55", "34", "86"], range(1, 5)),
        (["1", "2", "3", "4", "5"], range(5)),
    ],
)
def test_chance_pairs_are_refused(data, pairs, names, numbers):
    folder = data(table(names) | numbered(numbers))
    with pytest.raises(InputError, match=r"by chance.*column `image`"):
        read_corpus(folder)
    assert pairs(data(table(numbers))) == {number: [f"image of row {row}"] for row, number in enumerate(numbers)}


@pytest.mark.parametrize(
    ("names", "images", "rows"),
    [
        (range(20), numbered([3, 7]), {3: 3, 7: 7}),
        ([3, 7], numbered(range(20)), {3: 0, 7: 1}),
        ([1, 2, 9], numbered([1, 2, 3]), {1: 0, 2: 1}),
        ([f"https://host.org/set/{number}.png" for number in range(9)], numbered([4]), {4: 4}),
        ([f"{number:012}.png" for number in range(5)], {f"{n:012}.png": n for n in range(4, 9)}, {4: 4}),
    ],
)
def test_a_part_of_a_data_set_is_read(data, pairs, names, images, rows):
    assert pairs(data(table(names) | images)) == {shade: [f"image of row {row}"] for shade, row in rows.items()}


def uploads(*names):
    return table(f"/data/upload/1/0a1b2c3{row}-{name}" for row, name in enumerate(names))


def test_a_missing_upload_is_one_problem(data):
    corpus = read_corpus(data(uploads("0.png", "1.png", "2.png") | {"0.png": 0, "1.png": 1}))
    assert [example.image.path.name for example in corpus.splits["train"]] == ["0.png", "1.png"]
    assert ["0a1b2c32-2.png" in problem for problem in corpus.problems] == [True]


def test_renamed_uploads_are_found_in_a_zip_file(data, pairs, png):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("my cat.png", png(1))
        archive.writestr("my cat (2).png", png(2))
    folder = data(uploads("my_cat.png", "my_cat_2.png") | {"images.zip": packed.getvalue()})
    assert pairs(folder) == {1: ["image of row 0"], 2: ["image of row 1"]}


def test_numbered_region_features_that_fit_ids_and_files(tmp_path):
    images = [(str(number - 1), f"photos/{number}.tif") for number in (1, 2, 3)]
    for number in (1, 2, 3):
        np.save(tmp_path / f"{number}.npy", np.full((1, 2), number))
    with pytest.raises(InputError, match=r"both the images' ids and their files.*2\.tif\.npz"):
        RegionFiles(tmp_path).check_unambiguous(images)
    for path in list(tmp_path.glob("*.npy")):
        path.rename(path.with_suffix(".tif.npy"))
    files = RegionFiles(tmp_path)
    files.check_unambiguous(images)
    assert [files.read(files.key(names)).features[0, 0] for names in images] == [1, 2, 3]
