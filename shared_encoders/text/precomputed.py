"""Sentence vectors that another program computed, such as skip-thought's or StackGAN's."""

from pathlib import Path

import torch
from torch import nn

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.batches import Text
from mirrorlab.corpus.vocabulary import Vocabulary, detokenize
from mirrorlab.shared_encoders.text.encoder import TextEncoder, TextFeatures, TextOptions
from mirrorlab.shared_encoders.text.vectors import read_vectors
from mirrorlab.training.settings import Width

PROTOCOL_WORDS = 18  # no published protocol cuts its captions shorter


class Precomputed(TextEncoder):
    """Looks each caption up. Vectors of `text.width` pass as they are, and others through a learned projection.

    The vectors say nothing of single words, so `embedding` holds a fixed random code for each.
    """

    reads_unknown_words = True
    gives_words = False

    class Options(TextOptions):
        embedding: Width = 300

    def __init__(self, settings: Options, vocabulary: Vocabulary) -> None:
        super().__init__()
        assert settings.vectors is not None
        self.vectors = read_vectors(Path(settings.vectors))
        self.cut_at = min(settings.max_words, PROTOCOL_WORDS)
        self.embedding = nn.Embedding.from_pretrained(torch.randn(len(vocabulary), settings.embedding))
        given = self.vectors.width
        self.to_sentence = nn.Identity() if given == settings.width else nn.Linear(given, settings.width)

    @classmethod
    def check(cls, settings: Options) -> None:
        if settings.vectors is None:
            raise InputError("text.encoder=precomputed needs a file of sentence vectors; name it in text.vectors.")

    def forward(self, text: Text) -> TextFeatures:
        mask = text.mask
        rows = []
        for words in text.words:
            if (row := self.vectors.find(words, cut=len(words) >= self.cut_at)) is None:
                raise InputError(
                    f"There is no sentence vector for {detokenize(words)!r}. This model reads precomputed vectors, so "
                    f"it takes only the {len(self.vectors.captions):,} captions that came with one, such as "
                    f"{detokenize(self.vectors.captions[0].split())!r}."
                )
            rows.append(row)
        sentence = self.to_sentence(self.vectors.table[rows].to(mask.device))
        return TextFeatures(sentence, sentence.new_zeros(*mask.shape, sentence.shape[1]), mask)
