"""What a stage works with."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from mirrorlab.caption.models import CAPTIONERS
from mirrorlab.common.files import key_of
from mirrorlab.corpus.batches import Batch, Pairs, Text
from mirrorlab.corpus.examples import Example
from mirrorlab.runs.components import Components
from mirrorlab.runs.conditioning.captioner import CaptionerConditioning
from mirrorlab.runs.conditioning.generator import GeneratorConditioning
from mirrorlab.runs.conditioning.table import captioner_conditioning, generator_conditioning
from mirrorlab.runs.data import Data, decode_for_crops
from mirrorlab.runs.settings import RunSettings
from mirrorlab.shared_encoders.image import Backbone
from mirrorlab.shared_encoders.image.cache import FeatureLookup, Rows, cached_features, live_features
from mirrorlab.shared_encoders.pretrained import pretrained_in
from mirrorlab.training import distributed
from mirrorlab.training.checkpoints import digest
from mirrorlab.training.progress import meter
from mirrorlab.training.randomness import numpy_rng, rows_at
from mirrorlab.training.settings import LoopSettings

VALIDATION_IMAGES = 256
LEAST_TO_COMPARE = 8  # validation images; on fewer, the best figure is chance
CHUNK = 64


@dataclass(frozen=True)
class StageContext:
    components: Components
    data: Data
    quiet: bool
    pooled: bool = False  # its training split is the paired images and then the uncaptioned ones, so it hides nothing
    training_examples: Sequence[Example] | None = None  # in place of the data's: the same images, in pseudo-pairs

    @property
    def settings(self) -> RunSettings:
        return self.components.run.settings

    @cached_property
    def generator_conditioning(self) -> GeneratorConditioning:
        return generator_conditioning(self.components)

    @cached_property
    def captioner_conditioning(self) -> CaptionerConditioning:
        return captioner_conditioning(self.components)

    @cached_property
    def paired_rows(self) -> Rows:
        """Of the training split: the images that keep their captions."""
        count = len(self.data.corpus.splits["train"])
        kept = max(round(self.settings.unpaired.kept * count), 2)
        return np.sort(numpy_rng(self.settings.seed, "paired").permutation(count)[:kept])

    @property
    def can_compare(self) -> bool:
        """Whether there are enough validation images to choose weights by. If not, a stage keeps its latest."""
        return len(self.data.corpus.splits["val"]) >= LEAST_TO_COMPARE

    def _hides(self, split: str) -> bool:
        return split == "train" and self.settings.unpaired.kept < 1 and not self.pooled

    def pairs(self, split: str) -> Pairs:
        """Every stage reads its pairs here, so none sees those that the run hides."""
        vocabulary = self.components.run.vocabulary
        pairs = self.data.pairs(split, vocabulary, self.settings.text.max_words, self.components.device)
        if split == "train" and self.training_examples is not None:
            return replace(pairs, examples=self.training_examples)
        if not self._hides(split):
            return pairs
        rows = self.paired_rows
        return replace(pairs, examples=[pairs.examples[row] for row in rows], pixels=pairs.pixels[rows])

    def training_images(self) -> Pairs:
        """For work that reads no captions. Unless `unpaired.decoder` is false, the run hides none of these."""
        return replace(self, pooled=self.pooled or self.settings.unpaired.decoder).pairs("train")

    def with_random_crops(self, pairs: Pairs, side: int) -> Pairs:
        """Its batches hold squares of the run's size from anywhere in images whose shorter side is `side`."""
        return replace(pairs, crops=decode_for_crops(pairs.examples, side, self.settings.size, self.quiet))

    def for_captioner(self) -> "StageContext":
        """With the images framed as the captioner sees them."""
        return replace(self, data=self.data.framed(self.settings.caption_framing, self.quiet))

    def rows_at(self, stage: str, pairs: Pairs, size: int, step: int, copies: int = 1) -> Rows:
        """The step's images, of all processes."""
        rows = np.tile(rows_at(step, len(pairs), size // copies, self.settings.seed_for(stage), stage), copies)
        if len(rows) < size:  # fewer images than a batch: take as many as the processes can share
            rows = rows[: len(rows) - len(rows) % distributed.world_size() or None]
        return rows

    def next_rows(self, stage: str, pairs: Pairs, size: int, step: int, copies: int = 1) -> Rows:
        """This process's images in the step after this one."""
        rows = self.rows_at(stage, pairs, size, step + 1, copies)
        return rows[distributed.local_slice(len(rows))]

    def batch_at(self, stage: str, pairs: Pairs, size: int, step: int, copies: int = 1) -> Batch:
        """This process's part of the step's batch. With `copies`, its images repeat, under captions drawn anew."""
        rows = self.rows_at(stage, pairs, size, step, copies)
        pairs.prefetch(self.next_rows(stage, pairs, size, step, copies))
        rng = numpy_rng(self.settings.seed_for(stage), stage, "captions", step)
        return pairs.batch(rows, rng, distributed.local_slice(len(rows)))

    def replayable(self, text: Text, loop: LoopSettings) -> Text:
        """A GPU that replays a recorded step needs the same shapes every time."""
        replays = loop.replay and self.components.device.type == "cuda"
        return text.padded(self.settings.text.max_words) if replays else text

    def validation_batches(self, pairs: Pairs | None = None) -> Iterator[Batch]:
        """The same images and captions every time."""
        pairs = pairs or self.pairs("val")
        rng = numpy_rng("validation")
        rows = rng.permutation(pairs.spread(VALIDATION_IMAGES))
        for start in range(0, len(rows), CHUNK):
            yield pairs.batch(rows[start : start + CHUNK], rng)

    def features(self, backbone: Backbone, split: str, only: Rows | None = None, after: bool = False) -> FeatureLookup:
        """Of a frozen backbone, from the cache: of all the split's images, or `only` of some; or of those `after`."""
        pairs = replace(self.pairs(split), pixels=self.data.prepared.after[split]) if after else self.pairs(split)
        only = None if only is None or len(only) == len(pairs) else only
        network = (
            digest(backbone.state_dict()),
            pretrained_in(backbone),
            self.settings.trunk.model_dump(),
            backbone.stamp(),
        )
        part = key_of(split, self.paired_rows.tolist()) if self._hides(split) else split
        images = self.settings.size, self.data.prepared.fingerprint, part, None if only is None else only.tolist()
        key = key_of(network, *images, after, self.data.framing)
        total = len(pairs if only is None else only)
        with distributed.main_process_first(), meter("features", self.quiet) as progress:
            return cached_features(backbone, pairs, key, lambda done: progress.show(done, total), only)

    def features_for_captioner(self, backbone: Backbone, split: str, only: Rows | None = None) -> FeatureLookup:
        """With its extra input. The cache holds no images, so one that reads those goes without it."""
        framed = self.for_captioner()
        if CAPTIONERS[self.settings.caption.model].reads_images:
            return live_features(backbone, framed.pairs(split))
        conditioning = self.captioner_conditioning
        splits = self.data.corpus.splits
        conditioning.prepare(splits["train"])
        return conditioning.features(partial(framed.features, backbone, split, only), splits[split])
