"""The captioner learns by cross-entropy, and then perhaps from its own captions' scores."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
import torch

from mirrorlab.caption import scst
from mirrorlab.caption.captioner import Reading, shifted
from mirrorlab.caption.checks import reads_text_encoder
from mirrorlab.caption.decoding.sampling import scheduled_inputs
from mirrorlab.caption.losses import TRUNK_TERMS, CaptionStep, terms_of
from mirrorlab.caption.models import CAPTIONERS
from mirrorlab.conditioning.captioning import dense_lesson, style_asked, styled_lesson
from mirrorlab.conditioning.judging import captions_follow
from mirrorlab.corpus.batches import Pairs, Text
from mirrorlab.corpus.errors import InputError, some_quoted
from mirrorlab.corpus.scenes.faithfulness import judge_captions, things_of
from mirrorlab.corpus.vocabulary import END, SPECIALS, has_words, tokenize
from mirrorlab.eval.captions import score_captions
from mirrorlab.eval.captions.reward import CiderReward
from mirrorlab.runs.components import SCST_CAPTIONER
from mirrorlab.settings import decoding_of, needs_encoders
from mirrorlab.shared_encoders.image.backbones import ImageFeatures
from mirrorlab.shared_encoders.image.bottom_up import BottomUp
from mirrorlab.shared_encoders.image.cache import Rows, live_features
from mirrorlab.shared_encoders.text.word_vectors import word_vectors
from mirrorlab.stages.context import CHUNK, Bench
from mirrorlab.training import distributed
from mirrorlab.training.job import Components, Job, Phase
from mirrorlab.training.randomness import numpy_rng, steps_per_epoch


def check_sources(bench: Bench) -> None:
    """The word vectors open, and every picture has its precomputed features, where the captioner reads such."""
    if (settings := bench.settings.caption).embedding == "vectors":
        word_vectors(settings.vectors, bench.components.run.vocabulary.words[-1:], settings.width)
    bench.for_captioner()
    if isinstance(trunk := bench.components.built("trunk"), BottomUp):
        every = [example for split in bench.data.corpus.splits.values() for example in split]
        if lacking := [one.id for one in every if trunk.files.key((one.id, one.picture.name)) is None]:
            raise InputError(
                f"{trunk.files.path} has no features of {len(lacking):,} of the {len(every):,} pictures: "
                f"{some_quoted(lacking)}. Its ids look like {trunk.first!r}."
            )


def _lesson(bench: Bench, image: ImageFeatures, pairs: Pairs, rows: Rows, step: int) -> tuple[ImageFeatures, Text]:
    """`caption.captions` of every picture's captions, from a random one onward; this process's part of them."""
    examples, each = [pairs.examples[row] for row in rows], bench.settings.caption.captions
    rng, part = numpy_rng(bench.settings.seed, "caption", "captions", step), distributed.own(len(rows))
    chosen: list[str] = []
    if bench.settings.needs == "style":
        image, chosen = styled_lesson(image, examples, part, bench.components.run.index.names, rng)
    elif bench.settings.needs == "regions":
        image, chosen = dense_lesson(image, examples, part, each, rng)
    else:
        for example in examples:
            own = [*filter(has_words, example.captions)]
            first = rng.integers(len(own))
            chosen += [own[(first + number) % len(own)] for number in range(each)]
    return image, Text.encode(chosen, pairs.vocabulary, pairs.max_words, pairs.device)[distributed.own(len(chosen))]


def _thinned(image: ImageFeatures, dropped: float) -> ImageFeatures:
    """Without a random share of each picture's regions. Padding goes first."""
    if not dropped:
        return image
    pictures, count = image.regions.shape[:2]
    order = distributed.drawn(lambda rows: torch.rand(rows, count, device=image.regions.device), pictures)
    order = order if image.mask is None else order + image.mask
    kept = order.topk(max(round(count * (1 - dropped)), 1), dim=1).indices
    index = torch.arange(pictures, device=kept.device)[:, None], kept
    changes: dict[str, Any] = {n: t[index] for n, t in image.tensors().items() if n not in ("pooled", "pictures")}
    return replace(image, **changes)


def caption_validation(bench: Bench, components: Components) -> Callable[[Components], dict[str, float]]:
    """Really decoded captions, from the features and with the settings that `mirrorlab caption` would use."""
    val, decoding = bench.for_captioner().pairs("val"), decoding_of(bench.settings)
    rows = val.spread(bench.settings.caption.validation_pictures)
    need = CAPTIONERS[bench.settings.caption.model].needs
    name, moving = next(iter(components)), bench.settings.trunk.tune and "trunk" in components
    fixed = None if moving else bench.features_for_captioner(bench.components.built("trunk"), "val", rows)

    def validate(networks: Components) -> dict[str, float]:
        features = fixed or live_features(networks["trunk"], val)
        chunks = (features.at(rows[start : start + CHUNK]) for start in range(0, len(rows), CHUNK))
        described = [caption for image in chunks for caption in networks[name].describe(image, decoding)]
        said, examples = [caption.text for caption in described], [val.examples[row] for row in rows]
        references = {number: example.captions for number, example in enumerate(examples)}
        scores = score_captions(dict(enumerate(said)), references, ["bleu_4", "cider_d", "dangling"], intervals=False)
        figures = {metric: score.value for metric, score in scores.items()}
        if bench.data.is_scenes and need:
            known = bench.components.run.index.names
            styles = [style_asked(val.examples[row], row, known) for row in rows if known]
            figures["oracle_given"] = captions_follow(need, described, examples, styles)
        elif bench.data.is_scenes:
            figures["oracle_objects"] = fmean(judge_captions(said, map(things_of, examples))["caption_objects"])
        return figures

    return validate


def _decisive_figure(bench: Bench) -> str | None:
    need = CAPTIONERS[bench.settings.caption.model].needs
    if bench.data.is_scenes:
        return "oracle_given" if need else "oracle_objects"
    return None if need == "regions" else "cider_d"  # one region's phrase says little about all of them


def _job(bench: Bench, components: Components, phases: Sequence[Phase], context_at: Any, batch: int) -> Job:
    """The first component is the captioner."""
    patience, epoch = bench.settings.caption.patience, steps_per_epoch(len(bench.pairs("train")), batch)
    return Job(
        components,
        phases,
        context_at,
        epoch,
        averaged=list(components),
        validate=caption_validation(bench, components),
        keep_highest=_decisive_figure(bench),
        patience=patience,
        longest_gap=min(max(64, 1 << epoch.bit_length()), Job.longest_gap) if patience else Job.longest_gap,
    )


def caption_job(bench: Bench) -> Job:
    settings, train, parts = bench.settings.caption, bench.for_captioner().pairs("train"), bench.components
    text_encoder = parts.trained("text_encoder") if reads_text_encoder(settings) else None
    trunk = parts.trained("trunk") if needs_encoders(bench.settings) else parts.to_train("trunk")
    captioner, tuned = parts.to_train("captioner"), bench.settings.trunk.tune
    features = live_features(trunk, train) if tuned else bench.features_for_captioner(trunk, "train")
    captioner.prepare(train.examples, lambda rows: features.at(np.arange(len(train))[rows]))
    epoch = steps_per_epoch(len(train), settings.batch)

    def read(image: ImageFeatures, text: Text, step: int) -> Reading:
        image = _thinned(image, settings.region_dropout)
        if not (share := min(settings.sampling_rise * (step // epoch), settings.sampling_most)):
            return captioner(image, text)
        inputs, targets = shifted(text)
        return captioner.read(image, scheduled_inputs(captioner, image, inputs, share), targets)

    def context_at(step: int) -> CaptionStep:
        rows = bench.rows_at("caption", train, settings.batch, step)
        with torch.set_grad_enabled(tuned):
            image, text = _lesson(bench, features.at(rows[distributed.own(len(rows))]), train, rows, step)
        with torch.no_grad():
            sentence = text_encoder(text).sentence if text_encoder and settings.losses.get("sentence") else None
        return CaptionStep(read(image.detach(), text, step), sentence, partial(captioner, image, text))

    phases = []
    if next(captioner.parameters(), None) is not None:
        phases.append(Phase("captioner", ["captioner"], terms_of(type(captioner), settings), settings.optimiser))
    if tuned:
        slower = settings.optimiser.model_copy(update={"rate": settings.optimiser.rate * settings.trunk_rate})
        phases.append(Phase("trunk", ["trunk"], TRUNK_TERMS, slower))
    components = {"captioner": captioner} | ({} if needs_encoders(bench.settings) else {"trunk": trunk})
    return _job(bench, components, phases, context_at, settings.batch)


def scst_job(bench: Bench) -> Job:
    """It starts from the caption stage's result, which stays in the run."""
    settings, train, parts = bench.settings.scst, bench.pairs("train"), bench.components
    if reads_text_encoder(bench.settings.caption):
        parts.trained("text_encoder")
    captioner, features = parts.built(SCST_CAPTIONER), bench.features_for_captioner(parts.trained("trunk"), "train")
    captioner.load_state_dict(parts.run.load_weights("captioner"))
    references = [[words for words in map(tokenize, example.captions) if words] for example in train.examples]
    score, words = CiderReward(references, SPECIALS[END]), captioner.vocabulary.words

    def context_at(step: int) -> scst.Attempts:
        rows = bench.rows_at("scst", train, settings.batch, step)
        rows = rows[distributed.own(len(rows))]

        def reward(captions: Sequence[Sequence[int]]) -> list[float]:
            said = [[word for number in ids for word in words[number].split()] for ids in captions]
            return score(rows.repeat(len(captions) // len(rows)).tolist(), said)

        return scst.attempts(captioner, features.at(rows), reward, settings, train.max_words)

    phase = Phase("captioner", [SCST_CAPTIONER], scst.TERMS, settings.optimiser)
    return _job(bench, {SCST_CAPTIONER: captioner}, [phase], context_at, settings.batch)
