import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mirrorlab.common.errors import InputError
from mirrorlab.eval.captions import (
    DocumentFrequencies,
    compare_captions,
    document_frequencies,
    perplexity,
    score_captions,
    score_each,
    score_references,
)

FAST = ["bleu", "rouge", "cider", "cider_d"]


def values(*arguments, **options):
    return {name: score.value for name, score in score_captions(*arguments, **options).items()}


@pytest.mark.parametrize(
    ("metric", "ours", "theirs", "expected"),
    [  # the first six are the worked examples of Lin 2004
        ("rouge_l", "police kill the gunman", "police killed the gunman", 3 / 4),
        ("rouge_l", "the gunman kill police", "police killed the gunman", 2 / 4),
        ("rouge_s", "police kill the gunman", "police killed the gunman", 3 / 6),
        ("rouge_s", "the gunman police killed", "police killed the gunman", 2 / 6),
        ("rouge_w", "a b c d h i k", "a b c d e f g", 4 / 7),
        ("rouge_w", "a h b k c i d", "a b c d e f g", 4 ** (1 / 1.2) / 7),
        ("rouge_1", "the the the cat", "the cat sat down", 2 / 4),
        ("rouge_2", "police kill the gunman", "police killed the gunman", 1 / 3),
        ("rouge_1", "a dog", "a dog runs fast", 2.44 * 0.5 / (0.5 + 1.44)),
        ("bleu_1", "a dog", "a dog runs fast", math.exp(-1)),
    ],
)
def test_worked_examples(metric, ours, theirs, expected):
    assert values({1: ours}, {1: [theirs]}, [metric])[metric] == pytest.approx(expected)


def test_only_cider_d_clips_repeats_and_penalises_length():
    each = score_each({1: "dog dog dog", 2: "cat"}, {1: ["dog"], 2: ["cat"]}, ["cider", "cider_d"])
    assert each["cider"][1] == pytest.approx(10 / 4)
    assert each["cider_d"][1] == pytest.approx(10 / 4 / 3 * math.exp(-4 / 72))


sentences = st.lists(st.sampled_from(["a", "dog", "dogs", "runs", "..."]), max_size=6).map(" ".join)


@given(st.lists(st.tuples(sentences, st.lists(sentences.filter(bool), min_size=1, max_size=3)), min_size=1, max_size=4))
def test_scores_stay_in_range_and_ignore_order_and_the_type_of_ids(pictures):
    ours, theirs = ({n: picture[side] for n, picture in enumerate(pictures)} for side in (0, 1))
    scores = score_captions(ours, theirs, FAST)
    assert scores == score_captions({str(n): ours[n] for n in reversed(ours)}, theirs, FAST)
    assert all(0 <= score.value <= (10 if "cider" in name else 1) + 1e-9 for name, score in scores.items())


def test_diversity_needs_no_references():
    ours = {1: "A dog runs.", 2: "a dog runs", 3: "a man with a", 4: "cat"}
    expected = {"vocabulary": 6, "distinct": 0.75, "length": 2.75, "dangling": 0.25, "novel": 0.5}
    assert values(ours, None, training=["a DOG runs!"]) == pytest.approx(expected)


def test_people_are_never_scored_against_their_own_caption():
    references = {1: ["red", "green", "blue"], 2: ["one dog", "one dog"], 3: ["alone"]}
    people = score_references(references, ["rouge_l"])["rouge_l"]
    assert (people.value, people.protocol["pictures"], people.protocol["references"]) == (0.5, 2, 3)
    assert score_captions(dict.fromkeys(references, "x"), references, ["rouge_l"], people=True)["rouge_l"].real == 0.5
    with pytest.raises(InputError, match="two or more"):
        score_references({1: ["alone"]})


def test_the_protocol_follows_the_references_and_not_the_system(candidates, references):
    def protocol(ours, theirs):
        return score_captions(ours, theirs, ["bleu_4"])["bleu_4"].protocol

    assert protocol(candidates, references) == protocol(dict.fromkeys(candidates, "other"), references)
    assert protocol(candidates, references) != protocol(candidates, references | {1: ["a", "b", "c"]})


def hits(flags):
    return {n: "yes" if flag else "no" for n, flag in enumerate(flags)}


def test_the_interval_of_a_share_is_the_binomial_one():
    score = score_captions(hits([0, 1] * 200), {n: ["yes"] for n in range(400)}, ["rouge_l"])["rouge_l"]
    assert score.interval == pytest.approx((0.5 - 1.96 * 0.025, 0.5 + 1.96 * 0.025), abs=0.007)


def test_the_paired_test_is_the_sign_test_and_sees_what_separate_intervals_hide():
    references = {n: ["yes"] for n in range(210)}
    first, second = hits([0, 1] * 100 + [1] * 9 + [0]), hits([0, 1] * 100 + [0] * 9 + [1])
    gap = compare_captions(first, second, references, ["rouge_l"])["rouge_l"]
    assert gap.value == pytest.approx(8 / 210)
    assert gap.p_value == pytest.approx(2 * 11 / 1024, abs=0.005)
    assert 0 < gap.interval[0] < gap.value < gap.interval[1] < 0.08
    same = compare_captions(first, first, references, ["bleu_1"])["bleu_1"]
    assert (same.value, same.interval, same.p_value) == (0, (0, 0), 1)


def test_saved_frequencies_give_one_caption_the_score_it_has_in_the_set(candidates, references, tmp_path):
    document_frequencies(references).save(tmp_path / "df.json")
    for metric, each in score_each(candidates, references, ["cider", "cider_d"]).items():
        alone = values({2: candidates[2]}, references, [metric], frequencies=tmp_path / "df.json")
        assert alone[metric] == pytest.approx(each[2])
    with pytest.raises(InputError, match="counted on ptb tokens"):
        values(candidates, references, ["cider"], frequencies=tmp_path / "df.json", tokenizer="spaces")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\x80\x04", "not a file of"),
        ([], "not a file of"),
        ({"format": "mirrorlab-document-frequencies", "version": 2}, "upgrade"),
    ],
)
def test_other_files_are_not_taken_for_frequencies(save, content, message):
    with pytest.raises(InputError, match=message):
        DocumentFrequencies.load(save("df.json", content))


def test_perplexity_weighs_tokens_not_captions():
    score = perplexity(np.array([3 * math.log(2), math.log(32)]), [3, 1], protocol={"vocabulary": 9})
    assert score.value == pytest.approx(4)
    assert score.interval == pytest.approx((2, 32))
    assert score.protocol["vocabulary"] == 9


@pytest.mark.parametrize(("nll", "tokens"), [([], []), ([1], [1, 2]), ([-1], [1]), ([math.nan], [1]), ([1], [0])])
def test_perplexity_refuses_what_is_no_likelihood(nll, tokens):
    with pytest.raises(InputError):
        perplexity(nll, tokens)


@pytest.mark.parametrize(
    ("ours", "theirs", "metrics", "message"),
    [
        ({}, {1: ["a"]}, FAST, "no captions"),
        ({2: "a"}, {1: ["a"]}, FAST, "no references: '2'"),
        ({1: "a"}, {1: [" "]}, FAST, "no references"),
        ({1: "a", "1": "b"}, {1: ["a"]}, FAST, "twice"),
        ({1: None}, {1: ["a"]}, FAST, "not text"),
        ({1: ["a", "b"]}, {1: ["a"]}, FAST, "exactly one"),
        (["a"], {1: ["a"]}, FAST, "mapping"),
        ({1: "a"}, {1: ["a"]}, ["blue_4"], "Did you mean 'bleu_4'"),
        ({1: "a"}, None, ["bleu_4"], "needs references"),
        ({1: "a"}, {1: ["a"]}, ["novel"], "training captions"),
    ],
)
def test_bad_input_is_named(ours, theirs, metrics, message):
    with pytest.raises(InputError, match=message):
        score_captions(ours, theirs, metrics)


def test_a_caption_that_stops_mid_phrase_loses_and_is_counted(references):
    references[4] = ["a man with a dog"]
    cut, whole = (
        score_each(dict.fromkeys(references, text), references, ["cider_d", "dangling"])
        for text in ("a man with a", "a man with a dog")
    )
    assert cut["cider_d"][4] < whole["cider_d"][4]
    assert (cut["dangling"][4], whole["dangling"][4]) == (1, 0)
