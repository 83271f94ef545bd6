"""What a latent generator's step takes beside the GAN's batch: real codes for the prior, and uncaptioned images."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from mirrorlab.corpus.batches import Batch, Pairs, Text, to_tensor
from mirrorlab.corpus.vocabulary import has_words
from mirrorlab.eval.images.features import batches
from mirrorlab.eval.images.inputs.scoring_inputs import spread
from mirrorlab.runs.context import CHUNK, StageContext
from mirrorlab.shared_encoders.damsm import cosines
from mirrorlab.shared_encoders.image import Backbone, BackboneSettings, ImageFeatures
from mirrorlab.shared_encoders.image.cache import FeatureLookup, Rows
from mirrorlab.t2i import augment
from mirrorlab.t2i.models.latent.code import CodeEncoder
from mirrorlab.t2i.models.latent.step import PriorBatch, ReconstructionStep
from mirrorlab.t2i.step import GanStep
from mirrorlab.train.stages.unpaired import with_uncaptioned
from mirrorlab.training import distributed
from mirrorlab.training.devices import laid_out
from mirrorlab.training.randomness import numpy_rng

SEARCHED = 2**15  # the most training captions among which an uncaptioned image's are found
NEAREST = 30  # it gets one of so many, or of the nearest hundredth if that is fewer


def reconstruction_steps(
    context: StageContext, step_at: Callable[[int], GanStep], pools: Sequence[Pairs]
) -> Callable[[int], ReconstructionStep]:
    """The decoder redraws the images of the plain step; or, given `pools`, as many from all of those."""
    code_encoder = context.components.trained("code_encoder")
    codes = real_codes(context)
    prior_batch_at = _prior_batches(context, codes)
    is_cached = not (pools or context.settings.mutual.pictures) and context.settings.t2i.augment.crop == 1

    def reconstruction_at(number: int) -> ReconstructionStep:
        step = step_at(number)
        images = _images_from(pools, step.batch.alike.shape[1], context, number) if pools else step.batch.images
        # Two images with one caption still have two codes, so each is a negative for the other.
        batch = replace(step.batch, images=images, alike=torch.zeros_like(step.batch.alike))
        return ReconstructionStep(
            *(step.networks, step.settings, batch, step.text, step.classes, step.number),
            code_encoder=code_encoder,
            cached_code=_codes_of(batch.rows, batch.mirrored, codes) if is_cached else None,
            prior_batch=prior_batch_at(number),
            captioned=step.batch,
        )

    return reconstruction_at


def _images_from(pools: Sequence[Pairs], count: int, context: StageContext, step: int) -> Tensor:
    """This process's part of `count` images, cropped and mirrored. Every image of every pool is equally likely."""
    rng = numpy_rng(context.settings.seed_for("t2i"), "t2i", "decoder", step)
    sizes = [len(pool) for pool in pools]
    counts = rng.multivariate_hypergeometric(sizes, count)
    rows = [rng.choice(size, taken, replace=False) for size, taken in zip(sizes, counts, strict=True)]
    pixels = np.concatenate([pool.pixels_at(own, rng) for pool, own in zip(pools, rows, strict=True) if len(own)])
    if context.settings.t2i.augment.flip:
        pixels = np.where(rng.random((count, 1, 1, 1)) < 0.5, pixels[:, :, ::-1], pixels)
    images = to_tensor(pixels[distributed.local_slice(count)], context.components.device)
    return laid_out(augment.crop(images, context.settings.size))


class RealCodes(Backbone):
    """Lets the cache of features hold codes: as two regions, of the image and of its mirror image."""

    def __init__(self, encoder: CodeEncoder, backbone: Backbone, size: int) -> None:
        super().__init__(BackboneSettings(), size)
        self.encoder = encoder
        self.backbone = backbone
        self.anchor = backbone.anchor

    def features(self, images: Tensor) -> ImageFeatures:
        codes = torch.stack([self.encoder(self.backbone(seen)) for seen in (images, images.flip(-1))], dim=1)
        return ImageFeatures([], regions=codes, pooled=codes[:, 0, :1])


def real_codes(context: StageContext) -> FeatureLookup:
    """Of the training images."""
    part = context.components.trained
    return context.features(RealCodes(part("code_encoder"), part("trunk"), context.settings.size).eval(), "train")


def _codes_of(rows: Rows, mirrored: Tensor | None, codes: FeatureLookup) -> Tensor:
    code, of_mirror_image = codes.at(rows).regions.to(torch.get_default_dtype()).unbind(dim=1)
    return code if mirrored is None else torch.where(mirrored[:, None], of_mirror_image, code)


def _prior_batches(context: StageContext, codes: FeatureLookup) -> Callable[[int], PriorBatch]:
    settings = context.settings.t2i
    train = context.pairs("train").without_images()
    text_encoder = context.components.trained("text_encoder")
    size = settings.generator.prior.batch
    batch_at: Callable[[int], Batch] = partial(context.batch_at, "prior", train, size)
    if context.settings.labels_for_prior:
        pooled = with_uncaptioned(context)
        codes = real_codes(pooled)
        batch_at = _partly_labelled(pooled, len(train), size)

    @torch.no_grad()
    def prior_batch_at(step: int) -> PriorBatch:
        batch = batch_at(step)
        mirrored = augment.rows_to_flip(batch.text) if settings.augment.flip else None
        with torch.autocast(train.device.type, enabled=False):
            text = text_encoder(context.replayable(batch.text, settings))
            return PriorBatch(_codes_of(batch.rows, mirrored, codes), text)

    return prior_batch_at


@torch.no_grad()
def _partly_labelled(pooled: StageContext, paired: int, size: int) -> Callable[[int], Batch]:
    """Each image after the first `paired` gets one of the training captions that DAMSM finds nearest to it.

    The captioner's own captions serve worse: one that has learned from few pairs knows few words.
    """
    part = pooled.components.trained
    pool = pooled.pairs("train").without_images()
    features = pooled.features(part("trunk"), "train")
    known = spread([text for one in pool.examples[:paired] for text in one.captions if has_words(text)], SEARCHED)
    texts = (Text.encode(some, pool.vocabulary, pool.max_words, pool.device) for some in batches(known, 4 * CHUNK))
    sentences = torch.cat([part("text_encoder")(text).sentence for text in texts])
    nearest = min(NEAREST, max(len(known) // 100, 1))
    labelled = min(max(round(pooled.settings.unpaired.prior * size), 1), size - 1)

    def batch_at(step: int) -> Batch:
        rng = numpy_rng(pooled.settings.seed_for("prior"), "prior", "labelled", step)
        own, others = rng.integers(paired, size=size - labelled), rng.integers(paired, len(pool), labelled)
        with torch.autocast(pool.device.type, enabled=False):
            images = part("damsm").to_whole(features.at(others).pooled.to(sentences.dtype))
            found = cosines(images, sentences).topk(nearest).indices
        examples = [pool.examples[row] for row in own]
        for row, candidates in zip(others, found.tolist(), strict=True):
            examples.append(replace(pool.examples[row], captions=(known[rng.choice(candidates)],)))
        share = distributed.local_slice(size)
        batch = replace(pool, examples=examples).without_images().batch(np.arange(size), rng, share)
        return replace(batch, rows=np.concatenate([own, others])[share])

    return batch_at
