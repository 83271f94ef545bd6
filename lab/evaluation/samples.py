"""What one scoring of a run reads. Each set of images or captions is made when a metric first asks for it."""

import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mirrorlab.caption.captioner import Caption
from mirrorlab.common.files import naming
from mirrorlab.corpus.examples import Example
from mirrorlab.eval.captions import score_captions
from mirrorlab.eval.captions.scorer import choose_metrics
from mirrorlab.eval.images import FidStatistics
from mirrorlab.eval.images.inputs.pairing import Pair, Pairing
from mirrorlab.eval.images.inputs.scoring_inputs import (
    Reference,
    Repeated,
    ScoringInputs,
    TrainingPairs,
    held_out_protocol,
    spread,
)
from mirrorlab.eval.images.inputs.sets import ImageSet, framed, in_memory, of_examples
from mirrorlab.eval.images.protocols import Protocol
from mirrorlab.eval.images.scorer import ImageScorer
from mirrorlab.eval.images.selection import WeightsArgument
from mirrorlab.eval.metric import Input
from mirrorlab.eval.score import Score
from mirrorlab.evaluation.held_out import TrainingView, held_out_split
from mirrorlab.evaluation.networks import image_scorer
from mirrorlab.inference.generation import BATCH
from mirrorlab.inference.pipeline import Pipeline
from mirrorlab.runs.conditioning.generator import ExtraInput, Pixels
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.data import Data
from mirrorlab.runs.trained_on import held_out_rows
from mirrorlab.shared_encoders.image import Backbone, ImageFeatures
from mirrorlab.training.distributed import distributed_map
from mirrorlab.training.progress import meter
from mirrorlab.training.randomness import numpy_rng

OUR_PROTOCOL = "mirrorlab"
REPEATS = 4  # images of one prompt, for LPIPS
REPEATED_PROMPTS = 128


class NearPair(NamedTuple):
    image: Pixels
    training: Pixels
    distance: float  # between their vectors


class Samples:
    """It does its work on real images when it is made, which may be before training.

    Without a `scorer`, no image is generated. The networks that are `named`, with their `weights`, then still serve
    self-retrieval.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        data: Data,
        protocol: Protocol,
        scorer: ImageScorer | None,
        count: int | None,
        quiet: bool,
        statistics: FidStatistics | None = None,
        named: Sequence[str] = (),
        weights: WeightsArgument = None,
    ) -> None:
        self.pipeline = replace(pipeline, max_words=protocol.caption_words)
        self.data = data
        self.protocol = protocol
        self.quiet = quiet
        split = held_out_split(protocol, data)
        rows, self.flags = held_out_rows(pipeline.components.run, data, split, quiet, keep_seen=bool(protocol.dataset))
        held_out = [data.corpus.splits[split][row] for row in rows]
        self.examples = spread(held_out, count or len(held_out))
        self.prompts = protocol.prompts(self.examples)[:count]
        splits = data.corpus.splits
        self._rows = {id(e): (name, row) for name, examples in splits.items() for row, e in enumerate(examples)}
        self.extra_inputs = self._ask_with_extras() if pipeline.generation.conditioning.need else []
        self.stated = held_out_protocol(split, self.examples)
        self._view = TrainingView.of(pipeline.settings) if protocol.size is None else None
        self.scorer = scorer
        self.scorer_for = partial(image_scorer, self.pipeline, data, protocol, quiet, named=named, weights=weights)
        self.second: Pipeline | None = None  # re-describes the generated images in place of the run's own captioner
        self.named: Collection[str] = ()  # the run's own metrics that were asked for by name
        # What metrics found, for a report to show:
        self.redescribed: Sequence[str] = ()  # of the first generated image for each example
        self.near_pairs: Sequence[NearPair] = ()  # the nearest first
        self.reference = Reference()
        if scorer is not None:
            self.reference = self.reference_for(scorer, statistics)
            scorer.prepare(self.reference)

    # Real images

    def reference_for(self, scorer: ImageScorer, statistics: FidStatistics | None) -> Reference:
        """`statistics` take the place of the real images on the first network that can use them."""
        takers = [task.network for task in scorer.tasks if Input.STATISTICS in task.metric.needs]
        training = TrainingPairs(self.data.corpus.splits["train"], self._real_images)
        judge_pairs = self.pipeline.settings.report.judge_pairs
        return Reference(
            images=self._real_images(self.examples),
            statistics=statistics if takers else None,
            statistics_network=next(iter(takers), None),
            official=statistics is not None,
            held_out=self.stated | ({"real_framing": str(self._view)} if self._view else {}),
            training=training,
            fit_on=training.sample(judge_pairs) if judge_pairs else None,
            samples=len(self.prompts),
        )

    def _real_images(self, examples: Sequence[Example]) -> ImageSet:
        """Framed as a published protocol says, or else as in training."""
        found = of_examples("the data", examples)
        if self.protocol.size is not None:
            return framed(found, partial(self.protocol.frame, generated_size=self.pipeline.settings.size))
        if self._view:
            return framed(found, self._view.frame)
        return replace(found, images=[self.pixels(example) for example in examples])

    def pixels(self, example: Example) -> Pixels:
        split, row = self._rows[id(example)]
        return self.data.prepared.images[split][row]

    def captioned_pixels(self, example: Example, captioner: Pipeline | None = None) -> Pixels:
        """The real image as a captioner sees it; by default the run's own."""
        split, row = self._rows[id(example)]
        framing = (captioner or self.pipeline).settings.caption_framing
        return self.data.framed(framing, self.quiet).prepared.images[split][row]

    def row_of(self, example: Example) -> int:
        return self._rows[id(example)][1]

    def features(self, backbone: Backbone) -> Iterator[ImageFeatures]:
        """Of the examples, a batch at a time. Asking fills the cache."""
        rows = np.array([self.row_of(example) for example in self.examples])
        context = StageContext(self.pipeline.components, self.data, self.quiet)
        features = context.features_for_captioner(backbone, self.stated["split"], rows)
        return (features.at(rows[start : start + BATCH]) for start in range(0, len(rows), BATCH))

    # Generated images

    def _ask_with_extras(self) -> list[ExtraInput]:
        """What goes with each prompt. An editor's prompts are changed, as in its training."""
        rng = numpy_rng("exam")
        from_example = self.pipeline.generation.conditioning.from_example
        asked = [(example, *from_example(example, caption, rng)) for example, caption in self.prompts]
        self.prompts = [(example, caption) for example, caption, _ in asked]
        return [ExtraInput(extras, self.pixels(example)) for example, _, extras in asked]

    @staticmethod
    def noise_key(row: int) -> object:
        """The same for every run, so that their images can be compared one by one."""
        return "exam", row

    def generate(self, rows: Sequence[int], noise: object = None) -> Iterator[Pixels]:
        """For these prompts; given any other `noise`, further images of them."""
        prompts = self.pipeline.prompts.clean([self.prompts[row][1] for row in rows], warn=False)
        keys = [self.noise_key(row) if noise is None else (self.noise_key(row), noise) for row in rows]
        extra_inputs = [self.extra_inputs[row] for row in rows] if self.extra_inputs else []
        return self.pipeline.generation.images(prompts, keys, self.protocol.truncation, False, extra_inputs)

    @cached_property
    def generated(self) -> Sequence[Pixels]:
        """One image for each prompt, kept in a temporary file."""
        if self.scorer is None:
            return ()
        size = self.pipeline.settings.size
        count = len(self.prompts)
        with (
            naming(Path(tempfile.gettempdir())),
            tempfile.TemporaryFile() as file,
            meter("generating", self.quiet) as progress,
        ):
            for done, pixels in enumerate(self.generate(range(count)), 1):
                file.write(pixels.tobytes())
                progress.show(done, count)
            file.flush()
            generated: Any = np.memmap(file, np.uint8, "r", shape=(count, size, size, 3))
        return generated

    @cached_property
    def images(self) -> ImageSet:
        """The same, with their features."""
        return replace(in_memory(self.generated), labels=[example.label for example, _ in self.prompts])

    def repeated(self) -> tuple[list[Pixels], list[int]]:
        """Several images for each of some prompts, and each one's prompt."""
        rows = spread(range(len(self.prompts)), REPEATED_PROMPTS)
        return [one for turn in range(REPEATS) for one in self.generate(rows, ("repeat", turn))], rows * REPEATS

    def score_images(self, scorer: ImageScorer, images: ImageSet, repeated: Repeated) -> dict[str, Score]:
        pairs = [Pair(row, caption, caption, example.id) for row, (example, caption) in enumerate(self.prompts)]
        inputs = ScoringInputs(images, self.reference, Pairing("", pairs, ()), self.protocol, repeated=repeated)
        return scorer.score(inputs)

    # Captions

    @cached_property
    def described(self) -> Sequence[Caption]:
        """Of the real images."""
        captioning = self.pipeline.captioning
        decoding = captioning.decoding()
        features = self.features(self.pipeline.components.trained("trunk"))
        parts = distributed_map(lambda image: captioning.caption(image, decoding), features)
        return [one for part in parts for one in part]

    @property
    def captions(self) -> list[str]:
        return [caption.text for caption in self.described]

    def against_references(self, captions: Sequence[str], metrics: Sequence[str], **options: Any) -> dict[str, Score]:
        references = {number: example.captions for number, example in enumerate(self.examples[: len(captions)])}
        return score_captions(dict(enumerate(captions)), references, metrics, **options)

    def score_said(self, captions: Sequence[str], metrics: Sequence[str]) -> dict[str, Score]:
        """Of one caption for each example."""
        reads_training = any("training" in metric.resources for metric in choose_metrics(metrics, True))
        training = self.data.training_captions() if reads_training else None
        people = any(len(example.captions) > 1 for example in self.examples)
        return self.against_references(captions, metrics, people=people, training=training)
