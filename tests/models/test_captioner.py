from itertools import product

import pytest
import torch

from mirrorlab.caption.captioner import CaptionSettings, shifted
from mirrorlab.caption.sat import ShowAttendTell
from mirrorlab.caption.search import beam_search
from mirrorlab.corpus.vocabulary import END, PAD, START
from mirrorlab.shared_encoders.trunks import ImageFeatures

WORDS = (4, 5, 6)


def features(regions):
    return ImageFeatures([], regions, regions.mean(dim=1))


@pytest.fixture
def image():
    return features(3 * torch.randn(5, 4, 6))


@pytest.fixture
def captioner(image, vocabulary):
    model = ShowAttendTell(CaptionSettings(width=8, hidden=8), image, torch.nn.Embedding(len(vocabulary), 4), 4)
    for weight in model.parameters():
        weight.data *= 4  # so that an untrained model has opinions
    return model.eval()


def walk(captioner, image, tokens):
    """Log-probabilities [B, T, V] after each of the tokens."""
    state, outputs = captioner.start(image), []
    for token in tokens:
        log_probs, state, _ = captioner.step(state, torch.full((len(image.regions),), token))
        outputs.append(log_probs)
    return torch.stack(outputs, dim=1)


def test_the_captioner_cannot_see_the_word_it_predicts(captioner, image, text):
    first, second = (captioner(image, text(*[caption] * 5)).log_probs for caption in ("a c a a", "a c left c"))
    assert torch.equal(first[:, :3], second[:, :3])  # position 2 predicts the first word that differs
    assert not torch.allclose(first[:, 3], second[:, 3])


def test_teacher_forcing_equals_stepping(captioner, image, text):
    torch.testing.assert_close(captioner(image, text(*["a c"] * 5)).log_probs, walk(captioner, image, [START, 4, 6]))


def test_a_caption_that_was_cut_is_not_taught_to_end(text):
    assert shifted(text("a", "a c c", max_words=2))[1].tolist() == [[4, END, PAD], [4, 6, PAD]]


def test_redescription_passes_gradient_to_the_picture_and_ignores_padding(captioner, image, text):
    regions = image.regions[:2].requires_grad_()
    nll = captioner.nll(features(regions), text("a", "a c left c"))
    assert torch.autograd.grad(nll[0], regions)[0].flatten(1).any(dim=1).tolist() == [True, False]
    torch.testing.assert_close(nll[:1], captioner.nll(features(regions[:1]), text("a")))


def test_beam_one_is_greedy(captioner, image):
    for row, found in enumerate(beam_search(captioner, image, 1, 4)):
        tokens = [START]
        while len(tokens) <= 4 and tokens[-1] != END:
            log_probs = walk(captioner, image, tokens)[row, -1]
            tokens.append(max((*WORDS, END) if len(tokens) > 1 else WORDS, key=log_probs.__getitem__))
        assert found.ids == [token for token in tokens if token in WORDS]


@pytest.mark.parametrize("penalty", [0.0, 1.0])
def test_a_wide_beam_equals_exhaustive_search(captioner, image, penalty):
    captions = [list(ids) for length in (1, 2, 3) for ids in product(WORDS, repeat=length)]
    ranks = [
        walk(captioner, image, [START, *ids])[:, range(len(ids) + 1), [*ids, END]].sum(dim=1)
        / (len(ids) + 1) ** penalty
        for ids in captions
    ]
    best = [captions[number] for number in torch.stack(ranks).argmax(dim=0)]
    assert [found.ids for found in beam_search(captioner, image, 130, 3, penalty)] == best


def test_a_batch_equals_single_calls(captioner, image):
    together = beam_search(captioner, image, 3, 5)
    assert len({tuple(found.ids) for found in together}) > 1
    for found, regions in zip(together, image.regions, strict=True):
        (alone,) = beam_search(captioner, features(regions[None]), 3, 5)
        assert found.ids == alone.ids
        torch.testing.assert_close(found.attention, alone.attention)


@pytest.mark.parametrize("beam", [1, 5])
def test_a_model_that_never_ends_still_gives_a_caption_and_its_attention(captioner, image, beam):
    captioner.output.bias.data[END] = -torch.inf
    for found in beam_search(captioner, image, beam, 3):
        assert len(found.ids) == 3
        torch.testing.assert_close(found.attention.sum(dim=1), torch.ones(3))
