"""Results whose keys could be ids or file names, and captions with markup."""

import json

import pytest

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.loading.annotations import read_annotated
from mirrorlab.eval.captions import score_captions
from mirrorlab.eval.captions.ids import images_of

TRUTH = ["a red square on a page", "two dogs run through snow", "some boats lie at anchor", "one tall tree stands here"]


def karpathy(file="{}.tif"):
    """The first file has the number 1 and the id 0."""
    images = [
        {"filename": file.format(number + 1), "imgid": number, "split": "test", "sentences": [{"raw": text}]}
        for number, text in enumerate(TRUTH)
    ]
    return {"images": images}


@pytest.fixture
def bleu(cli, save):
    """BLEU-4, or the refusal."""

    def run(results, references, *options, name="references.json"):
        files = save("results.json", results), save(name, references)
        outcome = cli("score", "captions", *files, "--metrics", "bleu_4", "--json", *options)
        return outcome.err if outcome.code else round(json.loads(outcome.out)["scores"]["bleu_4"]["value"], 4)

    return run


@pytest.mark.parametrize("file", ["{}.tif", "images/{:05}.jpg"])
def test_numbers_that_are_ids_and_file_names_need_a_choice(bleu, file):
    results = dict(enumerate(TRUTH[:3], 1))
    assert "--pair-by id or --pair-by file" in bleu(results, karpathy(file))
    assert bleu(results, karpathy(file), "--pair-by", "file") == 1
    assert bleu(results, karpathy(file), "--pair-by", "id") == 0


@pytest.mark.parametrize("keys", ["0123", "1234", ["1.tif", "2.tif"], ["out/1.png", "out/2.png"]])
def test_the_one_way_that_fits_every_result_is_taken(bleu, keys):
    assert bleu(dict(zip(keys, TRUTH, strict=False)), karpathy()) == 1


def test_a_table_with_ids_and_numbered_files(bleu):
    rows = "image_id,file_name,caption\n" + "".join(f"{n},{n + 1}.jpg,{text}\n" for n, text in enumerate(TRUTH))
    results = dict(enumerate(TRUTH[1:3], 1))
    assert "--set data.picture_column=image_id" in bleu(results, rows, name="r.csv")
    assert bleu(results, rows, "--set", "data.picture_column=image_id", name="r.csv") == 1
    assert bleu(results, rows, "--set", "data.picture_column=file_name", name="r.csv") == 0


def test_an_id_never_takes_the_file_of_another_image(save, tmp_path):
    references = read_annotated(save("references.json", karpathy()))
    for number in (1, 2):
        save(f"photos/{number}.tif", "")
    assert [path.name for path in images_of(["0", "1"], tmp_path / "photos", references)] == ["1.tif", "2.tif"]
    with pytest.raises(InputError, match="no single image"):
        images_of(["2"], tmp_path / "photos", references)


def test_markup_is_not_scored(bleu):
    results = {number: f"<start> {text} <end>" for number, text in enumerate(TRUTH)}
    references = {number: [f"[/EN#1/other {text[:8]}]{text[8:]}"] for number, text in enumerate(TRUTH)}
    assert bleu(results, references) == 1
    assert bleu(results, references, "--set", "results.keep_markup=true") < 0.8


def test_decoder_markers_are_not_scored_in_python():
    sides = {1: f"<start> {TRUTH[0]} <end> <pad>"}, {1: [TRUTH[0]]}
    assert score_captions(*sides, ["bleu_1"])["bleu_1"].value == pytest.approx(1)
    assert score_captions(*sides, ["bleu_1"], keep_markup=True)["bleu_1"].value == pytest.approx(6 / 9)
