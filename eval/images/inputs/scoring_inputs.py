"""What a metric is given: the generated images, their captions, and the real side."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any, TypeVar

import numpy as np

from mirrorlab.common.errors import InputError, log
from mirrorlab.common.files import key_of
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.io.folders import split_named
from mirrorlab.eval.images.features import FeatureExtractor
from mirrorlab.eval.images.inputs.boxes import Layouts
from mirrorlab.eval.images.inputs.pairing import NameIndex, Pairing, tidy
from mirrorlab.eval.images.inputs.sets import ImageSet
from mirrorlab.eval.images.inputs.statistics import FidStatistics
from mirrorlab.eval.images.pixels import ImageInput
from mirrorlab.eval.images.protocols import Protocol
from mirrorlab.eval.score import Score, Scores, stating

Item = TypeVar("Item")
Repeated = Callable[[], tuple[Sequence[ImageInput], Sequence[int]]]
"""Generates several images for each of some prompts, and gives each image's prompt by number."""


def spread(items: Sequence[Item], count: int) -> list[Item]:
    """At most `count` items, evenly spaced."""
    return [items[round(at)] for at in np.linspace(0, len(items) - 1, min(count, len(items)))]


def held_out_protocol(split: str, examples: Sequence[Example]) -> dict[str, str]:
    """The protocol entries that identify a data set's held-out examples."""
    return {"split": split, "examples": key_of([(example.id, example.captions) for example in examples])}


@dataclass(frozen=True)
class TrainingPairs:
    """Real examples outside the held-out split. `open` frames their images as the held-out ones, on first use."""

    examples: Sequence[Example]
    open: Callable[[Sequence[Example]], ImageSet]

    @cached_property
    def images(self) -> ImageSet:
        return self.open(self.examples)

    def sample(self, count: int) -> "TrainingPairs":
        return TrainingPairs(spread(self.examples, count), self.open)


@dataclass(frozen=True)
class Reference:
    """The real side of a scoring. It does not depend on the generated images, so it can be prepared before them."""

    images: ImageSet | None = None
    statistics: FidStatistics | None = None
    statistics_network: str | None = None  # the one network that `statistics` serve, where there are `images` too
    title: str | None = None  # the name of the folder or file
    official: bool = False  # whether the statistics count as those that a published protocol names
    held_out: Mapping[str, str] = field(default_factory=dict)  # protocol entries, where `images` are a data set's
    training: TrainingPairs | None = None  # of that data set
    fit_on: TrainingPairs | None = None  # for a fitted judge, in place of `training`
    samples: int = 0  # the generated images, where they are more than the held-out ones

    @cached_property
    def baseline(self) -> TrainingPairs | None:
        """As many training pairs as there are images to score. What they score is a distance's `real` value."""
        return self.training.sample(max(len(self.images), self.samples)) if self.training and self.images else None

    def statistics_for(self, network: FeatureExtractor) -> FidStatistics | None:
        return self.statistics if self.statistics_network in (None, network.name) else None

    def protocol(self, statistics: FidStatistics | None = None) -> dict[str, Any]:
        """The entries that identify the real images, or these `statistics` of them."""
        if statistics is not None and self.title is None:
            return {"reference": f"statistics {statistics.digest()}"}
        source = statistics or self.images
        title = {} if self.title is None else {"reference": self.title}
        return {**title, "reference_digest": source.digest() if source else None}


@dataclass(frozen=True)
class ScoringInputs:
    """Each set remembers its features, so that all metrics share one pass through each network."""

    generated_side: ImageSet | FidStatistics
    reference: Reference
    pairing: Pairing | None = None
    protocol: Protocol | None = None
    layouts: Layouts = field(default_factory=Layouts)
    repeated: Repeated | None = None  # where the generator is at hand

    @property
    def generated(self) -> ImageSet:
        if not isinstance(self.generated_side, ImageSet):
            raise InputError("It needs generated images, not their statistics.")
        return self.generated_side

    @property
    def real(self) -> ImageSet:
        if self.reference.images is None:
            raise InputError("It needs real images.")
        return self.reference.images

    @property
    def paired(self) -> Pairing:
        if self.pairing is None:
            raise InputError("It needs the images' captions: give --captions.")
        return self.pairing

    @property
    def captions(self) -> list[str]:
        return [pair.caption for pair in self.paired.pairs]

    @cached_property
    def caption_protocol(self) -> dict[str, str]:
        how = {"paired_by": self.paired.by} if self.paired.by else {}
        return {**how, "captions_digest": key_of(sorted(map(tidy, self.captions)))}

    @cached_property
    def source_rows(self) -> list[int] | None:
        """For each caption, the real image that it describes; None unless every caption has one."""
        return source_rows(self.pairing, self.reference.images)

    def negative_labels(self) -> tuple[list[str] | None, str]:
        """What a caption's negatives must differ in, for each caption, and what to call that."""
        sources = [pair.source for pair in self.paired.pairs if pair.source]
        if not sources:
            return None, "other captions"
        if self.protocol is None or self.protocol.negatives_from != "other images":
            classes = self._classes(sources)
            if len(set(classes)) > 1 and all(name and not split_named(name) for name in classes):
                return [str(name) for name in classes], "other classes"
        return sources, "other images"

    def _classes(self, sources: Sequence[str]) -> Sequence[str | None]:
        """A data set's labels; else the names of the images' folders."""
        folders = [PurePosixPath(source).parent.name for source in sources]
        if not self.source_rows:
            return folders
        labels = [self.real.labels[row] for row in self.source_rows]
        if self.reference.held_out:
            return labels
        return [label or folder for label, folder in zip(labels, folders, strict=True)]

    def with_baseline(self, measure: Callable[[ImageSet], Scores]) -> Scores:
        """`measure` of the generated images, with that of training images as the real value where there are such."""
        scores = measure(self.generated)
        if self.reference.baseline is None:
            return scores
        try:
            real = measure(self.reference.baseline.images)
        except InputError as error:
            log.warning("The training images give no real value. %s", error)
            return scores
        known = {name: replace(score, real=real[name].value) for name, score in scores.items() if name in real}
        return scores | stating(known, {"real_value": "training images against the same reference"})

    def against_real(
        self, network: FeatureExtractor, measure: Callable[..., Score | Sequence[Score]], *names: str
    ) -> Scores:
        """`measure` takes the generated and the real vectors and a `protocol`, and gives a score for each name."""
        real = self.real.features(network).vectors
        stated = {**network.protocol, **self.reference.protocol()}

        def named(images: ImageSet) -> Scores:
            found = measure(images.features(network).vectors, real, protocol=stated)
            return dict(zip(names, [found] if isinstance(found, Score) else found, strict=True))

        return self.with_baseline(named)

    def against_captions(self, network: FeatureExtractor, measure: Callable[[np.ndarray], Score]) -> Score:
        """`measure` of the vectors [captions, D] of the generated images, and of the real ones where known."""
        rows = [pair.image for pair in self.paired.pairs]
        score = measure(self.generated.features(network).vectors[rows])
        real = measure(self.real.features(network).vectors[self.source_rows]).value if self.source_rows else None
        return replace(score, protocol={**score.protocol, **self.caption_protocol}, real=real)


def source_rows(pairing: Pairing | None, real: ImageSet | None) -> list[int] | None:
    if pairing is None or real is None:
        return None
    index = NameIndex(real.names)
    rows = {name: row for row, name in enumerate(real.names)}
    found = []
    for pair in pairing.pairs:
        name = pair.source if pair.source is None or pair.source in rows else index.find(pair.source)
        if name is None:
            return None
        found.append(rows[name])
    return found
