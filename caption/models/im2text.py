"""Im2Text (Ordonez et al. 2011) with consensus (Devlin et al. 2015): borrow a caption from the nearest images."""

import json
import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from mirrorlab.caption.captioner import Caption, Captioner, CaptionerSpec, Decoding, register_captioner
from mirrorlab.caption.settings import CaptionOptions
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.vocabulary import tokenize
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.training.settings import Limit

CHUNK = 256
ORDERS = 3
Gram = tuple[str, ...]


def _grams(words: Sequence[str]) -> list[Gram]:
    return [tuple(words[start : start + n]) for n in range(1, ORDERS + 1) for start in range(len(words) - n + 1)]


def _take_sizes(model: "Im2Text", weights: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Its buffers are as long as the data that it remembers."""
    for name in ("keys", "captions"):
        if prefix + name in weights and weights[prefix + name].shape[1:] == model.get_buffer(name).shape[1:]:
            setattr(model, name, torch.empty_like(weights[prefix + name], device=model.keys.device))
    vars(model).pop("memory", None)


@register_captioner("retrieval")
class Im2Text(Captioner):
    """Of the neighbours' captions it says the one that agrees most with all of theirs, by tf-idf of n-grams."""

    decodes = False
    stores_captions = True
    trains_backbone = False
    no_likelihood = "it only copies training captions, and so gives no likelihood of others"
    keys: Tensor  # [M, C]: the training images, as unit vectors
    captions: Tensor  # their captions, as the bytes of a JSON list of lists

    class Options(CaptionOptions):
        neighbours: Annotated[int, Field(gt=0), Limit(10_000)] = 30
        """The number of nearest training images among whose captions the captioner chooses."""

    def __init__(self, settings: Options, spec: CaptionerSpec) -> None:
        super().__init__(settings, spec)
        self.register_buffer("keys", torch.zeros(0, spec.probe.pooled.shape[-1], dtype=torch.float16))
        self.register_buffer("captions", torch.zeros(0, dtype=torch.uint8))
        self.register_load_state_dict_pre_hook(_take_sizes)

    @staticmethod
    def learns(settings: Options) -> bool:
        return False

    def prepare(self, examples: Sequence[Example], features: Callable[[slice], ImageFeatures]) -> None:
        pooled = [features(slice(start, start + CHUNK)).pooled for start in range(0, len(examples), CHUNK)]
        text = bytearray(json.dumps([example.captions for example in examples]).encode())
        keys = F.normalize(torch.cat(pooled), dim=1).half()
        self.load_state_dict({"keys": keys, "captions": torch.frombuffer(text, dtype=torch.uint8)})

    @cached_property
    def memory(self) -> tuple[list[list[list[str]]], Counter[Gram]]:
        """Each image's captions as words, and in how many images each n-gram occurs."""
        stored = json.loads(self.captions.cpu().numpy().tobytes())
        captions = [[words for words in map(tokenize, own) if words] for own in stored]
        return captions, Counter(gram for own in captions for gram in {g for words in own for g in _grams(words)})

    def _consensus(self, candidates: Sequence[Sequence[str]], votes: Sequence[float]) -> int:
        captions, images_with = self.memory
        columns = dict[Gram, int]()
        rows, places = np.array(
            [(row, columns.setdefault(g, len(columns))) for row, words in enumerate(candidates) for g in _grams(words)]
        ).T
        rarity = np.array([math.log((len(captions) + 1) / images_with[gram]) for gram in columns])
        weights = rarity[places] / np.sqrt(np.bincount(rows, rarity[places] ** 2))[rows]
        total = np.bincount(places, weights * np.array(votes)[rows])  # the sum of all candidates' unit vectors
        return int(np.bincount(rows, weights * (total[places] - weights * np.array(votes)[rows])).argmax())

    @torch.no_grad()
    def describe(self, image: ImageFeatures, decoding: Decoding) -> list[Caption]:
        cosines = F.normalize(image.pooled, dim=1) @ self.keys.float().T
        closeness, nearest = cosines.topk(min(self.settings.neighbours, len(self.keys)), dim=1)
        said = []
        for near, rows in zip(closeness.clamp(0, 1).tolist(), nearest.tolist(), strict=True):
            offers = [(words, cosine) for cosine, row in zip(near, rows, strict=True) for words in self.memory[0][row]]
            said.append(Caption(*offers[self._consensus(*zip(*offers, strict=True))]))
        return said
