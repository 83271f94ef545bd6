"""Which captions are the system's, and which references are theirs."""

import json

import pytest

TRUTH = ["a red square on a dark ground", "two dogs run through the snow", "some boats lie at anchor nearby"]
WRONG = "purple stars shine up here"
IMAGES = {f"data/{number}.png": "" for number in range(3)}


@pytest.fixture
def run(cli, save, tmp_path, monkeypatch):
    """Saves files, and scores in their folder."""
    monkeypatch.chdir(tmp_path)

    def call(files, *arguments):
        for name, content in files.items():
            save(name, content)
        return cli("score", "captions", *arguments, "--metrics", "bleu_4", "--json")

    return call


def bleu(outcome):
    assert outcome.code == 0, outcome.err
    return round(json.loads(outcome.out)["scores"]["bleu_4"]["value"], 4)


def refusal(outcome):
    assert (outcome.code, outcome.out) == (2, "")
    return outcome.err


def table(header, row, name="{n}.png"):
    return header + "\n" + "".join(f"{name},{row}\n".format(n=n, truth=text) for n, text in enumerate(TRUTH))


def coco(texts, names="{n}.png", first_id=0):
    images = [{"id": first_id + n, "file_name": names.format(n=n)} for n in range(len(texts))]
    return {"images": images, "annotations": [{"image_id": first_id + n, "caption": t} for n, t in enumerate(texts)]}


REFERENCES = {"references.json": {f"{number}.png": [text] for number, text in enumerate(TRUTH)}}
SIDE_FILES = {f"data/{number}.txt": text for number, text in enumerate(TRUTH)}


@pytest.mark.parametrize(
    ("header", "row", "column", "score"),
    [
        ("image,reference,prediction", "{truth},purple stars", "prediction", 0),
        ("image,caption,Predicted Caption", "{truth},purple stars", "Predicted Caption", 0),
        ("image,gt_caption,blip", "{truth},purple stars", "blip", 0),
        ("image,answer,prediction", "{truth},purple stars", "prediction", 0),
        ("image,ground_truth,caption", "{truth},stars", "caption", 0),
        ("image,prompt,generated_caption", "Describe this image.,{truth}", "generated_caption", 1),
        ("image,prompt,output", "an image of,{truth}", "output", 1),
        ("image,text,response", "What is this?,{truth}", "response", 1),
        ("image,caption,generated_at,model", "{truth},2024-01-01T10:00Z,my model", "caption", 1),
    ],
)
def test_the_systems_column_is_scored_and_named(run, header, row, column, score):
    outcome = run(REFERENCES | {"r.csv": table(header, row)}, "r.csv", "references.json")
    if column == "caption" and score:  # copies of the references, with another column of text beside them
        assert "'caption', 'model'" in refusal(outcome)
        outcome = run({}, "r.csv", "references.json", "--set", "results.caption_column=caption")
    assert bleu(outcome) == score
    assert f"r.csv (table): captions from {column!r}" in outcome.err


@pytest.mark.parametrize("header", ["image,caption,blip", "image,text,answer", "image,blip,git", "image,pred_a,pred_b"])
def test_two_columns_that_could_be_the_systems_need_an_option(run, header):
    _, first, second = header.split(",")
    said = refusal(run(REFERENCES | {"r.csv": table(header, "{truth}," + WRONG)}, "r.csv", "references.json"))
    assert f"{first!r}, {second!r}" in said and "--set results.caption_column=" in said
    assert bleu(run({}, "r.csv", "references.json", "--set", f"results.caption_column={second}")) == 0


def test_llava_answers_and_textcaps(run):
    answers = [{"question_id": n, "prompt": "Describe it.", "text": t, "model_id": "m"} for n, t in enumerate(TRUTH)]
    rows = [{"image_id": str(n), "caption_str": text, "reference_strs": [text]} for n, text in enumerate(TRUTH)]
    files = REFERENCES | {"a.jsonl": "\n".join(map(json.dumps, answers)), "textcaps.json": {"data": rows}}
    assert bleu(run(files, "a.jsonl", "references.json")) == bleu(run({}, "a.jsonl", "textcaps.json")) == 1


def test_each_file_has_options_of_its_own(run):
    files = {"r.csv": table("row,said", "{truth}", "{n}"), "truth.csv": table("photo,en,de", "{truth},ein Hund da")}
    files["train.csv"] = table("photo,one,two", "{truth},a b c")
    options = ["results.picture_column=row", "data.caption_column=en", "training.caption_column=one"]
    arguments = ["r.csv", "truth.csv", "--training", "train.csv", "--metrics", "novel"]
    for count, needed in enumerate(options):
        given = [f"--set={option}" for option in options[:count]]
        assert f"--set {needed.partition('=')[0]}=" in refusal(run(files, *arguments, *given))
    scores = json.loads(run({}, *arguments, *(f"--set={option}" for option in options)).out)["scores"]
    assert {name: round(score["value"], 4) for name, score in scores.items()} == {"novel": 0, "bleu_4": 1}


@pytest.mark.parametrize("references", [SIDE_FILES, {"data/captions.json": coco(TRUTH, first_id=7)}])
@pytest.mark.parametrize("spelling", ["data/r.csv", "data/../data/r.csv"])
def test_results_in_the_references_folder_are_not_references(run, references, spelling):
    files = IMAGES | references | {"data/r.csv": table("file,caption", WRONG, "data/{n}.png")}
    assert bleu(run(files, spelling, "data")) == 0
    other = {"data/other.csv": table("file,caption", "nothing at all here")}
    assert bleu(run(other, spelling, "data", "--against", "data/other.csv")) == 0
    assert "data.files=" in refusal(run({}, spelling, "data"))


def test_a_folder_of_results_in_the_references_folder(run):
    files = IMAGES | SIDE_FILES | {f"data/captions/{number}.txt": WRONG for number in range(3)}
    assert bleu(run(files, "data/captions", "data")) == 0


def test_results_alone_are_no_references(run):
    files = IMAGES | {"data/r.csv": table("file,caption", "{truth}")}
    for arguments in (("data/r.csv", "data"), ("data/r.csv", "data/r.csv"), ("data", "data")):
        assert "against itself" in refusal(run(files, *arguments))


def test_one_table_may_hold_results_and_references(run):
    assert bleu(run({"r.csv": table("image,reference,prediction", "{truth}," + WRONG)}, "r.csv", "r.csv")) == 0


@pytest.mark.parametrize("pictures", [IMAGES, {}])
def test_a_folder_pairs_as_its_annotation_file_does(run, pictures):
    """The ids are not the files' numbers: 1.png has the id 2."""
    files = pictures | {"data/c.json": coco(TRUTH, first_id=1), "r.csv": table("file,caption", "{truth}")}
    assert bleu(run(files, "r.csv", "data")) == bleu(run({}, "r.csv", "data/c.json")) == 1


SHARED_IDS = {
    "two files": {"data/train.json": coco(TRUTH, "t{n}.png"), "data/val.json": coco([WRONG] * 3)},
    "two folders": {"data/train/c.csv": table("image,text", "{truth}"), "data/val/c.csv": table("image,text", WRONG)},
    "a column": {"data/c.csv": table("id,text,split", "{truth},train\n{n}," + WRONG + ",val", "{n}")},
    "caption files": {
        f"data/{split}/text/{number}.txt": text if split == "train" else WRONG
        for split in ("train", "val")
        for number, text in enumerate(TRUTH)
    },
}


@pytest.mark.parametrize("layout", SHARED_IDS)
def test_ids_of_different_splits_are_never_pooled(run, layout):
    files = SHARED_IDS[layout] | {"r.json": dict(enumerate(TRUTH))}
    assert "train, val. Choose with --split" in refusal(run(files, "r.json", "data"))
    assert bleu(run({}, "r.json", "data", "--split", "val")) == 0
    assert bleu(run({}, "r.json", "data", "--split", "train")) == 1


def test_a_path_tells_the_split(run):
    files = SHARED_IDS["two folders"] | {"r.csv": table("file,caption", "{truth}", "data/train/{n}.png")}
    assert bleu(run(files, "r.csv", "data")) == 1
    assert "no references" in refusal(run({}, "r.csv", "data", "--split", "val"))


def test_flagged_references_are_left_out(run):
    references = coco(TRUTH)
    references["annotations"][2]["is_rejected"] = True
    references["annotations"] += [{"image_id": n, "caption": WRONG, "is_precanned": True} for n in range(2)]
    outcome = run({"val.json": references, "r.json": dict.fromkeys("012", WRONG)}, "r.json", "val.json")
    assert bleu(outcome) == 0
    assert "3 rejected or pre-canned" in outcome.err and "not scored: '2'" in outcome.err
    assert bleu(run({}, "r.json", "val.json", "--set", "data.keep_flagged=true")) > 0.5


@pytest.mark.parametrize(
    "option",
    [
        "--weights=x",
        "--device=cpu",
        "--spice-jar=x.jar",
        "--meteor-data=x",
        "--training=references.json",
        "--people",
        "--set=data.sheet=x",
        "--set=results.sheet=x",
        "--set=training.sheet=x",
    ],
)
def test_an_option_without_effect_is_named(run, option):
    outcome = run(REFERENCES | {"r.csv": table("image,caption", WRONG)}, "r.csv", "references.json", option)
    name = option.removeprefix("--set=").partition("=")[0]
    assert outcome.code == 0
    assert any(line.startswith(f"Warning: {name} ") and "no effect" in line for line in outcome.err.splitlines())


@pytest.mark.parametrize("option", ["--per-picture", "--save-frequencies"])
def test_only_our_own_outputs_are_replaced(run, option, tmp_path):
    files = IMAGES | SIDE_FILES | {"r.csv": table("image,caption", WRONG), "mine.json": "mine"}
    assert "--overwrite" in refusal(run(files, "r.csv", "data", option, "mine.json"))
    assert "would be lost" in refusal(run({}, "r.csv", "data", option, "data/0.txt", "--overwrite"))
    assert (tmp_path / "mine.json").read_bytes() == b"mine"
    assert run({}, "r.csv", "data", option, "mine.json", "--overwrite").code == 0
    assert run({}, "r.csv", "data", option, "mine.json").code == 0
