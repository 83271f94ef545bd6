"""What `score images` takes as its reference and its captions, and that it says so."""

import json

import pytest

from mirrorlab.common.errors import InputError
from mirrorlab.eval import images
from mirrorlab.eval.images.inputs.pairing import CaptionFileOptions
from mirrorlab.eval.images.inputs.read import locate

FD = "fd_test_resnet"


@pytest.mark.parametrize(("generated", "real"), [("r/samples", "r"), ("g", "g/real")])
def test_a_folder_inside_the_other_is_not_counted_twice(score, draw, save, generated, real):
    apart = score(save("one", draw(6)), save("two", draw(8, seed=1)), "--metrics", "fid").scores[FD]
    outcome = score(save(generated, draw(6)), save(real, draw(8, seed=1)), "--metrics", "fid")
    assert (outcome.scores[FD]["protocol"]["generated"], outcome.scores[FD]["protocol"]["real"]) == (6, 8)
    assert outcome.scores[FD]["value"] == pytest.approx(apart["value"])
    assert "among both the generated and the real images, and are left out" in outcome.err


def test_a_folder_against_itself_is_said_to_be_its_own_reference(score, draw, save, tmp_path):
    folder = save("g", draw(6))
    assert "their own reference" in score(folder, tmp_path / "g" / ".." / "g", "--metrics", "fid").err
    assert score(folder, "--save-statistics", tmp_path / "g.npz").code == 0
    assert "those of the very images" in score(folder, tmp_path / "g.npz", "--metrics", "fid").err


def test_listed_files_are_left_out_of_the_folder_that_holds_them(small, draw, save):
    folder = save("all", draw(9))
    stated = images.score_images(sorted(folder.iterdir())[:3], folder, "fid", **small)[FD].protocol
    assert (stated["generated"], stated["real"]) == (3, 6)


def test_no_judge_is_fitted_on_the_generated_files(draw, save, tmp_path):
    for folder in (save("data", draw(4), [f"r{n}.png" for n in range(4)]), save("data/samples", draw(3, seed=1))):
        for path in folder.glob("*.png"):
            path.with_suffix(".txt").write_text("a bird", encoding="utf-8")
    inputs = locate(tmp_path / "data/samples", None, None, tmp_path / "data", None, CaptionFileOptions(), tmp_path)
    assert [example.image.path.name for example in inputs.training] == [f"r{n}.png" for n in range(4)]


def test_splits_in_the_real_folder_are_not_pooled(score, draw, save):
    generated = save("g", draw(6))
    real = save("r", draw(12, seed=1), [f"{'train' if n < 8 else 'test'}/{n}.png" for n in range(12)])
    for protocol in ([], ["--protocol", "mirrorlab"]):
        outcome = score(generated, real, "--metrics", "fid", *protocol)
        assert outcome.scores[FD]["protocol"]["real"] == 4
        assert f"Real: 4 images from the test split of {real}" in outcome.err


def test_a_protocol_never_takes_a_folder_of_training_images(score, draw, save):
    real = save("r", draw(4, seed=1), [f"train/{n}.png" for n in range(4)])
    outcome = score(save("g", draw(4)), real, "--protocol", "mirrorlab")
    assert (outcome.code, "scores the test split" in outcome.err) == (2, True)


def test_the_data_options_reach_the_real_data_set(score, draw, save):
    data = save("data", draw(9, seed=1))
    rows = [f"{n:05}.png,a small bird,{'test' if n < 3 else 'train'},{'test' if n < 5 else 'train'}" for n in range(9)]
    (data / "table.csv").write_text("\n".join(["file,caption,first,second", *rows]), encoding="utf-8")
    arguments = save("g", draw(6)), data, "--protocol", "mirrorlab", "--metrics", "fid"
    for column, count in (("first", 3), ("second", 5)):
        assert score(*arguments, "--set", f"data.split_column={column}").scores[FD]["protocol"]["real"] == count
    wrong = score(*arguments, "--set", "data.split_column=third")
    assert (wrong.code, "third" in wrong.err) == (2, True)


@pytest.fixture
def clip_score(cli, clip_folder, draw, save):
    """The CLIP score of three images, by which their captions can be told."""
    generated = save("g", draw(3, size=32))

    def run(file, text, *arguments, encoding="utf-8"):
        path = generated.parent / file
        path.write_text(text, encoding=encoding)
        options = "--metrics", "vs_similarity", "--weights", clip_folder, "--json"
        outcome = cli("score", "images", generated, "--captions", path, *options, *arguments)
        outcome.value = json.loads(outcome.out)["scores"]["vs_similarity_clip"]["value"] if outcome.out else None
        return outcome

    return run


def test_the_data_options_reach_the_captions(clip_score):
    expected = clip_score("lines.txt", "red bird\nblue cat\ngreen dog\n")
    assert "lines.txt, paired by line number" in expected.err
    table = "file,caption,note\n00000.png,a b,red bird\n00001.png,c d,blue cat\n00002.png,e f,green dog\n"
    assert clip_score("table.csv", table).value != pytest.approx(expected.value)
    assert clip_score("table.csv", table, "--set", "data.caption_column=note").value == pytest.approx(expected.value)


def test_the_sizes_that_are_said_to_differ_do_differ(cli, draw, save):
    one = save("one", [draw(1, n, size=(width, 16))[0] for n, width in enumerate((16, 16, 17))])
    two = save("two", [draw(1, 5 + n, size=(width, 16))[0] for n, width in enumerate((16, 16, 18, 19, 20))])
    outcome = cli("score", "images", one, two, "--metrics", "swd")
    assert "16×16 px for generated images and 18×16 for real ones" in outcome.err


def test_data_options_are_checked_in_python(draw):
    with pytest.raises(InputError, match="Did you mean 'caption_column'"):
        images.score_images(draw(2), draw(2), "swd", data_options={"data.caption_colum": "text"})
