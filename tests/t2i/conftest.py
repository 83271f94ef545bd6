import pytest
import torch

from mirrorlab.corpus.batches import Text
from mirrorlab.corpus.vocabulary import Vocabulary


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


@pytest.fixture
def vocabulary():
    return Vocabulary(["a", "left", "c"])


@pytest.fixture
def text(vocabulary):
    return lambda *captions, max_words=6: Text.encode(captions, vocabulary, max_words, torch.device("cpu"))
