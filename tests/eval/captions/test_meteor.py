import gzip
import json
import logging

import pytest

from mirrorlab.common.errors import InputError
from mirrorlab.eval.captions import score_captions, score_each


def meteor(ours, theirs, folder=None):
    ((name, score),) = score_captions({1: ours}, {1: [theirs]}, ["meteor"], meteor_data=folder).items()
    return name, pytest.approx(score.value)


@pytest.fixture
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("MIRRORLAB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize(
    ("ours", "theirs", "weight"),
    [
        ("dog", "dog", 1),
        ("dogs", "dog", 0.6),
        ("couches", "sofa", 0.8),
        ("children", "kid", 0.8),
        ("beside", "next to", 0.6),
        ("a lot of", "many", 0.6),
        ("dog", "cat", 0),
        ("", "...", 0),
    ],
)
def test_each_stage_has_its_weight(small_language, ours, theirs, weight):
    assert meteor(ours, theirs, small_language) == ("meteor", weight)


def test_function_words_weigh_a_third_of_content_words(small_language):
    assert meteor("a dog", "a cat", small_language) == ("meteor", 0.25 * (1 - 0.6))


def test_without_data_the_name_gives_the_stages(no_toolkit, caplog):
    assert meteor("dogs", "dog") == ("meteor_exact_stem", 0.6)
    assert "mirrorlab[meteor]" in caplog.text


def test_partial_data_is_named_too(small_language):
    (small_language / "data/paraphrase-en.gz").unlink()
    assert meteor("beside", "next to", small_language) == ("meteor_exact_stem_synonym", 0)


def test_the_index_is_kept_and_rebuilt_when_damaged_or_stale(small_language, cache, caplog):
    def indexed(expected):
        caplog.clear()
        assert meteor("beside", "next to", small_language) == ("meteor", expected)
        return "Indexing" in caplog.text

    caplog.set_level(logging.INFO, "mirrorlab")
    assert indexed(0.6)
    assert not indexed(0.6)
    (index,) = cache.rglob("*.npz")
    index.write_bytes(index.read_bytes()[:200])
    assert indexed(0.6)
    (small_language / "data/paraphrase-en.gz").write_bytes(gzip.compress(b"0.5\nnear\nbeside\n", mtime=0))
    assert indexed(0)


def test_a_cache_that_cannot_be_written_costs_no_score(small_language, cache, caplog):
    cache.write_bytes(b"a file where the folder should be")
    assert meteor("beside", "next to", small_language) == ("meteor", 0.6)
    assert "MIRRORLAB_CACHE" in caplog.text


@pytest.mark.parametrize(
    "table", [b"plain text", gzip.compress(b"0.5\na\nb\n" * 9, mtime=0)[:-9], gzip.compress(b"0.5\na\n", mtime=0)]
)
def test_a_damaged_table_is_refused(small_language, table):
    (small_language / "data/paraphrase-en.gz").write_bytes(table)
    with pytest.raises(InputError, match="not a whole METEOR paraphrase table"):
        meteor("a", "a", small_language)


def test_a_wrong_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no METEOR data"):
        meteor("a", "a", tmp_path)


def test_batches_do_not_change_scores(small_language, candidates, references, monkeypatch):
    together = score_each(candidates, references, ["meteor"], meteor_data=small_language)
    monkeypatch.setattr("mirrorlab.eval.captions.metrics.meteor.metric._BATCH_CELLS", 1)
    assert score_each(candidates, references, ["meteor"], meteor_data=small_language) == together


def test_meteor_is_version_1_5_and_says_so(toolkit, cli, save):
    ours, theirs = (
        save("a.json", {"1": "the cat was sat on the mat"}),
        save("b.json", {"1": ["the cat sat on the mat"]}),
    )
    score = json.loads(cli("score", "captions", ours, theirs, "--metrics", "meteor", "--json").out)["scores"]["meteor"]
    assert score["value"] == pytest.approx(0.51196, abs=5e-6)
    assert score["protocol"]["stages"] == ["exact", "stem", "synonym", "paraphrase"]
    notice = cli("score", "captions", ours, theirs, "--metrics", "meteor").err
    assert "METEOR 1.5" in notice
    assert "exact, stem, synonym, paraphrase" in notice
