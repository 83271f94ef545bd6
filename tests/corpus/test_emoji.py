import pytest

from mirrorlab.corpus.vocabulary import UNKNOWN, Vocabulary, detokenize, tokenize


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a 🔴🔵 shape", "a 🔴 🔵 shape"),
        ("I❤️you", "i ❤ you"),
        ("👍🏽 from 🇫🇷🇩🇪", "👍🏽 from 🇫🇷 🇩🇪"),
        ("a 👩\u200d🚀!", "a 👩\u200d🚀"),
        ("a ■ and a ★", "a ■ and a ★"),
        ("© 90° «turn» € \ufffd", "90 turn"),
    ],
)
def test_emoji_are_words(text, words):
    assert tokenize(text) == tokenize(detokenize(words.split())) == words.split()


def test_captions_that_differ_in_an_emoji_stay_apart_however_rare_it_is():
    vocabulary = Vocabulary.build(["a 🔴 shape", "a 🔵 shape"], min_count=2)
    assert [
        detokenize([vocabulary.words[n] for n in vocabulary.encode(f"a {dot} shape", 9).ids]) for dot in "🔴🔵"
    ] == [
        "a 🔴 shape",
        "a 🔵 shape",
    ]
    assert vocabulary.encode("🟢", 9).ids == [UNKNOWN]


def test_a_vocabulary_without_emoji_passes_over_them():
    stored = Vocabulary(["a", "shape"])
    assert stored.encode("a 🔴 shape 🙂", 2) == ([4, 5], ["a", "shape"], [], [])
