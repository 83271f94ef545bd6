import json
import re

import numpy as np
import pytest
import torch

import mirrorlab
from mirrorlab.caption.decoding.objects import BLACKLIST, ObjectFilter
from mirrorlab.corpus.formats.object_files import Detection, read_detections, read_hierarchy, read_word_forms
from mirrorlab.inference.pipeline import open_pipeline
from mirrorlab.shared_encoders.text.glove import Glove

BOX, NEARLY, ELSEWHERE = (0, 0, 100, 100), (0, 0, 100, 90), (0, 0, 100, 80)


def written(path, content):
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return path


@pytest.fixture
def general(tmp_path):
    dog = {"LabelName": "/m/3"}
    tree = {
        "LabelName": "/m/0",
        "Subcategory": [{"LabelName": "/m/1", "Subcategory": [{"LabelName": "/m/2", "Subcategory": [dog]}]}],
    }
    with pytest.raises(mirrorlab.InputError, match="--class-names"):
        read_hierarchy(written(tmp_path / "tree.json", tree), {})
    return read_hierarchy(tmp_path / "tree.json", {"/m/1": "animal", "/m/2": "carnivore", "/m/3": "dog"})


@pytest.mark.parametrize(
    ("found", "kept"),
    [
        ([("animal", 0.9, BOX), ("dog", 0.6, NEARLY)], ["dog"]),
        ([("animal", 0.9, BOX), ("dog", 0.6, ELSEWHERE)], ["animal", "dog"]),
        ([("kite", 0.6, BOX), ("dog", 0.9, BOX)], ["dog", "kite"]),
        ([("animal", 0.9, BOX), ("dog", 0.4, BOX), ("person", 1.0, BOX), ("human eye", 1.0, BOX)], ["animal"]),
        ([("dog", 0.9, BOX), ("dog", 0.8, BOX), ("cup", 0.6, BOX), ("kite", 0.7, BOX)], ["dog", "kite"]),
    ],
)
def test_detections_are_filtered_by_blacklist_hierarchy_and_confidence(found, kept, general):
    assert ObjectFilter(0.5, general).names([Detection(*one) for one in found]) == kept


def test_two_of_three_objects_are_needed_each_in_any_of_its_forms(tmp_path):
    forms = read_word_forms(written(tmp_path / "forms.tsv", "\ufeffox\tox,oxen\r\n\r\n"))
    wanted = ObjectFilter(forms=forms).constraints(
        [Detection(name, 1, BOX) for name in ("ox", "red fox", "bat (animal)")]
    )
    assert wanted.phrases == (({"ox", "oxen"},), ({"red"}, {"fox", "foxes"}), ({"bat", "bats"},))
    assert (wanted.needed, len(BLACKLIST)) == (2, 39)


def test_the_real_hierarchy_and_word_forms_open(real_data):
    folder = real_data / "formats" / "nocaps"
    names = {
        key: key[3:] for key in re.findall(r"/m/\w+", (folder / "bbox_labels_600_hierarchy.json").read_text("utf-8"))
    }
    assert "0jbk" in read_hierarchy(folder / "bbox_labels_600_hierarchy.json", names)["0bt9lr"]  # a dog is an animal
    assert "women" in read_word_forms(folder / "constraint_wordforms_exp.tsv")["woman"]


def detections(path, notes):
    images = [{"id": number, "file_name": f"{number:012d}.png"} for number in range(1, 25)]
    categories = [{"id": 1, "name": "Zebra"}, {"id": 5, "name": "Person"}]
    notes = [{"image_id": picture, "category_id": kind, "bbox": box, "score": 0.8} for picture, kind, box in notes]
    return written(path, {"images": images, "categories": categories, "annotations": notes})


def test_boxes_are_read_by_size_as_in_coco_or_by_corners_as_in_nocaps(tmp_path):
    notes = [(1, 1, [10, 10, 30, 20])] * 30
    assert read_detections(detections(tmp_path / "a.json", notes))["1"][0].box == (10, 10, 30, 20)
    notes.append((2, 1, [50, 50, 5, 5]))
    assert read_detections(detections(tmp_path / "a.json", notes))["1"][0].box == (10, 10, 40, 30)


def test_captions_name_the_detected_objects_and_the_included_phrases(trained, data, cli, tmp_path):
    def captions(*options):
        return [row["caption"] for row in json.loads(cli("caption", data, "--model", trained, "--json", *options).out)]

    file, free = detections(tmp_path / "found.json", [(1, 1, BOX), (2, 5, BOX)]), captions()
    named = captions("--objects", file)
    assert ("zebra" in named[0], named[1:]) == (True, free[1:])
    assert captions("--objects", file, "--min-score", 0.9) == free
    for caption in captions("--include", "Red Panda", "--include", "cross", "--include", "two"):
        assert all(f" {phrase} " in f" {caption} " for phrase in ("red panda", "cross", "two"))


def test_glove_files_open_as_their_makers_write_them(tmp_path):
    glove = Glove(written(tmp_path / "v.vec", "3 2\r\ndog 1 2 \r\n. . . 3 4\r\n. 5 6\r\nParis 7 8\r\ncut 1\r\n"))
    assert [glove.vector(word).tolist() for word in ("dog", ".", "paris")] == [[1, 2], [5, 6], [7, 8]]
    assert glove.vector("cat") is None
    with pytest.raises(mirrorlab.InputError, match="line 6"):
        glove.vector("cut")


def test_a_word_never_seen_is_said_where_its_neighbour_would_be(train, data, tmp_path):
    def write(seed):
        words = sorted({word for file in data.glob("*.txt") for word in re.findall(r"\w+", file.read_text("utf-8"))})
        vectors = dict(zip(words, np.random.default_rng(seed).normal(size=(len(words), 12)), strict=True))
        vectors["disc"] = vectors["circle"]
        return written(tmp_path / "glove.txt", "".join(f"{w} {' '.join(map(str, v))}\n" for w, v in vectors.items()))

    settings = {"caption.embedding": "vectors", "caption.vectors": str(write(0)), "caption.width": 24}
    settings |= {"caption.hidden": 24, "caption.optimiser.rate": 0.03, "caption.dropout": 0, "caption.captions": 3}
    run, files = (
        train(tmp_path / "run", "nic", data, steps=60, alone=True, settings=settings),
        sorted(data.glob("*.png")),
    )
    said = mirrorlab.load(run).caption(files, include="disc")
    assert all(re.search("(red|green|blue|yellow|purple|white) disc", caption) for caption in said), said
    captioner = open_pipeline(run, "cpu").components.trained("captioner")
    table = [captioner.table[captioner.vocabulary.words.index("circle")], captioner.with_novel_words(["disc"]).novel[0]]
    torch.testing.assert_close(*table)  # training has not moved it
    write(1)
    with pytest.raises(mirrorlab.InputError, match="not those that"):
        mirrorlab.load(run).caption(files[0], include="disc")
    (tmp_path / "glove.txt").unlink()
    assert mirrorlab.load(run).caption(files[0])


def test_scores_by_domain(cli, tmp_path):
    texts = ["a dog runs on grass", "a cat sleeps on a bed", "two birds fly high up", "a red panda eats leaves"]
    domains = ["in-domain", "in-domain", "near-domain", "out-domain"]
    images = [{"id": number, "file_name": f"{number}a.jpg", "domain": domain} for number, domain in enumerate(domains)]
    notes = [{"image_id": number, "caption": text} for number, text in enumerate(texts)]
    references = written(tmp_path / "nocaps.json", {"images": images, "annotations": notes})
    results = written(tmp_path / "results.json", [*notes[:3], {"image_id": 3, "caption": "nothing fits"}])
    command = "score", "captions", results, references, "--domains", references, "--metrics", "cider_d"
    values = {name: score["value"] for name, score in json.loads(cli(*command, "--json").out)["scores"].items()}
    assert values == pytest.approx(
        {"cider_d": 7.5, "cider_d/in-domain": 10, "cider_d/near-domain": 10, "cider_d/out-domain": 0}
    )
    assert cli(*command).out.splitlines()[-1].split() == ["entire", "750.0"]
