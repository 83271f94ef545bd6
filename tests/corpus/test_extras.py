"""The files that extra inputs come from."""

import json
import re

import pytest
from PIL import Image

import mirrorlab
from mirrorlab.corpus.formats import annotated
from mirrorlab.corpus.loading.attach import attach_extras
from mirrorlab.corpus.loading.read import read_corpus
from mirrorlab.corpus.options import ReadOptions


def attached(place, need):
    corpus = attach_extras(read_corpus(place, ReadOptions()), place, need)
    return [example for examples in corpus.splits.values() for example in examples]


@pytest.fixture
def folder(tmp_path):
    """Two captioned images of 40 × 20, and the given JSON files."""

    def make(**files):
        for number in (1, 2):
            Image.new("RGB", (40, 20), (number, 0, 0)).save(tmp_path / f"{number:012d}.png")
            (tmp_path / f"{number:012d}.txt").write_text("a cat", encoding="utf-8")
        for name, contents in files.items():
            (tmp_path / f"{name}.json").write_text(json.dumps(contents), encoding="utf-8-sig")
        return tmp_path

    return make


def test_coco_boxes_are_scaled_to_the_file_and_cut_to_its_central_square(folder, caplog):
    cat = {"image_id": "1", "category_id": 7, "bbox": [40, 10, 30, 20], "segmentation": [[40, 10, 60, 10, 60, 30]]}
    instances = {
        "images": [{"id": n, "file_name": f"{n:012d}.jpg", "width": 80, "height": 40} for n in (1, 2)],
        "categories": [{"id": 7, "name": "cat"}],
        "annotations": [cat, cat | {"image_id": 2, "iscrowd": 1}],
    }
    (example,) = attached(folder(instances_train=instances), "masks")
    (region,) = example.extras.objects
    assert (region.box, region.outline) == ((0.5, 0.25, 1, 0.75), (((0.5, 0.25), (1, 0.25), (1, 0.75)),))
    assert "1 images lack labelled masks" in caplog.text


def test_own_extras_are_shares_of_the_whole_image(folder):
    (example,) = attached(folder(extras={"2": {"objects": [{"label": "cat", "box": [0.25, 0, 0.5, 1]}]}}), "layout")
    assert example.extras.objects[0].box == (0, 0, 0.5, 1)


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({}, "It looks for extras.json and for COCO's instances"),
        ({"instances": {"images": []}}, "does not hold COCO's instances: it lacks 'categories'"),
        ({"extras": []}, "must map each image's name"),
        ({"extras": {"1": {"objects": [{"label": "cat", "box": [0, 0, 20, 20]}]}}}, "not pixels"),
    ],
)
def test_missing_or_wrong_extras_are_named(files, said, folder):
    with pytest.raises(mirrorlab.InputError, match=said):
        attached(folder(**files), "layout")


def test_a_style_column_gives_each_caption_its_style(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    rows = "Image;Caption;Style\r\na.png;a cat in love;Romantic \r\na.png;a cat;\r\n"
    (tmp_path / "captions.csv").write_text(rows, encoding="utf-8-sig")
    (example,) = attached(tmp_path, "style")
    assert dict(zip(example.captions, example.extras.styles, strict=True)) == {
        "a cat in love": "romantic",
        "a cat": "factual",
    }


def test_the_real_coco_and_cub_samples(real_data):
    assert sum(len(one.extras.objects) for one in attached(real_data / "coco", "masks")) > 1000
    birds = attached(real_data / "cub", "place")
    assert len(birds) == 60
    for bird in birds:
        left, top, right, bottom = bird.extras.objects[0].box
        inside = [
            left - 0.05 < x < right + 0.05 and top - 0.05 < y < bottom + 0.05 for _, x, y in bird.extras.keypoints
        ]
        assert sum(inside) >= 0.8 * len(inside) > 0


@pytest.mark.parametrize(
    ("file", "field", "pictures"),
    [
        ("visual_genome/objects.json", "objects", 5),
        ("visual_genome/relationships.json", "relations", 5),
        ("visual_genome/region_descriptions.json", "regions", 5),
        ("visual_genome/question_answers.json", "dialog", 5),
        ("visdial/visdial_1.0_val_crowdsourced.json", "dialog", 97),
        ("vqa/questions.json", "dialog", 1),
    ],
)
def test_the_real_samples_without_images(file, field, pictures, real_data):
    path = real_data / "formats" / file
    (kind,) = (kind for kind in annotated.FORMATS if re.fullmatch(kind.files, path.name))
    notes = kind.read(path)
    assert sum(bool(getattr(noted.extras, field)) for noted in notes.values()) == pictures


def test_the_real_spot_the_diff_sample_finds_its_later_images(real_data, tmp_path):
    listed = json.loads((real_data / "formats" / "spot_the_diff" / "test.json").read_text(encoding="utf-8"))
    (tmp_path / "test.json").write_text(json.dumps(listed), encoding="utf-8")
    for number, name in enumerate(("256", "256_2", "256_diff", "294")):
        Image.new("RGB", (8, 8), (number, 0, 0)).save(tmp_path / f"{name}.png")
    (example,) = attached(tmp_path, "change")
    assert (example.captions[0], example.extras.after.path.name) == (listed[0]["sentences"][0], "256_2.png")
