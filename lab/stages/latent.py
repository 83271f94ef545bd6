"""What a latent generator's step takes beside the GAN's batch: real codes for the prior, and uncaptioned images."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mirrorlab.corpus.batches import Batch, Pairs, to_tensor
from mirrorlab.shared_encoders.image import Backbone, BackboneSettings, ImageFeatures
from mirrorlab.shared_encoders.image.cache import FeatureLookup
from mirrorlab.stages.context import StageContext
from mirrorlab.t2i import augment
from mirrorlab.t2i.latent.code import CodeEncoder
from mirrorlab.t2i.latent_step import PriorBatch, ReconstructionStep
from mirrorlab.t2i.step import GanStep
from mirrorlab.training import distributed
from mirrorlab.training.devices import laid_out
from mirrorlab.training.randomness import numpy_rng


def reconstruction_steps(
    context: StageContext, step_at: Callable[[int], GanStep], pools: Sequence[Pairs]
) -> Callable[[int], ReconstructionStep]:
    """The decoder redraws the images of the plain step; or, given `pools`, as many from all of those."""
    code_encoder = context.components.trained("code_encoder")
    real_codes = RealCodes(code_encoder, context.components.trained("trunk"), context.settings.size)
    codes = context.features(real_codes.eval(), "train")
    prior_batch_at = _prior_batches(context, codes)
    is_cached = not (pools or context.settings.mutual.pictures) and context.settings.t2i.augment.crop == 1

    def reconstruction_at(number: int) -> ReconstructionStep:
        step = step_at(number)
        images = _images_from(pools, step.batch.alike.shape[1], context, number) if pools else step.batch.images
        # Two images with one caption still have two codes, so each is a negative for the other.
        batch = replace(step.batch, images=images, alike=torch.zeros_like(step.batch.alike))
        return ReconstructionStep(
            *(step.networks, step.settings, batch, step.text, step.classes),
            code_encoder=code_encoder,
            cached_code=_codes_of(batch, codes) if is_cached else None,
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


def _codes_of(batch: Batch, codes: FeatureLookup) -> Tensor:
    code, of_mirror_image = codes(batch).regions.to(torch.get_default_dtype()).unbind(dim=1)
    return code if batch.mirrored is None else torch.where(batch.mirrored[:, None], of_mirror_image, code)


def _prior_batches(context: StageContext, codes: FeatureLookup) -> Callable[[int], PriorBatch]:
    settings = context.settings.t2i
    train = context.pairs("train").without_images()
    text_encoder = context.components.trained("text_encoder")

    @torch.no_grad()
    def batch_at(step: int) -> PriorBatch:
        batch = context.batch_at("prior", train, settings.generator.prior.batch, step)
        if settings.augment.flip:
            batch = replace(batch, mirrored=augment.rows_to_flip(batch.text))
        with torch.autocast(train.device.type, enabled=False):
            return PriorBatch(_codes_of(batch, codes), text_encoder(context.replayable(batch.text, settings)))

    return batch_at
