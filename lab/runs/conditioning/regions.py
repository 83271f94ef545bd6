"""Boxes in an image: with relations among them (GCN-LSTM), each with a phrase (DenseCap), or each pair with one."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch

from mirrorlab.caption.captioner import Caption
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.extras.types import Region, enclosing
from mirrorlab.corpus.scenes import following
from mirrorlab.corpus.vocabulary import tokenize
from mirrorlab.eval.captions.metrics.dense import dense_map
from mirrorlab.runs.conditioning.captioner import CaptionerExtras
from mirrorlab.shared_encoders.image import ImageFeatures


class Relations(CaptionerExtras):
    need = "relations"
    percent_of = "captions that name every object, and state a relation that holds"

    def follows(self, said: Sequence[Caption], examples: Sequence[Example], rows: Sequence[int]) -> float:
        return fmean(map(following.relations_hold, (one.text for one in said), examples))

    def shuffled(self, image: ImageFeatures) -> tuple[ImageFeatures, str]:
        if image.boxes is None or image.mask is None:
            return super().shuffled(image)
        order = torch.rand(image.mask.shape, generator=torch.Generator().manual_seed(0)).to(image.mask.device)
        order = (order + ~image.mask).argsort(dim=1)
        return replace(image, boxes=image.boxes.take_along_dim(order[..., None], dim=1)), "with the boxes shuffled"


class Regions(CaptionerExtras):
    need = "regions"
    finds_regions = True
    percent_of = "the best possible mAP, over overlaps of 0.3 to 0.7, where a phrase must be right word for word"

    @property
    def given_fields(self) -> tuple[str, ...]:
        return ()  # it finds the regions itself

    def training_captions(
        self, image: ImageFeatures, examples: Sequence[Example], part: slice, rng: np.random.Generator
    ) -> tuple[ImageFeatures, list[str]]:
        """Phrases take their place, and the features get the phrases' boxes."""
        each = self.settings.caption.captions
        listed = [example.extras.regions for example in examples]
        chosen = [[regions[number] for number in np.resize(rng.permutation(len(regions)), each)] for regions in listed]
        boxes = torch.tensor([[one.box for one in regions] for regions in chosen[part]], device=image.regions.device)
        return replace(image, boxes=boxes), [region.label for regions in chosen for region in regions]

    def follows(self, said: Sequence[Caption], examples: Sequence[Example], rows: Sequence[int]) -> float:
        return dense_map([one.spots for one in said], [*map(self.true_regions, examples)], _word_for_word, [0.5])


class Pairs(Regions):
    """A relation's phrase is its subject's label, its predicate and its object's label."""

    need = "pairs"

    def true_regions(self, example: Example) -> list[Region]:
        objects = example.extras.objects
        ends = ((objects[first], how, objects[second]) for first, how, second in example.extras.relations)
        return [Region(f"{a.label} {how} {b.label}", enclosing(a.box, b.box)) for a, how, b in ends if a.box and b.box]

    def training_captions(
        self, image: ImageFeatures, examples: Sequence[Example], part: slice, rng: np.random.Generator
    ) -> tuple[ImageFeatures, list[str]]:
        """Phrases take their place. The features get the objects' boxes, and the structure of each phrase."""
        most = max(len(example.extras.objects) for example in examples)
        boxes = []
        nodes = []
        phrases = []
        for example in examples:
            objects, relations = example.extras.objects, example.extras.relations
            boxes.append([objects[number % len(objects)].box for number in range(most)])
            for number in np.resize(rng.permutation(len(relations)), self.settings.caption.captions):
                first, how, second = relations[number]
                subject = len(tokenize(objects[first].label))
                nodes.append((first, second, subject, subject + len(tokenize(how))))
                phrases.append(f"{objects[first].label} {how} {objects[second].label}")
        true, structure = (torch.tensor(rows, device=image.regions.device) for rows in (boxes, nodes))
        return replace(image, boxes=true[part], nodes=structure.view(len(examples), -1, 4)[part]), phrases


def _word_for_word(phrases: Sequence[str], references: Sequence[Sequence[str]]) -> list[float]:
    return [tokenize(phrase) in map(tokenize, true) for phrase, true in zip(phrases, references, strict=True)]
