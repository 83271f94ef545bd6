"""A run's networks at work, on arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike

import torch
import torch.nn.functional as F

from mirrorlab.common import counts
from mirrorlab.common.counts import check_count
from mirrorlab.common.errors import InputError, log
from mirrorlab.corpus.io.images import square
from mirrorlab.eval.images.pixels import ImageInput, as_rgb
from mirrorlab.inference.captioning import Captioning
from mirrorlab.inference.generation import Generation
from mirrorlab.inference.prompts import Prompts
from mirrorlab.runs import snapshots
from mirrorlab.runs.components import Components
from mirrorlab.runs.conditioning.generator import Pixels
from mirrorlab.runs.folder import Run
from mirrorlab.runs.locate import BUILT_IN, EVERYDAY, find_run
from mirrorlab.runs.redescriber import partners_of
from mirrorlab.runs.settings import MOST_CAPTIONER_GUIDANCE, RunSettings, SamplingSettings
from mirrorlab.shared_encoders.hub import WeightsUnavailable
from mirrorlab.shared_encoders.image.transformers import WAY_OUT
from mirrorlab.t2i.settings import MOST_GUIDANCE
from mirrorlab.training.devices import choose_device


@dataclass(frozen=True)
class Pipeline:
    """Its further fields take the place of the run's own settings."""

    components: Components
    max_words: int | None = None  # of a prompt
    guidance: float | None = None
    sampling: SamplingSettings | None = None

    @property
    def settings(self) -> RunSettings:
        return self.components.run.settings

    @property
    def device(self) -> torch.device:
        return self.components.device

    @cached_property
    def prompts(self) -> Prompts:
        return Prompts(self.components, self.max_words or self.settings.prompt_words)

    @cached_property
    def generation(self) -> Generation:
        return Generation(self.components, self.prompts, self.sampling or self.settings.sampling, self.guidance)

    @cached_property
    def captioning(self) -> Captioning:
        return Captioning(self.components)

    @cached_property
    def shaped_by(self) -> list[Run]:
        """This run, and any others whose captioners shape its images. No network of theirs can judge it."""
        run = self.components.run
        return [run, *partners_of(run, self.generation.sampling)]

    def with_guidance(self, guidance: float | None) -> "Pipeline":
        """The same networks, with another strength of classifier-free guidance. None keeps the run's own."""
        if guidance is None:
            return self
        if not 0 <= guidance <= MOST_GUIDANCE:
            raise InputError(f"Guidance must lie between 0 and {MOST_GUIDANCE}, not {guidance}.")
        if self.generation.generator.guidance is None:
            log.warning(
                "Guidance has no effect: the %r generator has no prior to guide.", self.settings.t2i.generator.kind
            )
            return self
        return replace(self, guidance=guidance)

    def with_sampling(self, best_of: int | None = None, captioner_guidance: float | None = None) -> "Pipeline":
        """The same networks, with more or less help from the captioner. None keeps the run's own."""
        changes: dict[str, float] = {}
        if best_of is not None:
            check_count("best_of", best_of, 1, counts.BEST_OF)
            changes["best_of"] = best_of
        if captioner_guidance is not None:
            if not 0 <= captioner_guidance <= MOST_CAPTIONER_GUIDANCE:
                raise InputError(
                    f"Captioner guidance must lie between 0 and {MOST_CAPTIONER_GUIDANCE}, not {captioner_guidance}."
                )
            if not self.generation.generator.steerable:
                log.warning("Captioner guidance has no effect: this generator has no code to guide.")
            changes["captioner_guidance"] = captioner_guidance
        return replace(self, sampling=self.generation.sampling.model_copy(update=changes))

    def embed_texts(self, prompts: Sequence[str]) -> torch.Tensor:
        """Unit vectors [B, D] in DAMSM's common space."""
        return F.normalize(self.prompts.encode(prompts).sentence, dim=-1)

    def embed_images(self, images: torch.Tensor) -> torch.Tensor:
        """The same of [B, 3, H, W] in [-1, 1]."""
        part = self.components.trained
        return F.normalize(part("damsm").to_whole(part("trunk")(images).pooled), dim=-1)

    def pixels(self, image: ImageInput) -> Pixels:
        """The central square."""
        return square(as_rgb(image), self.settings.size)


def open_pipeline(run: str | PathLike[str] | None, device: str | None, step: int | str | None = None) -> Pipeline:
    """Without a `run`, the one that comes with the package."""
    folder = Run.open(find_run(BUILT_IN if run is None else run))
    components = Components(folder, choose_device(device), None if step is None else snapshots.choose(folder, step))
    if components.snapshot:
        components.trained("generator")  # now, since a run that trains on deletes its older snapshots
    return Pipeline(components)


def default_captioner(device: str | None) -> Pipeline:
    """The one that describes images where no model is named, with its backbone loaded."""
    pipeline = open_pipeline(EVERYDAY, device)
    try:
        pipeline.components.trained("trunk")
    except WeightsUnavailable as error:
        cause = str(error).removesuffix(WAY_OUT).strip()
        raise WeightsUnavailable(f"The {EVERYDAY} captioner needs a download of 813 MB. {cause}") from None
    return pipeline
