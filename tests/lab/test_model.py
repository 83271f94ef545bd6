"""Generating, captioning and cycling from a run's folder alone."""

import json
import subprocess
import sys

import pytest
from PIL import Image

import mirrorlab
from mirrorlab.corpus.loading.read import read_corpus
from mirrorlab.corpus.loading.splits import complete_splits
from mirrorlab.inference.captioning import Captioning
from mirrorlab.runs.data import load_data
from mirrorlab.runs.folder import Run


def opened(path):
    with Image.open(path) as picture:
        return picture.tobytes()


def test_a_moved_run_gives_the_same_output_in_a_new_process(trained, copied, tmp_path, monkeypatch):
    model = mirrorlab.load(trained, device="cpu")
    (trip,) = model.cycle("a red circle")
    monkeypatch.setenv("MIRRORLAB_CACHE", str(tmp_path / "empty cache"))
    monkeypatch.setenv("PYTHONHASHSEED", "7")
    command = [sys.executable, "-m", "mirrorlab", "cycle", "a red circle", "--model", copied, "--device", "cpu"]
    subprocess.run(command, cwd=tmp_path, check=True)
    record = json.loads((tmp_path / "cycle" / "cycle.json").read_text(encoding="utf-8"))
    assert record["rounds"] == [{"text": "a red circle", "picture": "round-1.png", "caption": trip.caption}]
    assert opened(tmp_path / "cycle" / "round-1.png") == trip.picture.tobytes()


def test_an_image_depends_on_its_text_its_line_and_the_seed(trained, cli, tmp_path):
    def draw(name, content, *options):
        (tmp_path / "prompts.txt").write_bytes(content)
        done = cli(
            "generate", "--from", tmp_path / "prompts.txt", "--model", trained, "--out", tmp_path / name, *options
        )
        assert done.code == 0
        return {path.name: path.read_bytes() for path in (tmp_path / name).glob("[!.]*")}

    clean = draw("clean", b"a blue square\na red circle\n")
    assert sorted(clean) == ["00000.png", "00001.png", "captions.txt"]
    assert clean["captions.txt"] == b"a blue square\na red circle\n"
    assert draw("windows", "a blue square\r\n\r\n a red circle \r\n".encode("utf-16")) == clean
    assert draw("mates", b"two white crosses top left\na red circle\nred")["00001.png"] == clean["00001.png"]
    assert draw("seed", b"a blue square\na red circle", "--seed", 5) != clean
    several = draw("count", b"a blue square\na red circle", "--count", 2)
    assert sorted(several)[:4] == ["00000-0.png", "00000-1.png", "00001-0.png", "00001-1.png"]
    assert several["00001-0.png"] == clean["00001.png"]
    in_python = mirrorlab.load(trained).generate(iter(["a blue square", "a red circle"]))
    assert in_python[1].tobytes() == opened(tmp_path / "clean" / "00001.png")


@pytest.mark.parametrize(
    ("prompt", "code", "said"),
    [
        ("", 2, "empty"),
        ("?!", 2, "empty"),
        ("zzzz qqqq", 0, "no word that this model knows ('zzzz', 'qqqq')"),
        ("一只红色的鸟", 0, "no word that this model knows"),
        ("a mauve circle", 0, "dropped the unknown 'mauve'"),
        ("red " * 199 + "circle", 0, "all after word 16 (the run's text.max_words)"),
    ],
)
def test_a_prompt_says_what_was_dropped(prompt, code, said, trained, cli, tmp_path):
    done = cli("generate", prompt, "--model", trained, "--out", tmp_path / "out")
    assert (done.code, said in done.err, (tmp_path / "out" / "00000.png").exists()) == (code, True, code == 0)


def test_generate_spares_someone_elses_captions(trained, cli, tmp_path):
    (tmp_path / "captions.txt").write_text("mine", encoding="utf-8")
    assert cli("generate", "a red circle", "--model", trained, "--out", tmp_path).code == 2
    assert (tmp_path / "captions.txt").read_text(encoding="utf-8") == "mine"


def test_caption_takes_any_image_and_names_the_unreadable(trained, cli, tmp_path):
    picture = Image.new("RGB", (40, 30), "red")
    for name, mode in {"a.png": "L", "b.png": "RGBA", "d.JPG": "CMYK"}.items():
        picture.convert(mode).save(tmp_path / name)
    (tmp_path / "c.png").write_bytes((tmp_path / "b.png").read_bytes()[:50])
    done = cli("caption", tmp_path, "--model", trained, "--json")
    files = [tmp_path / name for name in ("a.png", "b.png", "d.JPG")]
    expected = mirrorlab.load(trained).caption(iter(files))
    assert json.loads(done.out) == [{"file": str(f), "caption": c} for f, c in zip(files, expected, strict=True)]
    assert "c.png" in done.err
    assert cli("caption", tmp_path, "--model", trained, "--json").out == done.out
    assert mirrorlab.load(trained).caption(picture) == expected[1]


def test_a_cycle_feeds_each_caption_to_the_next_round(trained, cli, tmp_path):
    model = mirrorlab.load(trained)
    first, second = model.cycle("a red circle", rounds=2)
    assert (first.text, second.text) == ("a red circle", first.caption)
    assert second.picture == model.generate(first.caption)
    first.picture.save(tmp_path / "start.png")
    done = cli("cycle", tmp_path / "start.png", "--model", trained, "--out", tmp_path)
    assert done.out.splitlines()[0] == first.caption


def test_swapped_words_are_refused(copied, cli, tmp_path):
    run = Run.open(copied)
    words = run.index.vocabulary
    words[5], words[6] = words[6], words[5]
    run.save()
    done = cli("generate", "a red circle", "--model", copied, "--out", tmp_path)
    assert (done.code, "another order" in done.err) == (2, True)


def test_a_run_from_a_later_release_is_refused(copied):
    run = Run.open(copied)
    run.index.format += 1
    run.save()
    with pytest.raises(mirrorlab.InputError, match="Upgrade"):
        mirrorlab.load(copied)


def test_chinese_trains_and_generates(train, folder, tmp_path, caplog):
    data = folder(caption=lambda example: "一个红色的圆。" if "red" in example.label else "一个蓝色的方块。")
    model = mirrorlab.load(train(tmp_path / "run", data, steps=10))
    assert model.generate("红色的圆") != model.generate("蓝色的方块")
    assert set(model.caption(model.generate("红色的圆"))) <= set("一个红蓝色的圆方块")
    assert "dropped" not in caplog.text


def test_the_vocabulary_comes_from_training_text_alone(train, folder, index, tmp_path):
    data = folder(caption=lambda example: f"shape n{example.id[-5:]}")
    splits = complete_splits(read_corpus(data)).splits
    words = set(index(train(tmp_path / "run", data, stage="encoders"))["vocabulary"][4:])
    assert words == {word for example in splits["train"] for word in example.captions[0].split()}
    assert len(words) == 1 + 24 - len(splits["val"]) - len(splits["test"])


def test_the_logged_validation_score_is_that_of_really_decoded_captions(train, folder, index, tmp_path):
    data = folder(count=120)
    run = train(tmp_path / "run", data, steps=40, stage="caption")
    examples = complete_splits(read_corpus(data)).splits["val"]
    said = mirrorlab.load(run).caption(example.image.open() for example in examples)
    references = {number: example.captions for number, example in enumerate(examples)}
    score = mirrorlab.score_captions(dict(enumerate(said)), references, ["cider_d"])["cider_d"].value
    assert score > 0
    assert index(run)["stages"][1]["result"]["validation/cider_d"] == pytest.approx(score)


def test_a_wide_image_reaches_the_captioner_as_in_training(trained, cli, folder, monkeypatch):
    data, seen, describe = folder(), [], Captioning.describe
    for file in data.glob("*.png"):
        wide = Image.new("RGB", (96, 32), "white")
        with Image.open(file) as picture:
            wide.paste(picture)
        wide.save(file)
    loaded = load_data(data, Run.open(trained).settings, quiet=True).framed("whole", quiet=True)
    file = data / loaded.corpus.splits["test"][0].image.name

    def noting(pipeline, pictures, *rest):
        seen.extend(pictures := list(pictures))
        return describe(pipeline, pictures, *rest)

    monkeypatch.setattr(Captioning, "describe", noting)
    cli("caption", file, "--model", trained)
    mirrorlab.load(trained).caption(file)
    assert [(one.pixels == loaded.prepared.images["test"][0]).all() for one in seen] == [True, True]
