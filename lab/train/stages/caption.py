"""The captioner learns by cross-entropy, and then perhaps from its own captions' scores."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from mirrorlab.caption import scst
from mirrorlab.caption.autoregressive import AutoregressiveCaptioner
from mirrorlab.caption.captioner import Captioner, CaptionerOutput, shifted
from mirrorlab.caption.checks import reads_text_encoder
from mirrorlab.caption.decoding.sampling import scheduled_inputs
from mirrorlab.caption.familiarity import Familiar
from mirrorlab.caption.losses import BACKBONE_TERMS, CaptionStep, terms_of
from mirrorlab.caption.models import CAPTIONERS
from mirrorlab.common.errors import InputError, some_quoted
from mirrorlab.corpus.batches import Pairs, Text
from mirrorlab.corpus.vocabulary import END, SPECIALS, tokenize
from mirrorlab.eval.captions import score_captions
from mirrorlab.eval.captions.reward import CiderReward
from mirrorlab.runs.components import SCST_CAPTIONER, captioners_of
from mirrorlab.runs.context import CHUNK, StageContext
from mirrorlab.runs.folder import FAMILIAR
from mirrorlab.runs.settings import decoding_of, needs_encoders
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.shared_encoders.image.bottom_up import BottomUp
from mirrorlab.shared_encoders.image.cache import Rows, live_features
from mirrorlab.shared_encoders.text.word_vectors import word_vectors
from mirrorlab.train.stages.new_words import with_auxiliary_losses
from mirrorlab.train.stages.partial_supervision import with_completed_captions
from mirrorlab.training import distributed
from mirrorlab.training.checkpoints import save_tensors
from mirrorlab.training.job import Components, Job, Phase
from mirrorlab.training.randomness import numpy_rng, steps_per_epoch

FITTED_IMAGES = 2048


def check_sources(context: StageContext) -> None:
    """The word vectors open, and every image has its precomputed features, where the captioner reads such."""
    if (settings := context.settings.caption).embedding == "vectors":
        word_vectors(settings.vectors, context.components.run.vocabulary.words[-1:], settings.width)
    context.for_captioner()
    if isinstance(backbone := context.components.built("trunk"), BottomUp):
        every = [example for split in context.data.corpus.splits.values() for example in split]
        if not context.components.run.index.stages:  # a run that has begun keeps the pairing that it learned on
            backbone.files.check_unambiguous([(one.id, one.image.name) for one in every])
        if lacking := [one.id for one in every if backbone.files.key((one.id, one.image.name)) is None]:
            raise InputError(
                f"{backbone.files.path} has no features of {len(lacking):,} of the {len(every):,} images: "
                f"{some_quoted(lacking)}. Its ids look like {backbone.first!r}."
            )


def _training_batch(
    context: StageContext, image: ImageFeatures, pairs: Pairs, rows: Rows, step: int
) -> tuple[ImageFeatures, Text]:
    """This process's part of the step's images, with their captions."""
    examples = [pairs.examples[row] for row in rows]
    rng = numpy_rng(context.settings.seed, "caption", "captions", step)
    part = distributed.local_slice(len(rows))
    image, captions = context.captioner_conditioning.training_captions(image, examples, part, rng)
    text = Text.encode(captions, pairs.vocabulary, pairs.max_words, pairs.device)
    return image, text[distributed.local_slice(len(captions))]


def _thinned(image: ImageFeatures, dropped: float) -> ImageFeatures:
    """Without a random share of each image's regions. Padding goes first."""
    if not dropped:
        return image
    images, count = image.regions.shape[:2]
    order = distributed.drawn(lambda rows: torch.rand(rows, count, device=image.regions.device), images)
    order = order if image.mask is None else order + image.mask
    kept = order.topk(max(round(count * (1 - dropped)), 1), dim=1).indices
    index = torch.arange(images, device=kept.device)[:, None], kept
    changes: dict[str, Any] = {
        n: t[index] for n, t in image.tensors().items() if n not in ("pooled", "images", "cells")
    }
    return replace(image, **changes)


def caption_validation(context: StageContext, components: Components) -> Callable[[Components], dict[str, float]]:
    """Really decoded captions, from the features and with the beam that `mirrorlab caption` would use.

    They are unguided, since guidance may change after training.
    """
    val = context.for_captioner().pairs("val")
    decoding = replace(decoding_of(context.settings), guidance=1.0)
    rows = val.spread(context.settings.caption.validation_pictures)
    conditioning = context.captioner_conditioning
    name = next(iter(components))
    moving = context.settings.trunk.tune and "trunk" in components
    fixed = None if moving else context.features_for_captioner(context.components.built("trunk"), "val", rows)

    def validate(networks: Components) -> dict[str, float]:
        features = fixed or live_features(networks["trunk"], val)
        chunks = (features.at(rows[start : start + CHUNK]) for start in range(0, len(rows), CHUNK))
        described = [caption for image in chunks for caption in networks[name].describe(image, decoding)]
        said = [caption.text for caption in described]
        examples = [val.examples[row] for row in rows]
        references = {number: example.captions for number, example in enumerate(examples)}
        scores = score_captions(dict(enumerate(said)), references, ["bleu_4", "cider_d", "dangling"], intervals=False)
        figures = {metric: score.value for metric, score in scores.items()}
        if context.data.is_scenes:
            figures[conditioning.oracle_figure] = conditioning.follows(described, examples, rows.tolist())
        return figures

    return validate


def _decisive_figure(context: StageContext) -> str | None:
    conditioning = context.captioner_conditioning
    if not context.can_compare:
        return None
    if context.data.is_scenes:
        return conditioning.oracle_figure
    return None if conditioning.finds_regions else "cider_d"  # one region's phrase says little about all of them


def captioner_job(
    context: StageContext, components: Components, phases: Sequence[Phase], context_at: Any, batch: int
) -> Job:
    """The first component is the captioner."""
    patience = context.settings.caption.patience
    epoch = steps_per_epoch(len(context.pairs("train")), batch)
    return Job(
        components,
        phases,
        context_at,
        epoch,
        ema=list(components),
        validate=caption_validation(context, components),
        keep_highest=_decisive_figure(context),
        patience=patience,
        longest_gap=min(max(64, 1 << epoch.bit_length()), Job.longest_gap) if patience else Job.longest_gap,
    )


def caption_job(context: StageContext) -> Job:
    settings = context.settings.caption
    train = context.for_captioner().pairs("train")
    parts = context.components
    text_encoder = parts.trained("text_encoder") if reads_text_encoder(settings) else None
    backbone = parts.trained("trunk") if needs_encoders(context.settings) else parts.to_train("trunk")
    captioner = parts.to_train("captioner")
    tuned = context.settings.trunk.tune
    features = live_features(backbone, train) if tuned else context.features_for_captioner(backbone, "train")
    captioner.prepare(train.examples, lambda rows: features.at(np.arange(len(train))[rows]))
    epoch = steps_per_epoch(len(train), settings.batch)

    def read(image: ImageFeatures, text: Text, step: int) -> CaptionerOutput:
        image = _thinned(image, settings.region_dropout)
        if not (share := min(settings.sampling_rise * (step // epoch), settings.sampling_most)):
            return captioner(image, text)
        assert isinstance(captioner, AutoregressiveCaptioner)
        inputs, targets = shifted(text)
        return captioner.teacher_forced(image, scheduled_inputs(captioner, image, inputs, share), targets)

    def context_at(step: int) -> CaptionStep:
        rows = context.rows_at("caption", train, settings.batch, step)
        features.prefetch(context.next_rows("caption", train, settings.batch, step))
        with torch.set_grad_enabled(tuned):
            image = features.at(rows[distributed.local_slice(len(rows))])
            image, text = _training_batch(context, image, train, rows, step)
        with torch.no_grad():
            sentence = text_encoder(text).sentence if text_encoder and settings.losses.get("sentence") else None
        output = read(image.detach(), text, step)
        return CaptionStep(image, text, output, sentence, partial(captioner, image, text), step)

    phases = []
    if next(captioner.parameters(), None) is not None:
        phases.append(Phase("captioner", ["captioner"], terms_of(type(captioner), settings), settings.optimiser))
    if tuned:
        slower = settings.optimiser.model_copy(update={"rate": settings.optimiser.rate * settings.trunk_rate})
        phases.append(Phase("trunk", ["trunk"], BACKBONE_TERMS, slower))
    components = {"captioner": captioner} | ({} if needs_encoders(context.settings) else {"trunk": backbone})
    job = captioner_job(context, components, phases, context_at, settings.batch)
    if captioner.learns_from_labels:
        return with_auxiliary_losses(job, context)
    return with_completed_captions(job, context) if settings.labelled else job


def record_familiar(context: StageContext) -> None:
    """After the captioner's stage: stores what its training images look like, so that others can be marked.

    A captioner that is frozen, or has its own image encoder, knows images of which the run's data says nothing.
    """
    settings = context.settings
    if settings.caption.frozen or CAPTIONERS[settings.caption.model].reads_images or not context.can_compare:
        return
    framed = context.for_captioner()
    backbone = context.components.trained("trunk")

    @torch.no_grad()
    def pooled(split: str, count: int) -> torch.Tensor:
        pairs = framed.pairs(split)
        rows = pairs.spread(count)
        validated = rows if split == "val" else None  # as the stage has cached them
        features = (
            live_features(backbone, pairs) if settings.trunk.tune else framed.features(backbone, split, validated)
        )
        return torch.cat([features.at(rows[at : at + CHUNK]).pooled.cpu() for at in range(0, len(rows), CHUNK)])

    familiar = Familiar.fit(pooled("train", FITTED_IMAGES), pooled("val", settings.caption.validation_pictures))
    if distributed.is_main_process():
        save_tensors(context.components.run.path / FAMILIAR, familiar._asdict())


def continued_captioner(context: StageContext, name: str) -> Captioner:
    """It starts from the result of the stage before, which stays in the run."""
    parts = context.components
    if reads_text_encoder(context.settings.caption):
        parts.trained("text_encoder")
    order = captioners_of(context.settings)
    captioner: Captioner = parts.built(name)
    captioner.load_state_dict(parts.run.load_weights(order[order.index(name) - 1]))
    return captioner


def cider_reward(train: Pairs) -> Callable[[Rows, Sequence[Sequence[int]]], list[float]]:
    """Of captions as ids, each for the training image in that row."""
    references = [[words for words in map(tokenize, example.captions) if words] for example in train.examples]
    score = CiderReward(references, SPECIALS[END])
    words = train.vocabulary.words
    return lambda rows, captions: score(
        rows.tolist(), [[word for number in ids for word in words[number].split()] for ids in captions]
    )


def scst_job(context: StageContext) -> Job:
    settings = context.settings.scst
    train = context.pairs("train")
    captioner = continued_captioner(context, SCST_CAPTIONER)
    assert isinstance(captioner, AutoregressiveCaptioner)
    features = context.features_for_captioner(context.components.trained("trunk"), "train")
    score = cider_reward(train)

    def context_at(step: int) -> scst.Rollouts:
        rows = context.rows_at("scst", train, settings.batch, step)
        rows = rows[distributed.local_slice(len(rows))]
        features.prefetch(context.next_rows("scst", train, settings.batch, step))

        def reward(captions: Sequence[Sequence[int]]) -> list[float]:
            return score(rows.repeat(len(captions) // len(rows)), captions)

        return scst.rollouts(captioner, features.at(rows), reward, settings, train.max_words)

    phase = Phase("captioner", [SCST_CAPTIONER], scst.TERMS, settings.optimiser)
    return captioner_job(context, {SCST_CAPTIONER: captioner}, [phase], context_at, settings.batch)
