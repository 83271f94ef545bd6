"""One scoring of a run: which images and prompts it takes, and the scores of both branches."""

import copy
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image

from mirrorlab.caption.captioner import Caption
from mirrorlab.conditioning.drawing import Told, asked_of
from mirrorlab.corpus.errors import log
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.io.files import key_of, naming
from mirrorlab.corpus.io.images import square
from mirrorlab.eval.captions import perplexity, score_captions
from mirrorlab.eval.images import Statistics
from mirrorlab.eval.images.features import batches
from mirrorlab.eval.images.protocols import Protocol
from mirrorlab.eval.score import Score
from mirrorlab.evaluation import conditioning, oracle
from mirrorlab.evaluation.held_out import TrainingView, held_out_split
from mirrorlab.evaluation.images import ImageScorer, RealImages
from mirrorlab.evaluation.networks import MetricNetworks, damsm_judge
from mirrorlab.pipeline import BATCH, Pipeline, Pixels
from mirrorlab.runs.data import Data
from mirrorlab.shared_encoders.image import Backbone, ImageFeatures
from mirrorlab.stages.context import StageContext
from mirrorlab.training.checkpoints import digest
from mirrorlab.training.distributed import distributed_map
from mirrorlab.training.progress import meter
from mirrorlab.training.randomness import numpy_rng

OUR_PROTOCOL = "mirrorlab"
CYCLE_METRICS = ("bleu_4", "cider_d")
Item = TypeVar("Item")


def spread(items: Sequence[Item], count: int) -> list[Item]:
    return [items[round(at)] for at in np.linspace(0, len(items) - 1, min(count, len(items)))]


@dataclass
class Results:
    scores: dict[str, Score] = field(default_factory=dict)
    generated: Sequence[Pixels] = ()  # one for each prompt
    redescribed: Sequence[str] = ()  # of the first generated image for each example
    captions: Sequence[str] = ()  # of the real images
    described: Sequence[Caption] = ()  # the same, with their attention


class Evaluator:
    """Set before training, when it does all its work on real images, and sat after it. No `panel`, no images."""

    def __init__(
        self,
        pipeline: Pipeline,
        data: Data,
        protocol: Protocol,
        networks: MetricNetworks | None,
        samples: int | None,
        quiet: bool,
        statistics: Statistics | None = None,
    ) -> None:
        self.pipeline = copy.copy(pipeline)
        self.data = data
        self.protocol = protocol
        self.quiet = quiet
        self.pipeline.max_words = protocol.caption_words or pipeline.max_words
        split = held_out_split(protocol, data)
        held_out = data.corpus.splits[split]
        self.examples = spread(held_out, samples or len(held_out))
        self.prompts = protocol.prompts(self.examples)[:samples]
        splits = data.corpus.splits
        self._rows = {id(e): (name, row) for name, examples in splits.items() for row, e in enumerate(examples)}
        self.told = self._ask_with_extras() if pipeline.settings.needs and pipeline.settings.task == "t2i" else []
        self.stated: dict[str, Any] = {
            "split": split,
            "examples": key_of([(example.id, example.captions) for example in self.examples]),
        }
        self._view = TrainingView.of(pipeline.settings) if protocol.size is None else None
        self.scorer = None
        if networks is not None:
            real = RealImages(self.examples, spread(splits["train"], len(self.examples)), self._framed)
            self.scorer = ImageScorer(networks, protocol, real, statistics)

    def pixels(self, example: Example) -> Pixels:
        split, row = self._rows[id(example)]
        return self.data.prepared.images[split][row]

    def captioned_pixels(self, example: Example, reader: Pipeline | None = None) -> Pixels:
        """The real image as a captioner sees it; by default the run's own."""
        split, row = self._rows[id(example)]
        framing = (reader or self.pipeline).settings.caption_framing
        return self.data.framed(framing, self.quiet).prepared.images[split][row]

    def row_of(self, example: Example) -> int:
        return self._rows[id(example)][1]

    def _ask_with_extras(self) -> list[Told]:
        """What goes with each prompt. An editor's prompts are changed, as in its training."""
        rng = numpy_rng("exam")
        run = self.pipeline.components.run
        asked = [(example, *asked_of(run, example, caption, rng)) for example, caption in self.prompts]
        self.prompts = [(example, caption) for example, caption, _ in asked]
        return [Told(extras, self.pixels(example)) for example, _, extras in asked]

    @staticmethod
    def noise_key(row: int) -> object:
        """The same for every run, so that their images can be compared one by one."""
        return "exam", row

    def _framed(self, example: Example) -> Pixels | Image.Image:
        if self.protocol.size is not None:
            return self.protocol.frame(example.image.open(), self.pipeline.settings.size)
        return self._view.pixels(example) if self._view else self.pixels(example)

    def evaluate(self, captions: bool, caption_metrics: Sequence[str], second: Pipeline | None = None) -> Results:
        """`second` re-describes the generated images in place of the run's own captioner."""
        results = Results()
        if self.scorer:
            self._score_images(self.scorer, results)
        if captions:
            self._score_captions(caption_metrics, results)
        if self.scorer and (captions or second) and self.pipeline.settings.needs != "picture":
            self._score_cycle(second or self.pipeline, results)
        return results

    def _score_images(self, scorer: ImageScorer, results: Results) -> None:
        pipeline = self.pipeline
        size = self.pipeline.settings.size
        count = len(self.prompts)
        prompts = pipeline.clean_prompts([caption for _, caption in self.prompts], warn=False)
        keys = [self.noise_key(row) for row in range(count)]
        scratch = Path(tempfile.gettempdir())
        with naming(scratch), tempfile.TemporaryFile() as file, meter("drawing", self.quiet) as progress:
            for done, pixels in enumerate(
                pipeline.images(prompts, keys, self.protocol.truncation, False, self.told), 1
            ):
                file.write(pixels.tobytes())
                progress.show(done, count)
            file.flush()
            generated: Any = np.memmap(file, np.uint8, "r", shape=(count, size, size, 3))
        departures = self.protocol.departures(count, (size, size), scorer.statistics is None, len(self.examples))
        stated = {**self.protocol.stated(departures), **self.stated, "picture_size": size}
        if self._view:
            stated["real_framing"] = str(self._view)
        if departures:
            log.warning("This departs from the protocol %s: %s.", self.protocol.name, "; ".join(departures))
        results.generated = generated
        own = damsm_judge(pipeline) if pipeline.components.run.holds("damsm") else None
        results.scores |= scorer.score(generated, self.prompts, stated, own)
        results.scores |= self.oracle_on_images() if self.data.is_scenes else {}

    def oracle_on_images(self) -> dict[str, Score]:
        if not self.told:
            return oracle.score_drawn(self.pipeline, self.examples, list(map(self.pixels, self.examples)))
        examples, texts = zip(*self.prompts, strict=True)
        return conditioning.score_drawn(
            self.pipeline, examples, texts, self.told, [*map(self.noise_key, range(len(texts)))]
        )

    def _against_references(self, said: Sequence[str], metrics: Sequence[str], **options: Any) -> dict[str, Score]:
        references = {number: example.captions for number, example in enumerate(self.examples[: len(said)])}
        return score_captions(dict(enumerate(said)), references, metrics, **options)

    def features(self, backbone: Backbone) -> Iterator[ImageFeatures]:
        """Of the examples, a batch at a time. Asking fills the cache."""
        rows = np.array([self.row_of(example) for example in self.examples])
        features = StageContext(self.pipeline.components, self.data, self.quiet).features_for_captioner(
            backbone, self.stated["split"], rows
        )
        return (features.at(rows[start : start + BATCH]) for start in range(0, len(rows), BATCH))

    def _score_captions(self, metrics: Sequence[str], results: Results) -> None:
        pipeline = self.pipeline
        decoding = self.pipeline.decoding()
        captioner = pipeline.components.trained("captioner")
        backbone = pipeline.components.trained("trunk")

        @torch.no_grad()
        def work(batch: tuple[Sequence[Example], ImageFeatures]) -> list[tuple[Caption, float, int]]:
            """Each image's caption, and the likelihood and length of its first reference."""
            examples, image = batch
            nll = [0.0] * len(examples)
            counts = [0] * len(examples)
            if not captioner.no_likelihood:
                reading = captioner(image, pipeline.text([example.captions[0] for example in examples]))
                nll = reading.nll.sum(dim=1).tolist()
                counts = reading.counts.tolist()
            return list(zip(pipeline.caption(image, decoding), nll, counts, strict=True))

        parts = distributed_map(work, zip(batches(self.examples, BATCH), self.features(backbone), strict=True))
        results.described, nll, counts = zip(*chain.from_iterable(parts), strict=True)
        results.captions = [caption.text for caption in results.described]
        if self.data.is_scenes and captioner.needs:
            results.scores |= conditioning.score_said(
                pipeline, self.examples, results.described, list(self.features(backbone))
            )
        if captioner.needs == "regions":
            results.scores |= conditioning.score_regions(self.examples, results.described)
            return
        scores = self._against_references(
            results.captions, metrics, people=True, training=self.data.training_captions()
        )
        stated = {**self.stated, "beam": decoding.beam}
        results.scores |= {name: replace(s, protocol={**s.protocol, **stated}) for name, s in scores.items()}
        if not captioner.no_likelihood:
            words = (
                pipeline.settings.caption.pretrained if captioner.reads_images else key_of(pipeline.vocabulary.words)
            )
            results.scores["perplexity"] = perplexity(nll, counts, protocol={**self.stated, "vocabulary": words})
        if self.data.is_scenes and not pipeline.settings.needs:
            results.scores |= oracle.score_said(results.captions, self.examples)

    def _score_cycle(self, reader: Pipeline, results: Results) -> None:
        """Captions of generated images, against the captions of the real image that the prompt came from."""

        def read(images: Iterable[Pixels]) -> list[str]:
            return reader.captions(square(Image.fromarray(pixels), reader.settings.size) for pixels in images)

        count = min(len(self.examples), len(self.prompts))
        results.redescribed = read(results.generated[:count])
        of_real = results.captions[:count]
        if reader is not self.pipeline:
            of_real = read(self.captioned_pixels(example, reader) for example in self.examples[:count])
        real = self._against_references(of_real, CYCLE_METRICS, intervals=False)
        stated = {
            **self.stated,
            "captioner": digest(reader.components.trained("captioner").state_dict())[:16],
            "judge_in_training": share_a_network(self.pipeline, reader),
        }
        for name, score in self._against_references(results.redescribed, CYCLE_METRICS).items():
            results.scores[f"cycle_{name}"] = replace(
                score, protocol={**score.protocol, **stated}, real=real[name].value
            )


def share_a_network(first: Pipeline, second: Pipeline) -> bool:
    """A captioner is independent of a generator only if it sees through another backbone."""
    backbones = [pipeline.components.trained("trunk").state_dict() for pipeline in (first, second)]
    return first.settings.trunk.name == second.settings.trunk.name and digest(backbones[0]) == digest(backbones[1])
