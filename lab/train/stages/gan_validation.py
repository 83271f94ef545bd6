"""What a GAN's stage measures and shows of its EMA while it trains."""

import math
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch
from numpy.typing import NDArray

from mirrorlab.corpus.batches import Pairs, to_pixels
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.vocabulary import detokenize
from mirrorlab.eval.images.metrics.fid import frechet_value
from mirrorlab.runs.context import LEAST_TO_COMPARE, StageContext
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.generator import Generator, update_batch_norm
from mirrorlab.t2i.step import Networks
from mirrorlab.training.randomness import numpy_rng, seeded
from mirrorlab.training.settings import LoopSettings

PREVIEWS = 16
STATISTICS_BATCHES = 16
COLLAPSE = math.log(8)  # in healthy runs the gap varies up to threefold between validations
EDITOR_COLLAPSE = 0.2


def update_statistics(loop: LoopSettings, context: StageContext, train: Pairs, generator: Generator) -> None:
    size = context.settings.size

    def text_at(number: int) -> TextFeatures:
        batch = context.batch_at("statistics", train, loop.batch, number)
        batch = replace(batch, images=batch.images[..., :size, :size])  # an editor reads them; they may be larger
        return context.generator_conditioning.encode_batch(generator, train, batch)[1]

    update_batch_norm(generator, map(text_at, range(STATISTICS_BATCHES)))


def validate(context: StageContext, networks: Networks) -> dict[str, float]:
    """Curves to watch. The backbone and DAMSM take part in training, so no figure is a score.

    Closeness is minus the log of the squared gap between the mean backbone features of generated and real images.
    """
    of_generated = []
    of_real = []
    hits = []
    images = []
    captions = list[str]()
    examples = list[Example]()
    val = context.pairs("val")
    for batch in context.validation_batches():
        batch, text = context.generator_conditioning.encode_batch(networks.generator, val, batch)
        examples += [val.examples[row] for row in batch.rows]
        generated = networks.generator.sample(text).images[-1]
        image = networks.backbone(generated)
        of_generated.append(image.pooled)
        of_real.append(networks.backbone(batch.images).pooled)
        scores = networks.damsm.sentence_scores(image, text).masked_fill(batch.alike, -torch.inf)
        has_rival = (~batch.alike).sum(dim=1).cpu() > 1
        hits += (scores.argmax(dim=1).cpu() == torch.arange(len(scores)))[has_rival].tolist()
        images.append(to_pixels(generated))
        captions += map(detokenize, batch.text.words)
    fake, real = torch.cat(of_generated), torch.cat(of_real)
    gap = (fake - real).mean(dim=0).square().mean().item()
    figures = {"fd_backbone": frechet_value(fake, real)} if len(real) > 1 and fake.isfinite().all() else {}
    figures["closeness"] = -math.log(max(gap, 1e-12))
    if len(hits) >= LEAST_TO_COMPARE:
        figures["damsm_accuracy"] = fmean(hits)
    if context.data.is_scenes:
        figures |= context.generator_conditioning.oracle_figures([*np.concatenate(images)], examples, captions)
    return figures


def preview(context: StageContext, generator: Generator) -> tuple[list[str], NDArray[np.uint8]]:
    """Validation captions, and images of them from the same noise every time."""
    val = context.pairs("val")
    batch = val.batch(val.spread(PREVIEWS), numpy_rng("preview"))
    with seeded(val.device, "preview"):
        batch, text = context.generator_conditioning.encode_batch(generator, val, batch)
        return [*map(detokenize, batch.text.words)], to_pixels(generator.sample(text).images[-1])


def best_checkpoint(context: StageContext) -> tuple[str, float]:
    """The validation figure that picks the result, and the fall in it that counts as a collapse."""
    if context.generator_conditioning.edits:  # nothing is closer than an editor that does nothing
        return "damsm_accuracy", EDITOR_COLLAPSE
    return "closeness", COLLAPSE
