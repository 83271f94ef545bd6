"""One scoring of a run: which images and prompts it takes, and the scores of both branches."""

import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from mirrorlab.caption.captioner import Caption
from mirrorlab.common.files import key_of, naming
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.io.images import square
from mirrorlab.corpus.vocabulary import has_words
from mirrorlab.eval.captions import perplexity, score_captions
from mirrorlab.eval.captions.scorer import choose_metrics
from mirrorlab.eval.images import FidStatistics, extract
from mirrorlab.eval.images.features import FeatureExtractor, batches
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
from mirrorlab.eval.images.networks.backbones import network_suffix
from mirrorlab.eval.images.protocols import Protocol
from mirrorlab.eval.images.scorer import ImageScorer
from mirrorlab.eval.images.selection import DAMSM, WeightsArgument
from mirrorlab.eval.metric import Input, Role, run_metrics
from mirrorlab.eval.score import Score
from mirrorlab.evaluation import conditioning, oracle, retrieval, variety
from mirrorlab.evaluation.held_out import TrainingView, held_out_split
from mirrorlab.evaluation.networks import image_scorer, network_for_distances, under_protocol
from mirrorlab.evaluation.selection import select_metrics
from mirrorlab.evaluation.self_retrieval import self_retrieval
from mirrorlab.inference.pipeline import BATCH, Pipeline, Pixels
from mirrorlab.runs.conditioning.generator import ExtraInput
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.data import Data
from mirrorlab.runs.trained_on import held_out_rows
from mirrorlab.shared_encoders.image import Backbone, ImageFeatures
from mirrorlab.training.checkpoints import digest
from mirrorlab.training.distributed import distributed_map
from mirrorlab.training.progress import meter
from mirrorlab.training.randomness import numpy_rng

OUR_PROTOCOL = "mirrorlab"
CYCLE_METRICS = ("bleu_4", "cider_d")
REPEATS = 4  # images of one prompt, for LPIPS
BY_DISTANCE = frozenset({"variety", "copies"})


@dataclass
class EvaluationResults:
    scores: dict[str, Score] = field(default_factory=dict)
    generated: Sequence[Pixels] = ()  # one for each prompt
    redescribed: Sequence[str] = ()  # of the first generated image for each example
    captions: Sequence[str] = ()  # of the real images
    described: Sequence[Caption] = ()  # the same, with their attention
    near_pairs: Sequence[variety.NearPair] = ()  # the nearest first


class Evaluator:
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
        samples: int | None,
        quiet: bool,
        statistics: FidStatistics | None = None,
        named: Sequence[str] = (),
        weights: WeightsArgument = None,
    ) -> None:
        self.pipeline = under_protocol(pipeline, protocol)
        self.data = data
        self.protocol = protocol
        self.quiet = quiet
        split = held_out_split(protocol, data)
        rows, self.flags = held_out_rows(pipeline.components.run, data, split, quiet, keep_seen=bool(protocol.dataset))
        held_out = [data.corpus.splits[split][row] for row in rows]
        self.examples = spread(held_out, samples or len(held_out))
        self.prompts = protocol.prompts(self.examples)[:samples]
        splits = data.corpus.splits
        self._rows = {id(e): (name, row) for name, examples in splits.items() for row, e in enumerate(examples)}
        self.extra_inputs = self._ask_with_extras() if pipeline.generator_conditioning.need else []
        self.stated = held_out_protocol(split, self.examples)
        self._view = TrainingView.of(pipeline.settings) if protocol.size is None else None
        self.scorer = scorer
        matching = select_metrics("r_precision").images
        self.judges = partial(
            image_scorer, self.pipeline, data, protocol, quiet, matching, named=named, weights=weights
        )
        self.reference = Reference()
        if scorer is not None:
            self.reference = self._reference(scorer, statistics)
            scorer.prepare(self.reference)

    def _reference(self, scorer: ImageScorer, statistics: FidStatistics | None) -> Reference:
        """`statistics` take the place of the real images on the first network that can use them."""
        takers = [task.network for task in scorer.tasks if Input.STATISTICS in task.metric.needs]
        return Reference(
            images=self._real_images(self.examples),
            statistics=statistics if takers else None,
            statistics_network=next(iter(takers), None),
            official=statistics is not None,
            held_out=self.stated | ({"real_framing": str(self._view)} if self._view else {}),
            training=TrainingPairs(self.data.corpus.splits["train"], self._real_images),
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

    def _ask_with_extras(self) -> list[ExtraInput]:
        """What goes with each prompt. An editor's prompts are changed, as in its training."""
        rng = numpy_rng("exam")
        from_example = self.pipeline.generator_conditioning.from_example
        asked = [(example, *from_example(example, caption, rng)) for example, caption in self.prompts]
        self.prompts = [(example, caption) for example, caption, _ in asked]
        return [ExtraInput(extras, self.pixels(example)) for example, _, extras in asked]

    @staticmethod
    def noise_key(row: int) -> object:
        """The same for every run, so that their images can be compared one by one."""
        return "exam", row

    def evaluate(
        self,
        captions: bool,
        caption_metrics: Sequence[str],
        second: Pipeline | None = None,
        of_run: Collection[str] | None = None,
    ) -> EvaluationResults:
        """`second` re-describes the generated images in place of the run's own captioner.

        `of_run` chooses among the metrics that only a run can give; by default all that apply are taken.
        """
        wanted = {metric.key for metric in run_metrics()} if of_run is None else of_run
        asked = of_run is not None or self.protocol.dataset is None  # no published protocol has our further scores
        results = EvaluationResults()
        if self.scorer:
            results.generated = self._generate()
            images = replace(in_memory(results.generated), labels=[example.label for example, _ in self.prompts])
            results.scores |= self.score_images(self.scorer, images, self._repeat)
            if self.data.is_scenes and "oracle" in wanted:
                results.scores |= self.oracle_on_images()
            if asked and not self.extra_inputs and BY_DISTANCE.intersection(wanted):
                self._score_distances(network_for_distances(self.scorer, self.pipeline), images, wanted, results)
        of_generator = set(results.scores)
        if captions:
            self._score_captions(caption_metrics, wanted, results)
            if asked and "self_retrieval" in wanted and not self.pipeline.settings.needs:
                results.scores |= self._self_retrieval(results.captions, named=of_run is not None)
        if (
            self.scorer
            and (captions or second)
            and not self.pipeline.generator_conditioning.edits
            and "cycle" in wanted
        ):
            self._score_cycle(second or self.pipeline, results)
        if snapshot := self.pipeline.components.snapshot:
            drawn = {
                name: one for name, one in results.scores.items() if name in of_generator or name.startswith("cycle")
            }
            results.scores |= _stating(drawn, snapshot.stated(self.pipeline.components.run))
        if asked and "retrieval" in wanted and self.pipeline.components.run.holds("damsm"):
            real = [self.pixels(example) for example in self.examples]
            found = retrieval.retrieval_scores(self.pipeline, real, [example.captions for example in self.examples])
            results.scores |= _stating(found, self.stated)
        results.scores = _stating(results.scores, self.flags)
        return results

    def _generate(self) -> Sequence[Pixels]:
        """One image for each prompt, kept in a temporary file."""
        pipeline = self.pipeline
        size = self.pipeline.settings.size
        count = len(self.prompts)
        prompts = pipeline.clean_prompts([caption for _, caption in self.prompts], warn=False)
        keys = [self.noise_key(row) for row in range(count)]
        scratch = Path(tempfile.gettempdir())
        with naming(scratch), tempfile.TemporaryFile() as file, meter("drawing", self.quiet) as progress:
            for done, pixels in enumerate(
                pipeline.images(prompts, keys, self.protocol.truncation, False, self.extra_inputs), 1
            ):
                file.write(pixels.tobytes())
                progress.show(done, count)
            file.flush()
            generated: Any = np.memmap(file, np.uint8, "r", shape=(count, size, size, 3))
        return generated

    def score_images(self, scorer: ImageScorer, images: ImageSet, repeated: Repeated) -> dict[str, Score]:
        pairs = [Pair(row, caption, caption, example.id) for row, (example, caption) in enumerate(self.prompts)]
        return scorer.score(
            ScoringInputs(images, self.reference, Pairing("", pairs, ()), self.protocol, repeated=repeated)
        )

    def _repeat(self) -> tuple[list[Pixels], list[int]]:
        """Several images for each of some prompts, and each one's prompt."""
        rows = spread(range(len(self.prompts)), variety.REPEATED_PROMPTS)
        return [one for turn in range(REPEATS) for one in self._generate_again(rows, ("repeat", turn))], rows * REPEATS

    def _score_distances(
        self, network: FeatureExtractor, generated: ImageSet, wanted: Collection[str], results: EvaluationResults
    ) -> None:
        assert self.reference.images is not None
        vectors = generated.features(network).vectors
        real = self.reference.images.features(network).vectors
        scores: dict[str, Score] = {}
        if "variety" in wanted:
            rows = spread(range(len(vectors)), variety.REPEATED_PROMPTS)
            again = extract(network, self._generate_again(rows)).vectors
            scores |= variety.variety_scores(vectors[rows], again, real, self.reference.images.labels)
        if "copies" in wanted:
            training = self.data.prepared.images["train"]
            held_out = [self.pixels(example) for example in self.examples]
            ours, theirs = variety.near_pairs(network, training, (results.generated, vectors), (held_out, real))
            results.near_pairs = ours
            scores |= variety.copy_scores(ours, theirs)
        stated = {**network.protocol, **self.stated}
        for name, score in scores.items():
            protocol = {**stated, **score.protocol}
            results.scores[f"{name}_{network_suffix(network.name)}"] = replace(score, protocol=protocol)

    def _generate_again(self, rows: Sequence[int], noise: object = "again") -> list[Pixels]:
        """For these prompts, with other noise."""
        prompts = self.pipeline.clean_prompts([self.prompts[row][1] for row in rows], warn=False)
        keys = [(self.noise_key(row), noise) for row in rows]
        extra_inputs = [self.extra_inputs[row] for row in rows] if self.extra_inputs else []
        return list(self.pipeline.images(prompts, keys, self.protocol.truncation, False, extra_inputs))

    def oracle_on_images(self) -> dict[str, Score]:
        if not self.extra_inputs:
            return oracle.score_drawn(self.pipeline, self.examples, list(map(self.pixels, self.examples)))
        examples, texts = zip(*self.prompts, strict=True)
        return conditioning.score_drawn(
            self.pipeline, examples, texts, self.extra_inputs, [*map(self.noise_key, range(len(texts)))]
        )

    def _against_references(self, captions: Sequence[str], metrics: Sequence[str], **options: Any) -> dict[str, Score]:
        references = {number: example.captions for number, example in enumerate(self.examples[: len(captions)])}
        return score_captions(dict(enumerate(captions)), references, metrics, **options)

    def score_said(self, captions: Sequence[str], metrics: Sequence[str]) -> dict[str, Score]:
        """Of one caption for each example."""
        reads_training = any("training" in metric.resources for metric in choose_metrics(metrics, True))
        training = self.data.training_captions() if reads_training else None
        people = any(len(example.captions) > 1 for example in self.examples)
        return self._against_references(captions, metrics, people=people, training=training)

    def features(self, backbone: Backbone) -> Iterator[ImageFeatures]:
        """Of the examples, a batch at a time. Asking fills the cache."""
        rows = np.array([self.row_of(example) for example in self.examples])
        features = StageContext(self.pipeline.components, self.data, self.quiet).features_for_captioner(
            backbone, self.stated["split"], rows
        )
        return (features.at(rows[start : start + BATCH]) for start in range(0, len(rows), BATCH))

    def _score_captions(self, metrics: Sequence[str], wanted: Collection[str], results: EvaluationResults) -> None:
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
                output = captioner(image, pipeline.text([example.captions[0] for example in examples]))
                nll = output.nll.sum(dim=1).tolist()
                counts = output.counts.tolist()
            return list(zip(pipeline.caption(image, decoding), nll, counts, strict=True))

        parts = distributed_map(work, zip(batches(self.examples, BATCH), self.features(backbone), strict=True))
        results.described, nll, counts = zip(*chain.from_iterable(parts), strict=True)
        results.captions = [caption.text for caption in results.described]
        by_oracle = self.data.is_scenes and "oracle" in wanted
        if by_oracle and captioner.needs:
            rows = [self.row_of(example) for example in self.examples]
            results.scores |= conditioning.score_said(
                pipeline, self.examples, rows, results.described, list(self.features(backbone))
            )
        if pipeline.captioner_conditioning.finds_regions:
            if "dense_map" in wanted:
                results.scores |= conditioning.score_regions(self.examples, results.described)
            return
        if metrics:
            results.scores |= _stating(
                self.score_said(results.captions, metrics), {**self.stated, "beam": decoding.beam}
            )
        if "perplexity" in wanted and not captioner.no_likelihood:
            words = (
                pipeline.settings.caption.pretrained if captioner.reads_images else key_of(pipeline.vocabulary.words)
            )
            results.scores["perplexity"] = perplexity(nll, counts, protocol={**self.stated, "vocabulary": words})
        if by_oracle and not pipeline.settings.needs:
            results.scores |= oracle.score_said(results.captions, self.examples)

    def _self_retrieval(self, said: Sequence[str], named: bool) -> dict[str, Score]:
        """By the independent judges of R-precision. Those that are not loaded are so only if it is `named`."""
        scorer, reference = self.scorer, self.reference
        if named and not (scorer and any(task.metric.network is Role.MATCHING for task in scorer.tasks)):
            scorer = self.judges()
            reference = self._reference(scorer, None)
        if scorer is None or reference.images is None:
            return {}
        scores: dict[str, Score] = {}
        with scorer.failures.of("self_retrieval"):
            people = [next(filter(has_words, example.captions)) for example in self.examples]
            for matcher, remark in scorer.matchers(reference):
                if matcher.network.name != DAMSM:
                    scores |= _stating(self_retrieval(matcher, reference.images, said, people), self.stated | remark)
        if scorer is not self.scorer:
            scorer.failures.report()
        return scores

    def _score_cycle(self, captioner: Pipeline, results: EvaluationResults) -> None:
        """Captions of generated images, against the captions of the real image that the prompt came from."""

        def describe(images: Iterable[Pixels]) -> list[str]:
            return captioner.captions(square(Image.fromarray(pixels), captioner.settings.size) for pixels in images)

        count = min(len(self.examples), len(self.prompts))
        results.redescribed = describe(results.generated[:count])
        of_real = results.captions[:count]
        if captioner is not self.pipeline:
            of_real = describe(self.captioned_pixels(example, captioner) for example in self.examples[:count])
        real = self._against_references(of_real, CYCLE_METRICS, intervals=False)
        stated = {
            **self.stated,
            "captioner": digest(captioner.components.trained("captioner").state_dict())[:16],
            "judge_in_training": share_a_network(self.pipeline, captioner),
        }
        for name, score in self._against_references(results.redescribed, CYCLE_METRICS).items():
            results.scores[f"cycle_{name}"] = replace(
                score, protocol={**score.protocol, **stated}, real=real[name].value
            )


def _stating(scores: Mapping[str, Score], entries: Mapping[str, Any]) -> dict[str, Score]:
    return {name: replace(score, protocol={**score.protocol, **entries}) for name, score in scores.items()}


def share_a_network(first: Pipeline, second: Pipeline) -> bool:
    """A captioner is independent of a generator only if it sees through another backbone."""
    backbones = [pipeline.components.trained("trunk").state_dict() for pipeline in (first, second)]
    return first.settings.trunk.name == second.settings.trunk.name and digest(backbones[0]) == digest(backbones[1])
