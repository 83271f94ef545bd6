"""The abstract scene graph that says which objects, attributes and relations a caption is to name (ASG2Caption)."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch

from mirrorlab.caption.abstract_graph import NODES, WHOLE_IMAGE, graph_of, node_count, nodes_of
from mirrorlab.caption.captioner import Caption
from mirrorlab.caption.phrases import captions_of, word_classes
from mirrorlab.common.errors import InputError
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.extras.types import Extras
from mirrorlab.corpus.scenes import following
from mirrorlab.runs.conditioning.captioner import CaptionerExtras, Extract
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.shared_encoders.image.cache import FeatureLookup

HELD_OUT_OBJECTS = 3


def _with_graphs(image: ImageFeatures, graphs: Sequence[Extras]) -> ImageFeatures:
    nodes = torch.stack([nodes_of(graph if graph.objects else WHOLE_IMAGE) for graph in graphs])
    return replace(image, nodes=nodes.to(image.regions.device))


class AbstractGraph(CaptionerExtras):
    """In training a caption gives its own graph. A held-out image's is that of its annotations, without a caption."""

    need = "abstract graph"
    percent_of = "captions that name just the graph's objects, attributes and relations, in its order and rightly"
    classes: dict[str, int]  # of the training captions' words

    def prepare(self, train: Sequence[Example]) -> None:
        self.classes = word_classes(captions_of(train))

    def features(self, cached: Callable[[bool], FeatureLookup], examples: Sequence[Example]) -> FeatureLookup:
        plain = cached(False)
        graphs = [example.extras.largest(HELD_OUT_OBJECTS) for example in examples]
        return FeatureLookup(lambda rows: _with_graphs(plain.at(rows), [graphs[row] for row in rows]), plain.prefetch)

    def training_captions(
        self, image: ImageFeatures, examples: Sequence[Example], part: slice, rng: np.random.Generator
    ) -> tuple[ImageFeatures, list[str]]:
        _, captions = super().training_captions(image, examples, part, rng)
        chosen = zip(captions[part], examples[part], strict=True)
        return _with_graphs(image, [graph_of(text, one.extras.objects, self.classes) for text, one in chosen]), captions

    def from_user(self, image: ImageFeatures, given: Sequence[Extras], extract: Extract) -> ImageFeatures:
        for graph in given:
            if lacking := [one.label for one in graph.objects if one.box is None]:
                raise InputError(f"This captioner finds each object by its box, and {lacking[0]!r} has none.")
            if (count := node_count(graph)) > NODES:
                raise InputError(f"A graph may have {NODES} objects, attributes and relations in all, not {count}.")
        return _with_graphs(image, given)

    def for_timing(self, image: ImageFeatures) -> ImageFeatures:
        return _with_graphs(image, [WHOLE_IMAGE] * len(image.regions))

    def follows(self, said: Sequence[Caption], examples: Sequence[Example], rows: Sequence[int]) -> float:
        return fmean(map(following.graph_named, (one.text for one in said), examples))

    def shuffled(self, image: ImageFeatures) -> tuple[ImageFeatures, str]:
        assert image.nodes is not None
        return replace(image, nodes=image.nodes.roll(1, 0)), "with another image's graph"
