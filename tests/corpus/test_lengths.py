from mirrorlab.common.limits import CHOSEN_WORDS
from mirrorlab.corpus.lengths import choose_max_words, truncation


def words(count, last="end"):
    return " ".join(["word"] * (count - 1) + [last])


def test_the_chosen_length_lies_between_the_preset_and_the_limit():
    assert choose_max_words([words(5)] * 9, 20) == 20
    assert choose_max_words([words(5), words(47)], 20) == 47
    assert choose_max_words([words(900)], 20) == CHOSEN_WORDS
    assert choose_max_words([words(900)], 400) == 400
    assert choose_max_words([], 20) == 20


def test_a_few_long_captions_do_not_set_the_length():
    assert choose_max_words([words(30)] * 95 + [words(200)] * 5, 20) == 30
    assert choose_max_words([words(30)] * 94 + [words(200)] * 6, 20) == 200


def test_what_is_cut_is_counted():
    cut = truncation([words(6, "red"), words(7, "blue"), "one two three four five", "short", "short"], 4)
    assert (cut.captions_cut, cut.words_cut, cut.words, cut.made_identical, cut.longest) == (3, 6, 20, 2, 7)
    assert cut.serious
    assert "3 of 5 captions are longer than text.max_words (4)" in cut.message


def test_captions_that_were_always_the_same_are_not_made_so():
    assert truncation([words(6), words(6)], 4).made_identical == 0
    whole = truncation([words(4)], 4)
    assert not whole.serious
    assert whole.message == "No caption is longer than text.max_words (4)."
