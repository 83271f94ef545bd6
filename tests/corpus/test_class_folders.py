import pytest
from PIL import Image

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.loading.read import read_corpus
from mirrorlab.corpus.options import ReadOptions


def folder_of(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8)).save(root / name)
    return root


def captions(corpus):
    return {split: [example.captions[0] for example in examples] for split, examples in corpus.splits.items()}


def test_names_become_captions_within_their_splits(tmp_path):
    names = "train/001.Black_footed_Albatross/a.png", "train/n02085620-Chihuahua/images/a.png", "test/猫/a.png"
    corpus = read_corpus(folder_of(tmp_path, *names, "loose.png"), to_train=True)
    assert captions(corpus) == {
        "train": ["a photo of Black footed Albatross", "a photo of Chihuahua"],
        "test": ["a photo of 猫"],
    }
    assert corpus.splits["test"][0].label == "猫"
    assert corpus.problems == (f"{tmp_path / 'loose.png'} has no captions.",)


@pytest.mark.parametrize("names", [("2023-01", "2023-02"), ("100CANON", "101CANON"), ("n0144", "n0145"), ("cats", ".")])
def test_folders_without_class_names_get_the_two_commands(names, tmp_path):
    folder_of(tmp_path, *(f"{name}/a.png" for name in names))
    with pytest.raises(InputError, match=r"mirrorlab caption .* --out .*captions\.csv.\n  mirrorlab run"):
        read_corpus(tmp_path, to_train=True)


def test_a_template_insists(tmp_path):
    folder_of(tmp_path, "1/a.png", "2/a.png")
    assert captions(read_corpus(tmp_path, ReadOptions(template="the digit {}"), True))["train"][1] == "the digit 2"
    with pytest.raises(ValueError, match="where the folder's name goes"):
        ReadOptions(template="a digit")


def test_folders_never_hide_captions_that_failed_nor_serve_as_references(tmp_path):
    folder_of(tmp_path, "cats/a.png", "dogs/b.png")
    with pytest.raises(InputError, match="No captions were found"):
        read_corpus(tmp_path)
    (tmp_path / "captions.json").write_text('[{"image": "a.png", ', encoding="utf-8")
    with pytest.raises(InputError, match=r"captions\.json"):
        read_corpus(tmp_path, to_train=True)
