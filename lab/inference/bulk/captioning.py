"""Captions the files of a plan. One that cannot be read is named and skipped."""

from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from mirrorlab.caption.captioner import Caption, Decoding
from mirrorlab.common.errors import InputError, log, some
from mirrorlab.common.files import key_of
from mirrorlab.common.pages import render_page
from mirrorlab.eval.comparison.escaping import one_line
from mirrorlab.inference.bulk.objects import constraints_for
from mirrorlab.inference.bulk.request import CaptionPlan, CaptionRequest
from mirrorlab.inference.bulk.results import open_results
from mirrorlab.inference.captioning import CaptionerInput, CaptionText, text_of
from mirrorlab.inference.figures import word_maps, word_strip
from mirrorlab.inference.pipeline import Pipeline
from mirrorlab.runs.conditioning.base import for_each
from mirrorlab.runs.conditioning.generator import Pixels
from mirrorlab.shared_encoders.image import Backbone
from mirrorlab.shared_encoders.pretrained import pretrained_in
from mirrorlab.training.checkpoints import digest
from mirrorlab.training.progress import meter

MOST_MAPS = 100


class BulkCaptioner:
    """Take the captions with `write_results` or `captions`, and then call `write_attention`."""

    def __init__(self, pipeline: Pipeline, plan: CaptionPlan) -> None:
        request = plan.request
        self.pipeline = pipeline
        self.plan = plan
        self.request = request
        self.seed = request.seed or 0
        self.decoding = pipeline.captioning.decoding(
            request.beam, request.length_penalty, request.sample, request.guidance
        )
        _warn_of_unused(request, self.decoding)
        if request.out and pipeline.captioning.conditioning.finds_regions:
            log.warning("--out keeps one caption an image. --json gives every region's.")
        self.constraints = constraints_for(request, pipeline, self.decoding)
        extras = for_each(pipeline.captioning.conditioning.read_given(request.given), len(plan.files), "images")
        self.extras = dict(zip(plan.files, extras, strict=True))
        self.captioner = pipeline.components.trained("captioner")
        self.backbone: Backbone = pipeline.components.trained("trunk")
        if request.features:
            self.backbone.read_features_from(request.features)
        self.problems: list[str] = []  # for each file that was skipped, why
        self.maps: list[tuple[str, Pixels, Caption]] = []  # of the first images, for the attention page
        self.described = 0

    def captions(self, quiet: bool = True) -> Iterator[tuple[Path, Caption]]:
        yield from self._describe(self.plan.files, quiet)
        self._refuse_if_none_readable()

    def write_results(self, path: Path, quiet: bool = False) -> dict[Path, CaptionText]:
        """Continues the file: only the images that it lacks, or that have changed, are captioned. Returns those."""
        made = {}
        with open_results(path, self.plan.ids, self._source(), self.request.overwrite) as results:
            remaining = results.resume(self.plan.ids or self.plan.files)
            for file, caption in self._describe(remaining, quiet):
                made[file] = text_of(caption)
                results.add(file, caption.text, caption.confidence, caption.unfamiliar)
            results.list_unreadable(self.problems, self.plan.outputs)
            self._refuse_if_none_readable()
        if unfamiliar := [str(file) for file, text in made.items() if text.unfamiliar]:
            log.warning(
                "%d of the %d images are unlike the model's training images, so their captions may be wrong: %s.",
                *(len(unfamiliar), len(made), some(unfamiliar)),
            )
        return made

    def write_attention(self, path: Path) -> None:
        if not self.maps:
            log.warning("--attention has no effect, since no image was left to describe.")
            return
        if self.described > len(self.maps):
            log.warning("--attention shows only the first %d of the %d images.", len(self.maps), self.described)
        strips = [
            (one_line(name), said, word_strip(pixels, said.words, word_maps(said))) for name, pixels, said in self.maps
        ]
        self.plan.outputs.write(path, render_page(Path(__file__).with_name("attention.html"), images=strips))

    def _source(self) -> str:
        """A hash of the model and the options. It is stored beside a results file, which continues only under it."""
        request = self.request
        settings = self.pipeline.settings
        options = [repr(self.decoding), self.seed, request.include, request.objects, request.min_score]
        guidance = self.decoding.guidance or getattr(self.captioner, "guidance", 1)
        if guidance != 1:
            options.append(guidance)
        options += map(str, (request.features, request.hierarchy, request.word_forms))
        if request.given:
            options += sorted({repr(extras) for extras in self.extras.values()})
        key = key_of(digest(self.captioner.state_dict()), settings.trunk.name, settings.caption.pretrained, options)
        networks = sorted(pretrained_in(self.captioner).values())
        return f"{key} {key_of(networks)}" if networks else key

    def _load(self, file: Path) -> CaptionerInput:
        """It raises an InputError for a file that cannot be described."""
        names = [str(file)]
        self.backbone.check_image(names)
        return CaptionerInput(self.pipeline.captioning.pixels(file), names, self.constraints(file), self.extras[file])

    def _describe(self, files: Sequence[Path], quiet: bool) -> Iterator[tuple[Path, Caption]]:
        waiting: deque[tuple[Path, Pixels]] = deque()  # loaded into a batch, and not yet captioned

        def readable() -> Iterator[CaptionerInput]:
            for file in files:
                try:
                    image = self._load(file)
                except InputError as error:
                    if len(self.plan.files) == 1:
                        raise
                    log.warning("%s", error)
                    self.problems.append(str(error))
                else:
                    waiting.append((file, image.pixels))
                    yield image

        with meter("captions", quiet) as progress:
            for caption in self.pipeline.captioning.describe(readable(), self.decoding, self.seed):
                file, pixels = waiting.popleft()
                self.described += 1
                if self.request.attention and len(self.maps) < MOST_MAPS:
                    self.maps.append((str(file), pixels, caption))
                yield file, caption
                progress.show(self.described + len(self.problems), len(files))

    def _refuse_if_none_readable(self) -> None:
        if len(self.problems) == len(self.plan.ids or self.plan.files):
            raise InputError("None of the images can be read.")


def _warn_of_unused(request: CaptionRequest, decoding: Decoding) -> None:
    sampling = decoding.temperature is not None
    if sampling and request.beam is not None:
        log.warning("--beam has no effect with --sample.")
    if request.length_penalty is not None and (sampling or decoding.beam == 1):
        log.warning("--length-penalty has no effect with %s.", "--sample" if sampling else "a beam of 1")
    if request.seed is not None and not sampling:
        log.warning("--seed has no effect without --sample.")
    if request.word_forms and not (request.include or request.objects):
        log.warning("--word-forms has no effect without --include or --objects.")
    if request.class_names and not request.hierarchy:
        log.warning("--class-names has no effect without --hierarchy.")
