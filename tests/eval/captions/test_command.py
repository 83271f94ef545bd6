import json

import pytest

from mirrorlab.eval.captions import score_captions, score_each
from mirrorlab.eval.score import Score, scores_to_json

QUICK = ("--metrics", "bleu_4,cider_d")
SHAPES = {
    "text-ids.json": lambda ours: [{"image_id": str(name), "caption": text} for name, text in ours.items()],
    "map.json": lambda ours: ours,
    "lists.json": lambda ours: {name: [text] for name, text in ours.items()},
    "files.json": lambda ours: [{"file": f"my\\photo-{'xabc'[name]}.jpg", "caption": ours[name]} for name in ours],
    "coco-names.json": lambda ours: {f"val/COCO_val2014_{name:012}.jpg": text for name, text in ours.items()},
    "lines.jsonl": lambda ours: "\n".join(json.dumps({"id": name, "caption": text}) for name, text in ours.items()),
    "excel.csv": lambda ours: "\ufeffimage_id;caption\r\n" + "".join(f"{name};{ours[name]}\r\n" for name in ours),
    "floats.csv": lambda ours: "image_id,caption\n" + "".join(f"{name}.0,{ours[name]}\n" for name in ours),
    "powershell.json": lambda ours: json.dumps(ours).encode("utf-16"),
}


@pytest.mark.parametrize("name", SHAPES)
def test_results_in_any_shape_give_the_same_scores(scored, save, candidates, references, references_file, name):
    expected = scores_to_json(score_captions(candidates, references, ["bleu_4", "cider_d"]))["scores"]
    assert scored(save(name, SHAPES[name](candidates)), references_file, *QUICK) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([{"image_id": 1, "caption": "a"}, {"image_id": "1", "caption": "b"}], "more than one caption for '1'"),
        ([{"image_id": 1, "caption": ""}, {"image_id": 1, "caption": "b"}], "more than one caption for '1'"),
        ('{"1": "a dog", "2": "a cat", "1": "a bird"}', "more than one caption for '1'"),
        ({"1": "a", "photo-a.jpg": "b"}, "same image"),
        ({"1": "a", "77": "b"}, "1 of the 2 results: '77'"),
        ([{"image_id": 1, "caption": "a dog"}, {"caption": "a cat"}], "names no image"),
        ('[{"image_id": 1, "capt', "not valid JSON"),
        ([], "holds no"),
    ],
)
def test_results_that_cannot_be_trusted_are_refused(cli, save, references_file, content, message):
    outcome = cli("score", "captions", save("bad.json", content), references_file, *QUICK)
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err


def test_missing_and_empty_results_are_reported(cli, save, references_file):
    outcome = cli("score", "captions", save("some.json", {"1": "a dog", "2": ""}), references_file, *QUICK, "--json")
    assert json.loads(outcome.out)["scores"]["bleu_4"]["protocol"]["pictures"] == 2
    assert "Only 2 of the references' 3 images" in outcome.err
    assert "'2' have no words" in outcome.err


def test_without_references_there_is_diversity(scored, save, results_file):
    scores = scored(results_file, "--training", save("train.json", {"9": ["A cat on a couch."]}))
    assert (scores["vocabulary"]["value"], scores["novel"]["value"]) == (11, pytest.approx(2 / 3))


def test_people_and_a_paired_test(cli, save, results_file, references_file):
    worse = save("worse.json", dict.fromkeys("123", "nothing"))
    arguments = ["score", "captions", results_file, references_file, "--metrics", "ROUGE-L", "--against", worse]
    output = json.loads(cli(*arguments, "--people", "--json").out)
    assert 0 < output["scores"]["rouge_l"]["real"] < 1
    assert output["paired"]["rouge_l"]["value"] == output["scores"]["rouge_l"]["value"]
    assert output["paired"]["rouge_l"]["p_value"] == pytest.approx(2 / 8, abs=0.02)
    assert "p = 0.2" in cli(*arguments).out
    save("worse.json", {"1": "nothing"})
    assert "same images" in cli(*arguments).err


def test_an_input_is_never_overwritten(cli, results_file, references_file):
    before = references_file.read_bytes()
    assert cli("score", "captions", results_file, references_file, "--save-frequencies", references_file).code == 2
    assert references_file.read_bytes() == before


def test_images_reach_clip_by_name(cli, scored, save, references, references_file, tmp_path, monkeypatch):
    from mirrorlab.eval import images

    calls = []

    def clip_scores(paths, captions, groups, **options):
        calls.append(([path.name for path in paths], captions, groups))
        return {"clip_score": Score(0.5, {})}

    monkeypatch.setitem(vars(images), "clip_scores", clip_scores)
    arguments = [save("two.json", {"3": "birds", "1": "dog"}), references_file, "--images", tmp_path / "photos"]
    save("photos/photo-a.jpg", "")
    assert "no single image for 1 of 2 results: '3'" in cli("score", "captions", *arguments).err
    save("photos/000000000003.png", "")
    assert list(scored(*arguments, "--metrics", "bleu_1,clip_score")) == ["bleu_1", "clip_score"]
    assert calls == [(["000000000003.png", "photo-a.jpg"], ["birds", "dog"], [references[3], references[1]])]


def test_absent_clip_weights_cost_no_other_score(cli, save, references_file, tmp_path, monkeypatch):
    from mirrorlab.eval import images

    def clip_scores(*arguments, **options):
        raise images.WeightsUnavailable("CLIP is not on this machine.")

    monkeypatch.setitem(vars(images), "clip_scores", clip_scores)
    save("photos/photo-a.jpg", "")
    arguments = ["score", "captions", save("one.json", {"1": "dog"}), references_file, "--images", tmp_path / "photos"]
    outcome = cli(*arguments, "--metrics", "bleu_1")
    assert (outcome.code, outcome.out.split()[0]) == (0, "bleu_1")
    assert "CLIP is not on this machine" in outcome.err
    assert cli(*arguments, "--metrics", "clip_score").code == 2


def test_cider_of_one_image_is_explained_and_can_be_had(cli, scored, save, references, references_file, tmp_path):
    one = save("one.json", [{"image_id": 1, "caption": references[1][0]}])
    arguments = [one, references_file, "--metrics", "cider_d"]
    outcome = cli("score", "captions", *arguments, "--save-frequencies", tmp_path / "df.json")
    assert outcome.out.split() == ["cider_d", "0.0000"]
    assert "always 0" in outcome.err
    assert "--frequencies" in outcome.err
    assert scored(*arguments, "--frequencies", tmp_path / "df.json")["cider_d"]["value"] > 10 / 3


@pytest.mark.parametrize("first", ["a dog\rruns", "a dog\nruns", "a dog\u2028runs", "a dog ||| runs", "", "..."])
def test_every_caption_stays_with_its_image(scored, save, small_language, tmp_path, first):
    ours, theirs = {"1": first, "2": "a cat", "3": "a bird"}, {"1": ["a dog runs"], "2": ["a cat"], "3": ["a bird"]}
    each = score_each(ours, theirs, ["rouge_l", "meteor"], meteor_data=small_language)
    for values in each.values():
        assert (values["2"], values["3"]) == (1, 1)
        assert (values["1"] > 0) == ("dog" in first)
    assert (each["rouge_l"]["1"] == 1) == (first.split() == ["a", "dog", "runs"])
    results = save("ours.json", [{"image_id": name, "caption": text} for name, text in ours.items()])
    options = ["--metrics", "rouge_l,meteor", "--meteor-data", small_language, "--per-picture", tmp_path / "each.json"]
    scored(results, save("theirs.json", theirs), *options)
    assert json.loads((tmp_path / "each.json").read_bytes())["pictures"] == each
