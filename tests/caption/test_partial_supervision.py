import json
import shutil

import numpy as np
import pytest

import mirrorlab
from mirrorlab.corpus.scenes.generate import scenes
from mirrorlab.corpus.vocabulary import tokenize
from mirrorlab.runs.data import load_data
from mirrorlab.runs.folder import Run
from mirrorlab.runs.trained_on import seen_in_training

SIZES = {"caption.width": 16, "caption.hidden": 24, "caption.optimiser.rate": 0.02, "caption.optimiser.weight_decay": 0}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """No caption names a triangle, and the images of triangles have only that label. Also gives further ones."""
    root = tmp_path_factory.mktemp("partial")
    singles = [one for one in scenes(32, 400).splits["train"] if len(one.image.things) == 1]
    triangles = [one.image.open() for one in singles if one.image.things[0].shape == "triangle"]
    (root / "labelled" / "triangle").mkdir(parents=True)
    (root / "data").mkdir()
    for number, image in enumerate(triangles[8:]):
        image.save(root / "labelled" / "triangle" / f"{number}.png")
    others = [one for one in singles if one.image.things[0].shape != "triangle"]
    for one in others:
        one.image.open().save(root / "data" / f"{one.id}.png")
        (root / "data" / f"{one.id}.txt").write_text(f"a {one.image.things[0].name}", encoding="utf-8")
    words = sorted({word for one in singles for word in tokenize(f"a {one.image.things[0].name}")})
    shapes = {one.image.things[0].shape for one in singles}
    rng = np.random.default_rng(0)
    vectors = {word: rng.normal(size=16) + 2 * (word in shapes) for word in words}  # shapes lie near each other
    lines = [" ".join([word, *map(str, vector)]) for word, vector in vectors.items()]
    (root / "vectors.txt").write_text("\n".join(lines), encoding="utf-8")
    return root, triangles[:8], [one.image.open() for one in others[:8]]


def settings_of(root, **changes):
    named = {"caption.embedding": "vectors", "caption.vectors": str(root / "vectors.txt"), "text.max_words": 4}
    return SIZES | named | {"caption.labelled": str(root / "labelled"), "caption.batch": 16} | changes


def test_labels_alone_teach_a_word_that_is_then_said_unasked_and_of_the_right_images(train, folders, tmp_path):
    root, triangles, others = folders
    said = {}
    for after in (40, 1000):
        settings = settings_of(root, **{"caption.labelled_after": after, "caption.validation_pictures": 1})
        run = train(tmp_path / str(after), "sat", root / "data", steps=128, alone=True, settings=settings)
        said[after] = ["triangle" in caption for caption in mirrorlab.load(run).caption([*triangles, *others])]
    assert sum(said[40][:8]) >= 6 and not any(said[40][8:])
    assert not any(said[1000])
    rows = json.loads((tmp_path / "40" / "logs" / "caption.json").read_text(encoding="utf-8"))
    assert [row["captioner/labelled"] > 0 for row in rows[:6]] == [False] * 5 + [True]


def test_labelled_images_count_as_trained_on(train, folders, tmp_path):
    root = folders[0]
    run = Run.open(train(tmp_path / "run", "sat", root / "data", alone=True, settings=settings_of(root)))
    (tmp_path / "other").mkdir()
    for image in (root / "labelled" / "triangle").iterdir():
        shutil.copy(image, tmp_path / "other")
        (tmp_path / "other" / image.name).with_suffix(".txt").write_text(f"triangle {image.stem}", encoding="utf-8")
    assert seen_in_training(run, load_data(tmp_path / "other", run.settings, True), "test", True)[0].all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"caption.embedding": "tied"}, "needs caption.embedding=vectors"),
        ({"caption.labelled": "none"}, "name a folder"),
    ],
)
def test_what_cannot_work_is_refused(changes, message, train, folders, tmp_path):
    with pytest.raises(mirrorlab.InputError, match=message):
        train(tmp_path, "sat", folders[0] / "data", alone=True, settings=settings_of(folders[0], **changes))


def test_an_image_without_a_label_is_named(train, folders, tmp_path):
    root = folders[0]
    settings = settings_of(root, **{"caption.labelled": str(root / "labelled" / "triangle")})
    with pytest.raises(mirrorlab.InputError, match=r"must lie in a folder that is named for it, unlike '0\.png'"):
        train(tmp_path, "sat", root / "data", alone=True, settings=settings)
