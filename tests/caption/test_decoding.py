from collections import Counter
from itertools import product

import pytest
import torch

from mirrorlab import InputError
from mirrorlab.caption.captioner import Decoding
from mirrorlab.caption.decoding.beam import beam_search
from mirrorlab.caption.decoding.constraints import Constraints, machine_of
from mirrorlab.caption.decoding.sampling import draw_tokens
from mirrorlab.corpus.vocabulary import END, START

WORDS = {"a": 4, "red": 5, "cat": 6}


def phrases(*texts, needed=None):
    every = Constraints.every(texts, {})
    return Constraints(every.phrases, needed or every.needed)


def holds(words, phrase):
    windows = (words[start : start + len(phrase)] for start in range(len(words) - len(phrase) + 1))
    return any(all(word in forms for word, forms in zip(window, phrase, strict=True)) for window in windows)


@pytest.mark.parametrize("model", ["sat", "transformer"])
def test_beam_one_is_greedy(model, build, image):
    captioner = build(model)
    for row, found in enumerate(beam_search(captioner, image, 1, 4)):
        state, tokens = captioner.start(image[[row]]), [START]
        while len(tokens) <= 4 and tokens[-1] != END:
            log_probs, state, _ = captioner.step(state, torch.tensor(tokens[-1:]))
            tokens.append(max([*WORDS.values(), *[END] * (len(tokens) > 1)], key=log_probs[0].__getitem__))
        assert found.ids == [token for token in tokens if token in WORDS.values()]
        assert found.ids == [token for token in draw_tokens(captioner, image[[row]], 1, 4, 0.0)[0][0] if token > END]


@pytest.mark.parametrize("penalty", [0.0, 1.0])
@pytest.mark.parametrize(
    "wanted",
    [
        phrases(),
        phrases("red"),
        phrases("red red cat"),
        phrases("a cat|red", "cat"),
        phrases("red cat", "red a"),
        phrases("a", "red", "cat"),
        phrases("a red", "cat cat", "red cat a", needed=2),
    ],
)
def test_a_wide_beam_equals_exhaustive_search(wanted, penalty, build, image, text):
    captioner = build("m2" if penalty else "updown")
    captions = [words for length in range(1, 5) for words in product(WORDS, repeat=length)]
    captions = [words for words in captions if sum(holds(words, phrase) for phrase in wanted.phrases) >= wanted.needed]
    reading = captioner(image, text(*map(" ".join, captions * 5)))
    best = (reading.nll.sum(dim=1) / reading.counts**penalty).view(5, -1).argmin(dim=1)
    found = captioner.describe_with(image, Decoding(130, 4, penalty), [wanted] * 5)
    assert [tuple(caption.words) for caption in found] == [captions[number] for number in best]


def test_a_batch_with_different_constraints_equals_single_calls(build, image):
    captioner, decoding = build("aoa"), Decoding(2, 6)
    wanted = [phrases("zebra"), phrases(), phrases("red panda", "cat"), phrases("a|cat"), phrases("yak", "a", "red")]
    for row, caption in enumerate(captioner.describe_with(image, decoding, wanted)):
        assert caption.words == captioner.describe_with(image[[row]], decoding, [wanted[row]])[0].words
        assert all(holds(caption.words, phrase) for phrase in wanted[row].phrases)
        assert {*caption.words} <= {*WORDS, *wanted[row].words}


def test_three_words_make_eight_states_and_a_phrase_adds_its_own():
    ids = {word: number for number, word in enumerate("uvwxyz", 4)}
    assert len(machine_of(phrases("x", "y", "z"), ids).met) == 8
    assert len(machine_of(phrases("u v w", "y", "z"), ids).met) == 8 + 2 * 4


def test_constraints_that_do_not_fit_are_met_as_far_as_they_can_be(build, image):
    for caption in build().describe_with(image, Decoding(3, 2), [phrases("a", "red", "cat")] * 5):
        assert len({*caption.words}) == 2


@pytest.mark.parametrize(("texts", "said"), [("abcd", "3 phrases"), (["a b c d"], "1 to 3"), (["?"], "has 0")])
def test_what_cannot_be_included_is_refused(texts, said):
    with pytest.raises(InputError, match=said):
        Constraints.every(texts, {})


@pytest.mark.parametrize("beam", [1, 5])
def test_a_model_that_never_ends_still_gives_a_caption_and_its_attention(build, image, beam):
    captioner = build()
    captioner.output.bias.data[END] = -torch.inf
    for found in beam_search(captioner, image, beam, 3):
        assert len(found.ids) == 3
        torch.testing.assert_close(found.attention.sum(dim=1), torch.ones(3))


@pytest.mark.parametrize("temperature", [1.0, 0.3])
def test_sampling_follows_the_models_distribution(temperature, build, image):
    captioner = build(sharpness=1.5)
    log_probs = captioner.step(captioner.start(image[:1]), torch.tensor([START]))[0][0, 4:]
    drawn = Counter(draw_tokens(captioner, image[:1], 4000, 1, temperature)[0][:, 0].tolist())
    assert drawn.keys() <= {*WORDS.values()}
    expected = (log_probs / temperature).softmax(dim=0).tolist()
    assert [drawn[token] / 4000 for token in WORDS.values()] == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("penalty", [0.0, 1.0])
@pytest.mark.parametrize("wanted", [phrases(), phrases("red", "a cat")])
def test_asking_for_ends_rarely_as_on_a_gpu_changes_no_caption(wanted, penalty, build, image, monkeypatch):
    captioner = build("updown")

    def decoded():
        torch.manual_seed(0)
        drawn = captioner.describe(image, Decoding(1, 12, temperature=1.0))
        return [*captioner.describe_with(image, Decoding(3, 12, penalty), [wanted] * 5), *drawn]

    expected = decoded()
    for module in ("beam", "sampling"):
        monkeypatch.setattr(f"mirrorlab.caption.decoding.{module}.checks_for_ends", lambda word, _: word == 7)
    for found, one in zip(decoded(), expected, strict=True):
        assert found.words == one.words
        torch.testing.assert_close(found.attention, one.attention)
