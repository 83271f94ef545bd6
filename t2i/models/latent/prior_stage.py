"""The `prior` stage: the prior trains alone, for as long as it improves on validation data."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from mirrorlab.corpus.batches import Batch
from mirrorlab.corpus.vocabulary import Vocabulary
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i import augment
from mirrorlab.t2i.base.stages import PreStage, RunData, Uncaptioned
from mirrorlab.t2i.models.latent.code_stage import codes_at, real_codes
from mirrorlab.t2i.models.latent.options import LatentOptions
from mirrorlab.t2i.models.latent.prior import Prior
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.training.job import Components, Job, Phase, Term
from mirrorlab.training.randomness import steps_per_epoch

VALIDATION_DRAWS = 4  # of noise and time for each validation image
LONGEST_GAP = 256  # between validations, which cost little


@dataclass(frozen=True)
class PriorBatch:
    codes: Tensor  # [B, K]
    text: TextFeatures


def prior_batches(
    run: RunData, settings: GanSettings, size: int, uncaptioned: Uncaptioned
) -> Callable[[int], PriorBatch]:
    train = run.pairs("train").without_images()
    text_encoder = run.components.trained("text_encoder")
    batch_at: Callable[[int], Batch] = partial(run.batch_at, "prior", train, size)
    source = run
    if uncaptioned.labelled:
        source, batch_at = uncaptioned.labelled("prior", size)
    codes = real_codes(source)

    @torch.no_grad()
    def prior_batch_at(step: int) -> PriorBatch:
        batch = batch_at(step)
        mirrored = augment.rows_to_flip(batch.text) if settings.augment.flip else None
        with torch.autocast(train.device.type, enabled=False):
            text = text_encoder(run.replayable(batch.text, settings))
            return PriorBatch(codes_at(codes, batch.rows, mirrored), text)

    return prior_batch_at


def prior_job(run: RunData, gan: GanSettings, uncaptioned: Callable[[], Uncaptioned]) -> Job:
    """A fine-tuned run starts from the prior within its parent's generator, which is the later one."""
    settings = gan.prior
    prior = run.components.built("prior")
    prior.load_state_dict(run.components.to_train("generator").prior.state_dict())
    codes = real_codes(run, "val")
    with torch.no_grad():
        encode = run.components.trained("text_encoder")
        held_out = [PriorBatch(codes_at(codes, batch.rows), encode(batch.text)) for batch in run.validation_batches()]

    def validate(networks: Components) -> dict[str, float]:
        """The noise is the same at every validation. The figure is minus the flow loss."""
        draws = held_out * VALIDATION_DRAWS
        losses = [networks["prior"].flow_loss(batch.codes, batch.text).item() for batch in draws]
        return {"flow_fit": -fmean(losses, [len(batch.codes) for batch in draws])}

    terms: dict[str, tuple[float, Term]] = {"flow": (1.0, lambda batch: prior.flow_loss(batch.codes, batch.text))}
    return Job(
        {"prior": prior},
        [Phase("prior", ["prior"], terms, settings.optimiser)],
        prior_batches(run, gan, settings.batch, uncaptioned()),
        steps_per_epoch(len(run.pairs("train")), settings.batch),
        ema=["prior"],
        validate=validate,
        keep_highest="flow_fit" if run.can_compare else None,
        patience=settings.patience if run.can_compare else None,
        longest_gap=LONGEST_GAP,
    )


def _prior(settings: GanSettings, vocabulary: Vocabulary, part: Callable[[str], Any], text: int) -> Prior:
    options = LatentOptions.of(settings.generator)
    return Prior(options.prior, options.code, text)


PRIOR_STAGE = PreStage(
    "prior",
    "prior",
    _prior,
    prior_job,
    decided_by=(
        *("t2i.prior", "t2i.generator.prior", "t2i.augment.flip", "gan_seed"),
        *("unpaired.pictures", "unpaired.prior"),
    ),
    wanted=lambda settings: (settings.prior.enabled or settings.prior.frozen) and not settings.frozen,
    in_generator=True,
)
