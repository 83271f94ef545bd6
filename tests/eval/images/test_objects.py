import json

import pytest
import torch
from PIL import Image

from mirrorlab.common.errors import InputError
from mirrorlab.eval import images as pictures
from mirrorlab.eval.images.inputs.boxes import read_boxes
from mirrorlab.eval.images.metrics.soa import object_of_folder, objects_named


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("Two MEN eat hot-dogs.", {"person", "hot dog"}),
        ("a teddy bear and puppies on benches", {"teddy bear", "dog", "bench"}),
        ("an orange cat at a train station", {"cat"}),
        ("a cathedral", set()),
    ],
)
def test_captions_name_objects(caption, expected):
    assert objects_named(caption) == expected


def test_the_authors_folders_name_objects():
    found = [object_of_folder(name) for name in ("label_05_bus/1.png", "x/label_79/1.png", "label_05.png")]
    assert found == [{"bus"}, {"toothbrush"}, set()]


def test_soa_averages_over_classes_and_over_images(draw, tmp_path):
    protocol = {"network": str(tmp_path)}
    dogs = pictures.Detector("dogs", protocol, frozenset({"dog", "cat"}), lambda _: {"dog"}, torch.device("cpu"))
    by_class, by_image = pictures.object_accuracy(dogs, draw(4), ["a dog", "dogs", "a dog and a cat", "the sky"])
    assert (by_class.value, by_image.value, by_image.protocol["generated"]) == (50, 75, 3)


def test_soa_runs_through_ultralytics(cli, draw, save, dog_detector):
    generated = save("g", draw(3))
    (generated / "captions.txt").write_text("a dog\na puppy\na cat\n", encoding="utf-8")
    outcome = cli("score", "images", generated, "--metrics", "soa", "--weights", dog_detector, "--json")
    values = {name: entry["value"] for name, entry in json.loads(outcome.out)["scores"].items()}
    assert values == pytest.approx({"soa_c": 50, "soa_i": 200 / 3})


def test_scene_fid_sees_only_the_boxes(score, draw, save, tmp_path):
    layouts = {
        "images": [{"id": n, "file_name": f"{n:012}.jpg", "width": 128, "height": 128} for n in range(6)],
        "annotations": [{"image_id": n, "bbox": [8, 8, 40, 40]} for n in range(6)],
    }
    (tmp_path / "instances.json").write_text(json.dumps(layouts), encoding="utf-8")
    real, values = save("r", draw(6)), []
    for name, corner in (("outside", (32, 32)), ("inside", (0, 0))):
        spoilt = draw(6)
        for picture in spoilt:
            picture.paste(Image.new("RGB", (32, 32)), corner)
        outcome = score(save(name, spoilt), real, "--metrics", "scene_fid", "--boxes", tmp_path / "instances.json")
        values.append(outcome.scores["scene_fd_test_resnet"]["value"])
    assert values[0] == 0 < values[1]


def test_boxes_pair_by_ids_saved_as_floats_and_must_be_finite(tmp_path):
    def read(box):
        images = [{"id": 9.0, "width": 100, "height": 50}]
        text = json.dumps({"images": images, "annotations": [{"image_id": 9, "bbox": box}]})
        (tmp_path / "boxes.json").write_text(text, encoding="utf-8")
        return read_boxes(tmp_path / "boxes.json").by_id

    assert read([0, 0, 50, 50]) == {"9": [(0, 0, 0.5, 1)]}
    with pytest.raises(InputError, match="image 9 has the box"):
        read([float("nan"), 0, 50, 50])
