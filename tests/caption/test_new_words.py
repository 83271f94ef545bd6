"""Captioners that say a word which no training image's caption has."""

import pytest
import torch

import mirrorlab
from mirrorlab.caption.models.dcc import GAIN
from mirrorlab.corpus.scenes.generate import scenes
from mirrorlab.corpus.vocabulary import START

SIZES = {"width": 24, "hidden": 24, "attributes": 12, "batch": 16, "dropout": 0, "word_dropout": 0, "beam": 1}
SETTINGS = {f"caption.{name}": size for name, size in SIZES.items()} | {"text.max_words": 4, "text.min_count": 1}
SETTINGS |= {"caption.optimiser.rate": 0.02, "caption.optimiser.weight_decay": 0, "caption.validation_pictures": 1}


@pytest.fixture(scope="module")
def held_out(tmp_path_factory):
    """Triangles have only a label, and are named only in sentences without images. Also gives images to describe."""
    root = tmp_path_factory.mktemp("new-words")
    singles = [one.image for one in scenes(32, 500).splits["train"] if len(one.image.things) == 1]
    triangles = [scene for scene in singles if scene.things[0].shape == "triangle"]
    others = [scene for scene in singles if scene not in triangles]
    for folder, chosen in ((root / "labelled" / "triangle", triangles[8:]), (root / "data", others)):
        folder.mkdir(parents=True)
        for scene in chosen:
            scene.open().save(folder / f"{scene.name}.png")
    for scene in others:
        (root / "data" / f"{scene.name}.txt").write_text(f"a {scene.things[0].name}", encoding="utf-8")
    (root / "text.txt").write_text("\n".join(f"a {scene.things[0].name}" for scene in singles), encoding="utf-8")
    return root, [scene.open() for scene in triangles[:8]], [scene.open() for scene in others[:8]]


@pytest.mark.parametrize("recipe", ["dcc", "noc", "lstm-c", "dnoc"])
def test_it_names_the_new_object_and_only_where_it_is(recipe, held_out, train, tmp_path):
    root, triangles, others = held_out
    further = {"caption.labelled": str(root / "labelled"), "caption.sentences": str(root / "text.txt")}
    settings = SETTINGS | (further if recipe != "dnoc" else {})
    model = mirrorlab.load(train(tmp_path / "run", recipe, root / "data", steps=160, settings=settings))
    assert sum("triangle" in caption for caption in model.caption(triangles)) >= 6
    assert sum("triangle" in caption for caption in model.caption(others)) <= 1


def test_dcc_scores_a_new_word_as_its_nearest_known_one_but_by_its_own_concept(build):
    captioner = build("dcc")
    red, cat = captioner.concepts[:2].tolist()
    captioner.in_pairs[:] = False
    captioner.in_pairs[red] = captioner.is_label[1] = True
    captioner.of_concepts.weight.data[red] = torch.tensor([3.0, 0, 0])
    features = torch.randn(1, 16)
    shows_red, shows_cat = (
        captioner.predict((features, torch.tensor([one])))[0] for one in ([9.0, -9, 0], [-9.0, 9, 0])
    )
    assert (shows_cat[cat] - shows_cat[red]).item() == pytest.approx(3 * GAIN, abs=0.01)
    assert (shows_red[cat] - shows_red[red]).item() == pytest.approx(-3 * GAIN, abs=0.01)


def test_dnoc_reads_every_object_as_one_placeholder_and_never_says_that(build, image):
    captioner = build("dnoc")
    cat, dog = captioner.embed(captioner.names)
    assert torch.equal(cat, dog)
    log_probs = captioner.step(captioner.start(image), torch.full((5,), START))[0]
    assert log_probs[:, captioner.placeholder].max() < -60 < log_probs[:, captioner.names].min()


def test_sentences_that_are_missing_or_empty_are_refused_before_training(train, data, tmp_path):
    (tmp_path / "empty.txt").write_text("\n…\n", encoding="utf-8")
    for name, cause in (("empty.txt", "holds no sentence"), ("missing.txt", "missing.txt")):
        with pytest.raises(mirrorlab.InputError, match=cause):
            train(tmp_path / "run", "noc", data, settings={"caption.sentences": str(tmp_path / name)})
        assert not (tmp_path / "run" / "components").exists()
