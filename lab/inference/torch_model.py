"""The half of `Model` that takes and gives modules and tensors."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from os import PathLike
from typing import Any, TypeGuard

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from mirrorlab.caption.captioner import Captioner
from mirrorlab.common.errors import InputError
from mirrorlab.corpus.batches import Text, to_tensor
from mirrorlab.eval.images.features import batches
from mirrorlab.eval.images.pixels import ROUNDING
from mirrorlab.eval.images.protocols import Truncation
from mirrorlab.inference.generation import truncated
from mirrorlab.inference.pipeline import Pipeline
from mirrorlab.runs.redescriber import refuse_as_reader
from mirrorlab.runs.settings import RunSettings
from mirrorlab.shared_encoders.damsm import Damsm
from mirrorlab.shared_encoders.image import Backbone, ImageFeatures
from mirrorlab.shared_encoders.text import TextEncoder, TextFeatures
from mirrorlab.t2i.base.discriminator import Discriminator
from mirrorlab.t2i.base.generator import Generator
from mirrorlab.t2i.models.mirrorgan import STREAM

Texts = str | Iterable[str]
OneImage = str | PathLike[str] | Image.Image | np.ndarray | Tensor
Images = OneImage | Iterable[OneImage]


def is_one_image(images: Any) -> TypeGuard[OneImage]:
    if isinstance(images, Tensor | np.ndarray):
        return images.ndim != 4
    return isinstance(images, str | PathLike | Image.Image)


class TorchModel:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

    @property
    def generator(self) -> Generator:
        """The generator, which takes the features of `encode` and `noise`. Every module comes frozen and in eval
        mode."""
        return self._pipeline.components.trained("generator")

    @property
    def discriminator(self) -> Discriminator:
        """The discriminator. Its `heads` read the images and, in the feature discriminator, the backbone's maps."""
        return self._pipeline.components.trained("discriminator")

    @property
    def text_encoder(self) -> TextEncoder:
        """The text encoder, which takes the result of `tokenize`."""
        return self._pipeline.components.trained("text_encoder")

    @property
    def backbone(self) -> Backbone:
        """The backbone, which turns images [B, 3, H, W] between -1 and 1 into `maps`, `regions` and `pooled`
        features."""
        return self._pipeline.components.trained("trunk")

    @property
    def damsm(self) -> Damsm:
        """DAMSM. Its `word_scores` and `sentence_scores` take image and text features, and give [images, texts]."""
        return self._pipeline.components.trained("damsm")

    @property
    def captioner(self) -> Captioner:
        """The captioner. Its `nll` takes the backbone's features and tokenised texts, and gives [B] in nats per
        token."""
        return self._pipeline.components.trained("captioner")

    @property
    def vocabulary(self) -> tuple[str, ...]:
        """The words, by id. The first four are special."""
        return self._pipeline.prompts.vocabulary.words

    @property
    def settings(self) -> RunSettings:
        """The run's settings, which are read-only, as in `model.settings.t2i.batch`."""
        return self._pipeline.settings

    def tokenize(self, texts: Texts) -> Text:
        """The texts as `ids` [B, T] with their `mask`. Words that the model cannot read are dropped with a warning."""
        return self._pipeline.prompts.text(self._prompts(texts))

    def encode(self, texts: Texts) -> TextFeatures:
        """The texts' features: `sentence` [B, D], `words` [B, T, D] and `mask` [B, T]."""
        return self.text_encoder(self.tokenize(texts))

    def noise(self, seeds: Iterable[int]) -> Tensor:
        """Noise [B, N]. Each row is the noise that `generate` uses for a single text at that seed."""
        keys = [(int(seed), 0, 0) for seed in seeds]
        if not keys:
            raise InputError("Give at least one seed.")
        return self._pipeline.generation.noise(keys)

    def sample(
        self,
        texts: Texts,
        *,
        seed: int | Sequence[int] | None = None,
        noise: Tensor | None = None,
        truncation: float | None = None,
        guidance: float | None = None,
    ) -> Tensor:
        """Generate images [B, 3, H, W] that are differentiable by `noise` and by the weights that you have unfrozen.

        Args:
            texts: The captions.
            seed: One seed gives the images of `generate`, and a list gives each text its own. By default it is 0.
            noise: Standard normal noise [B, `generator.noise_width`], in place of `seed`.
            truncation: Cut the noise's distribution at this many standard deviations.
            guidance: The strength of classifier-free guidance, where 1 is none. By default it is the run's.
        """
        pipeline = self._pipeline.with_guidance(guidance)
        prompts = self._prompts(texts)
        if noise is not None and seed is not None:
            raise InputError("Give seed or noise, not both.")
        if noise is None and (seed is None or isinstance(seed, int | Integral)):
            noise = pipeline.generation.noise([(int(seed or 0), row, 0) for row in range(len(prompts))])
        elif noise is None and isinstance(seed, Iterable):
            noise = self.noise(seed)
        expected = [len(prompts), self.generator.noise_width]
        if not isinstance(noise, Tensor) or [*noise.shape] != expected:
            raise InputError(f"{len(prompts)} texts take as many seeds, or a tensor of noise of {expected}.")
        noise = noise.to(pipeline.device, torch.float32)
        if truncation is not None:
            if not truncation > 0:
                raise InputError(f"Truncation must be above 0, not {truncation}.")
            noise = truncated(noise, self.generator.truncated_width, Truncation(bound=truncation, scale=1.0))
        return (pipeline.generation.generator(pipeline.prompts.encode(prompts), noise).images[-1] + 1) / 2

    def embed_texts(self, texts: Texts) -> Tensor:
        """Unit vectors [B, D], in the space of `embed_images`."""
        return self._pipeline.embed_texts(self._prompts(texts))

    def embed_images(self, images: Images) -> Tensor:
        """Unit vectors [B, D] of the central squares. A tensor of floats keeps its gradient."""
        return torch.cat([self._pipeline.embed_images(batch) for batch in self._batches(images)])

    def damsm_loss(self, images: Images, texts: Texts) -> Tensor:
        """AttnGAN's word and sentence losses, summed. The batch's other texts are each image's negatives."""
        image, text = self._paired(images, texts)
        if len(text.ids) < 2:
            raise InputError("The DAMSM loss needs at least two pairs, since the others are the negatives.")
        alike = (text.ids[:, None] == text.ids).all(dim=2).fill_diagonal_(False)
        features = self.text_encoder(text)
        loss = self.damsm.sentence_loss(image, features, alike)
        return loss + self.damsm.word_loss(image, features, alike) if self.text_encoder.gives_words else loss

    def redescription_loss(self, images: Images, texts: Texts) -> Tensor:
        """MirrorGAN's STREAM loss: the captioner's mean negative log-likelihood per token of each image's text."""
        refuse_as_reader(self.settings, "This model's captioner")
        return STREAM(self.captioner)(*self._paired(images, texts))

    def _prompts(self, texts: Texts) -> list[str]:
        if not (listed := [texts] if isinstance(texts, str) else list(texts)):
            raise InputError("Give at least one text.")
        return self._pipeline.prompts.clean(listed, warn=True)

    def _paired(self, images: Images, texts: Texts) -> tuple[ImageFeatures, Text]:
        batch = torch.cat(self._batches(images))
        text = self.tokenize(texts)
        if len(batch) != len(text.ids):
            raise InputError(f"There are {len(batch)} images, but {len(text.ids)} texts.")
        return self.backbone(batch), text

    def _batches(self, images: Images) -> list[Tensor]:
        """At the run's size, and between -1 and 1."""
        several = [images] if is_one_image(images) else images
        parts = [torch.stack(part) for part in batches(map(self._as_input, several), self.backbone.batch_size)]  # type: ignore[arg-type]
        if not parts:
            raise InputError("Give at least one image.")
        return parts

    def _as_input(self, image: OneImage) -> Tensor:
        pipeline = self._pipeline
        if not (isinstance(image, Tensor) and image.is_floating_point() and image.ndim == 3 and len(image) == 3):
            return to_tensor(pipeline.pixels(image)[None], pipeline.device)[0]
        low, high = (bound.item() for bound in image.detach().aminmax())
        if not (low >= -ROUNDING and high <= 1 + ROUNDING):
            raise InputError(
                f"Pixels must lie between 0 and 1, and these lie between {low:.3g} and {high:.3g}. "
                "For pixels from -1 to 1 pass (pixels + 1) / 2."
            )
        side = min(image.shape[1:])
        top, left = ((length - side) // 2 for length in image.shape[1:])
        square = image[None, :, top : top + side, left : left + side].to(pipeline.device, torch.float32)
        if side != self.settings.size:
            square = F.interpolate(square, self.settings.size, mode="bilinear", antialias=True)
        return 2 * square[0] - 1
