import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from mirrorlab.corpus.batches import Pairs
from mirrorlab.corpus.examples import Example
from mirrorlab.shared_encoders.damsm import Damsm, contrast
from mirrorlab.shared_encoders.folding import fold_normalisation
from mirrorlab.shared_encoders.image import BackboneSettings, ImageFeatures, SmallBackbone
from mirrorlab.shared_encoders.image.cache import cached_features
from mirrorlab.shared_encoders.text import BiLSTM, TextSettings
from mirrorlab.training.randomness import rows_at


@pytest.fixture
def encoder(vocabulary):
    return BiLSTM(TextSettings(embedding=5, width=6), vocabulary).eval()


@pytest.fixture
def pairs(vocabulary):
    described = [("a", "rose"), ("c", "rose"), ("left", None), ("left", None), ("a c", None)]
    examples = [Example(str(n), None, (caption,), label) for n, (caption, label) in enumerate(described)]
    pixels = np.random.default_rng(0).integers(256, size=(5, 16, 16, 3), dtype=np.uint8)
    return Pairs(examples, pixels, vocabulary, 4, torch.device("cpu"))


def test_two_lstms_equal_one_on_packed_sequences(encoder, text):
    batch, plain = text("a c", "c left a a", "left"), nn.LSTM(5, 3, batch_first=True, bidirectional=True)
    backward = {f"{name}_reverse": weight for name, weight in encoder.back.state_dict().items()}
    plain.load_state_dict(encoder.ahead.state_dict() | backward)
    packed = nn.utils.rnn.pack_padded_sequence(encoder.embedding(batch.ids), [2, 4, 1], True, enforce_sorted=False)
    words, (last, _) = plain(packed)
    torch.testing.assert_close(encoder(batch).words, nn.utils.rnn.pad_packed_sequence(words, batch_first=True)[0])
    torch.testing.assert_close(encoder(batch).sentence, torch.cat([*last], dim=1))


def test_batched_word_scores_equal_the_equations_pair_by_pair(encoder, text):
    image, features = (
        ImageFeatures([], torch.randn(2, 4, 7), torch.randn(2, 7)),
        encoder(text("a c", "c left a a", "a")),
    )
    damsm = Damsm(image, 6, (4.0, 5.0, 10.0))
    scores = damsm.word_scores(image, features)
    for picture, regions in enumerate(damsm.to_regions(image.regions)):
        for caption, (words, mask) in enumerate(zip(features.words, features.mask, strict=True)):
            context = (4 * (words[mask] @ regions.T).softmax(dim=0)).softmax(dim=1) @ regions
            expected = (5 * F.cosine_similarity(context, words[mask])).exp().sum().log()
            torch.testing.assert_close(scores[picture, caption], expected)


def test_the_same_class_or_caption_is_no_negative(pairs):
    alike = pairs.batch(np.arange(5), np.random.default_rng(0)).alike
    assert alike.nonzero().tolist() == [[0, 1], [1, 0], [2, 3], [3, 2]]
    logits = torch.randn(5, 5)
    assert contrast(logits + 9 * alike, alike) == contrast(logits, alike)
    assert contrast(logits + 9 * alike, torch.zeros_like(alike)) > contrast(logits, alike) + 5


def test_cached_features_are_those_of_the_backbone(pairs):
    backbone, passes = SmallBackbone(BackboneSettings(width=4), 16).eval(), []
    batch = pairs.batch(np.array([3, 1]), np.random.default_rng(0))
    for _ in range(2):
        cached = cached_features(backbone, pairs, "test", passes.append)(batch)
        torch.testing.assert_close(cached.regions, backbone(batch.images).regions, atol=2e-3, rtol=2e-3)
    assert passes == [5]


@pytest.mark.parametrize("follows", [True, False])
def test_normalisation_is_folded_only_where_it_follows_its_convolution(follows):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2d(3, 3, 3), nn.BatchNorm2d(3)
            self.norm.running_mean.normal_()

        def forward(self, x):
            return [self.norm(self.conv(x)) if follows else self.conv(self.norm(x))]

    block, example = Block().eval(), torch.randn(1, 3, 8, 8)
    expected = block(example)
    fold_normalisation(block, torch.randn(1, 3, 8, 8))
    torch.testing.assert_close(block(example), expected)
    assert isinstance(block.norm, nn.Identity) == follows


def test_each_epoch_is_a_new_shuffle_of_everything():
    first, second = (
        np.concatenate([rows_at(step, 12, 4, "key") for step in steps]) for steps in (range(3), range(3, 6))
    )
    assert sorted(first) == sorted(second) == list(range(12))
    assert list(first) != list(second)
