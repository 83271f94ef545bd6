"""The `code` stage fits the code to the training images, whose codes are then cached."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from mirrorlab.common.files import read_rows
from mirrorlab.corpus.batches import Pairs, to_tensor
from mirrorlab.corpus.vocabulary import Vocabulary
from mirrorlab.shared_encoders.image import Backbone, BackboneSettings, ImageFeatures
from mirrorlab.shared_encoders.image.cache import FeatureLookup, Rows
from mirrorlab.t2i.base.stages import PreStage, RunData, Uncaptioned
from mirrorlab.t2i.models.latent.code import CodeEncoder
from mirrorlab.t2i.models.latent.options import LatentOptions
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.training.job import Job

FITTED_CELLS = 2**14  # the principal components are those of so many cells, of images from all over the data


def code_job(run: RunData, settings: GanSettings, uncaptioned: Callable[[], Uncaptioned]) -> Job:
    """It has no phases: the fit is in closed form. A fine-tuned run keeps the code that its weights were trained on."""
    encoder = run.components.to_train("code_encoder")
    backbone = run.components.trained("trunk")
    figures: dict[str, float] = {}

    def fit(networks: Mapping[str, Any]) -> None:
        if not encoder.fitted:
            batches = spread_features(backbone, run.training_images(), FITTED_CELLS // encoder.grid**2)
            figures.update(networks["code_encoder"].fit(batches, run.components.trained("damsm")))

    return Job(
        {"code_encoder": encoder},
        [],
        lambda step: None,
        steps_per_epoch=1,
        ema=["code_encoder"],
        update_statistics=fit,
        validate=lambda networks: figures,
    )


def spread_features(backbone: Backbone, pairs: Pairs, count: int) -> Iterator[ImageFeatures]:
    """In batches, of so many images from all over the data. Every other image is mirrored."""
    rows = pairs.spread(count)
    for start in range(0, len(rows), backbone.batch_size):
        images = to_tensor(read_rows(pairs.pixels, rows[start : start + backbone.batch_size]), pairs.device)
        images[1::2] = images[1::2].flip(-1)
        yield backbone(images)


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


def real_codes(run: RunData, split: str = "train") -> FeatureLookup:
    part = run.components.trained
    return run.features(RealCodes(part("code_encoder"), part("trunk"), run.pairs(split).pixels.shape[1]).eval(), split)


def codes_at(codes: FeatureLookup, rows: Rows, mirrored: Tensor | None = None) -> Tensor:
    """[B, K], from `real_codes`."""
    code, of_mirror_image = codes.at(rows).regions.to(torch.get_default_dtype()).unbind(dim=1)
    return code if mirrored is None else torch.where(mirrored[:, None], of_mirror_image, code)


def _encoder(settings: GanSettings, vocabulary: Vocabulary, part: Callable[[str], Any], text: int) -> CodeEncoder:
    return CodeEncoder(LatentOptions.of(settings.generator).code, part("trunk").probe(), text)


CODE_STAGE = PreStage(
    "code", "code_encoder", _encoder, code_job, decided_by=("t2i.generator.code", "unpaired.decoder"), takes_steps=False
)
