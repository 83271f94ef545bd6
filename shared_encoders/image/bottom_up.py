"""A backbone that looks up precomputed region features by the image's name."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.formats.region_files import RegionFiles
from mirrorlab.shared_encoders.image.base import Backbone, Counted, Names, register_backbone
from mirrorlab.shared_encoders.image.features import ImageFeatures, standardise
from mirrorlab.shared_encoders.pretrained import Pretrained


@register_backbone("files")
class BottomUp(Backbone):
    """The network behind the files is unknown, so the first image's features stand for its weights."""

    needs_source = True
    gives_grid = False
    gives_boxes = True
    no_gradient = "it reads precomputed features, which a generated image does not have"
    Options = Counted

    def __init__(self, settings: Counted, image_size: int) -> None:
        super().__init__(settings, image_size)
        self.files = RegionFiles(Path(settings.source))
        self.first = self.files.keys()[0]
        witness = nn.Module()
        witness.register_buffer("features", torch.tensor(self.files.read(self.first).features))
        self.witness = Pretrained(settings.name, witness)
        self.width = witness.get_buffer("features").shape[1]

    def stamp(self) -> str:
        return self.files.stamp()

    def read_features_from(self, path: Path) -> None:
        """The images that both sets of files hold must have the same features in both."""
        files = RegionFiles(path)
        for key in sorted({*files.keys()} & {*self.files.keys()})[:1]:
            old = self.files.read(key).features
            new = files.read(key).features
            if old.shape != new.shape or not np.allclose(old, new, rtol=1e-2, atol=1e-2):
                raise InputError(f"{path} and {self.files.path} differ on image {key}: another network made them.")
        self.files = files

    def check_image(self, names: Sequence[str]) -> None:
        self.key(names)

    def key(self, names: Sequence[str]) -> str:
        if (key := self.files.key(names)) is None:
            raise InputError(
                f"{self.files.path} has no features of {names[-1] if names else 'an image without a file name'}. "
                "This model reads precomputed features; `mirrorlab caption --features FILE` gives it others."
            )
        return key

    def _batch(self, keys: list[str]) -> ImageFeatures:
        regions = self.anchor.new_zeros(len(keys), self.count, self.width)
        boxes = regions.new_zeros(len(keys), self.count, 4)
        mask = torch.zeros_like(regions[..., 0], dtype=torch.bool)
        for row, key in enumerate(keys):
            found = self.files.read(key)
            if found.features.shape[1] != self.width:
                raise InputError(
                    f"The features of {key} in {self.files.path} have width {found.features.shape[1]}, and those of "
                    f"{self.first} have {self.width}: another network made them."
                )
            count = min(len(found.features), self.count)
            regions[row, :count] = standardise(torch.tensor(found.features[:count]))
            mask[row, :count] = True
            if found.boxes is not None:
                boxes[row, :count] = torch.tensor(found.boxes[:count]).clamp(0, 1)
        return ImageFeatures([], regions, regions.sum(dim=1) / mask.sum(dim=1, keepdim=True), mask, boxes)

    def extract(self, images: Tensor, names: Names) -> ImageFeatures:
        return self._batch([self.key(known) for known in names])

    def probe(self) -> ImageFeatures:
        return self._batch(self.files.keys()[:1])
