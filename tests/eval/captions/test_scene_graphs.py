"""Our scene-graph score, and the call to SPICE, whose jar is played here by a script."""

import sys

import pytest

from mirrorlab.eval.captions import score_captions
from mirrorlab.eval.captions.metrics.wordnet import WordNet, installed_dictionary
from mirrorlab.eval.captions.pairing import pair_up
from mirrorlab.eval.captions.resources import Resources
from mirrorlab.eval.captions.scorer import CaptionScorer

JAVA = """#!{python}
import json, sys
if "-version" in sys.argv:
    sys.exit('openjdk version "{version}"')
if {crash}:
    sys.exit("java.lang.OutOfMemoryError: Java heap space\\n\\tat somewhere")
reply = []
for item in json.load(open(sys.argv[sys.argv.index("-out") - 1])):
    scores = {{name: {{"f": None}} for name in ("Object", "Attribute", "Relation", "Cardinality", "Size")}}
    scores["All"] = {{"f": item["test"].count(" ") / 10}}
    scores["Color"] = {{"f": 0.25 if "brown" in item["refs"][0] else None}}
    reply.insert(0, {{"image_id": item["image_id"], "scores": scores}})
json.dump(reply, open(sys.argv[sys.argv.index("-out") + 1], "w"))
"""


@pytest.fixture(scope="module")
def graph_scores(toolkit):
    pytest.importorskip("en_core_web_sm")
    scorer = CaptionScorer(["scene_graph"], pair_up({1: "a"}, {1: ["a"]}, None), Resources())

    def score(ours, *theirs):
        found = scorer(pair_up({1: ours}, {1: theirs}, None))
        return {name.removeprefix("scene_graph").strip("_") or "all": one.value() for name, one in found.items()}

    return score


def test_each_mistake_shows_in_its_own_category(graph_scores):
    truth = "Two small dogs are sitting on a red sofa."
    perfect = dict.fromkeys(["all", "object", "attribute", "relation", "colour", "count", "size"], 1)
    assert graph_scores("2 little dogs sit on a red couch", truth) == perfect
    for right, wrong, category in (("Two", "Three", "count"), ("small", "huge", "size"), ("red", "green", "colour")):
        expected = perfect | {category: 0, "attribute": 2 / 3, "all": 5 / 6}
        assert graph_scores(truth.replace(right, wrong), truth) == pytest.approx(expected)


def test_who_does_what_matters(graph_scores):
    assert graph_scores("A horse is chasing a dog.", "A dog is chasing a horse.") == {
        "all": 2 / 3,
        "object": 1,
        "relation": 0,
    }


def test_references_merge_into_one_graph(graph_scores):
    assert graph_scores("A dog and a cat.", "A dog.", "A cat.", "The dogs.") == {"all": 1, "object": 1}
    assert graph_scores("", "...") == {"all": 0}


def test_wordnet_from_its_own_files(save, monkeypatch):
    for part in ("verb", "adj", "adv"):
        save(f"dict/index.{part}", "")
        save(f"dict/{part}.exc", "")
    save("dict/noun.exc", "children child\n")
    index = save("dict/index.noun", "  1 licence\nchild n 2 1 @ 2 0 07 08\nkid n 1 1 @ 1 0 08\n")
    monkeypatch.setenv("WNSEARCHDIR", str(index.parent))
    wordnet = WordNet.from_dictionary(installed_dictionary())
    assert [wordnet.synsets(word) for word in ("children", "kids", "dog")] == [{7, 8}, {8}, set()]


def test_without_spacy_the_other_scores_remain(candidates, references, small_language, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "spacy", None)
    scores = score_captions(candidates, references, ["scene_graph", "bleu_1"], meteor_data=small_language)
    assert list(scores) == ["bleu_1"]
    assert "mirrorlab[spice]" in caplog.text


@pytest.fixture
def with_spice(save, tmp_path, monkeypatch, candidates, references):
    if sys.platform == "win32" or " " in sys.executable:
        pytest.skip("the stand-in for Java is a script with a #! line")
    for name in ("spice-1.0.jar", "lib/stanford-corenlp-3.6.0.jar", "lib/stanford-corenlp-3.6.0-models.jar"):
        save(f"my spice/{name}", "")
    monkeypatch.setenv("JAVA_HOME", str(tmp_path / "jdk"))

    def score(version="1.8.0_402", crash=False):
        save("jdk/bin/java", JAVA.format(python=sys.executable, version=version, crash=crash)).chmod(0o755)
        return score_captions(
            candidates, references, ["spice", "bleu_1"], spice_jar=tmp_path / "my spice/spice-1.0.jar"
        )

    return score


def test_spice_averages_each_category_where_it_applies(with_spice):
    scores = with_spice()
    assert list(scores) == ["spice", "spice_colour", "bleu_1"]
    assert scores["spice"].value == pytest.approx(1.3 / 3)
    assert (scores["spice_colour"].value, scores["spice_colour"].interval) == (0.25, (0.25, 0.25))


@pytest.mark.parametrize(
    ("trouble", "notice"), [({"version": "17.0.9"}, "Java 8 to 14"), ({"crash": True}, "OutOfMemoryError")]
)
def test_trouble_with_spice_costs_no_other_score(with_spice, caplog, trouble, notice):
    assert list(with_spice(**trouble)) == ["bleu_1"]
    assert notice in caplog.text
