import pytest
import torch
from torch import nn

from mirrorlab.caption.embeddings import EMBEDDINGS, WordLayers
from mirrorlab.corpus.vocabulary import Vocabulary

VOCABULARY = Vocabulary(["a", "red", "cat"])
STORED_KEYS = {
    "shared": "to_word.0.weight to_word.0.bias to_word.1.weight to_word.1.bias output.weight output.bias",
    "own": "embedding.weight output.weight output.bias",
    "tied": "word_bias embedding.weight",
    "vectors": "word_bias table to_word.weight to_word.bias to_vector.weight to_vector.bias",
}


@pytest.fixture
def built(tmp_path):
    def make(name):
        (tmp_path / "glove.txt").write_text("a 1 0 2\ncat 0 3 1\nzebra 2 2 0\n", encoding="utf-8")
        embedding = EMBEDDINGS[name](VOCABULARY, 8, str(tmp_path / "glove.txt"))
        layers = WordLayers()
        embedding.build_input(layers, nn.Embedding(len(VOCABULARY), 5))
        embedding.build_output(layers)
        embedding.prepare(layers)
        return embedding, layers

    return make


@pytest.mark.parametrize("name", EMBEDDINGS)
def test_the_stored_keys_stay(name, built):
    _, layers = built(name)
    assert list(layers.state_dict()) == STORED_KEYS[name].split()


@pytest.mark.parametrize("name", EMBEDDINGS)
def test_novel_words_are_read_and_scored_and_change_no_other_words_probability(name, built):
    embedding, layers = built(name)
    hidden = torch.randn(3, 8)
    plain = embedding.log_probs(layers, hidden)
    torch.testing.assert_close(plain.exp().sum(dim=1), torch.ones(3))

    layers.novel = embedding.novel_vectors(layers, ["zebra", "yak"])
    known, novel = embedding.log_probs(layers, hidden).split([len(VOCABULARY), 2], dim=1)
    zebra, yak = embedding.embed(layers, len(VOCABULARY) + torch.arange(2))
    assert torch.equal(known, plain)
    assert (novel <= 0).all()
    assert torch.allclose(zebra, yak, atol=1e-5) == (name != "vectors")  # only pretrained vectors tell them apart
