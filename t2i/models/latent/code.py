"""A small code of a real image: principal components of the backbone's features and of a thumbnail.

A code is one vector [B, K]. It begins with numbers for the whole image: `summary` for its looks, and `semantic` for
its DAMSM embedding. It goes on with `channels` numbers for each cell of a grid, row by row.
"""

from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from mirrorlab.shared_encoders.damsm import Damsm
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.shared_encoders.image.features import standardise
from mirrorlab.shared_encoders.pooling import adaptive_average
from mirrorlab.t2i.models.latent.options import CodeSettings
from mirrorlab.training.distributed import drawn

THUMBNAIL_SIDE = 8
SEMANTIC_GAIN = 1.3
NEGLIGIBLE = 1e-6  # a component's variance, as a share of the first one's


def split_code(code: Tensor, settings: CodeSettings) -> tuple[Tensor, Tensor]:
    """The part for the whole image [B, whole], and the cells [B, grid grid, channels]."""
    return code[:, : settings.whole], code[:, settings.whole :].unflatten(1, (-1, settings.channels))


def nested_dropout(code: Tensor, settings: CodeSettings, most: float) -> Tensor:
    """Each row loses up to `most` of the components of each part, from the weakest up (Rippel et al. 2014)."""
    sizes = settings.summary, settings.semantic, *[settings.channels] * settings.grid**2
    ranks = torch.cat([torch.arange(size, device=code.device) / size for size in sizes])
    kept = (1 - most) ** drawn(lambda rows: torch.rand(rows, 1, device=code.device), len(code))
    return code * (ranks < kept)


class PrincipalComponents(nn.Module):
    """Of blocks of features [B, places, C], which are given equal energy. Each place has a mean of its own."""

    mean: Tensor
    axes: Tensor
    fitted: Tensor

    def __init__(self, places: int, features: int, components: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(places, features))
        self.register_buffer("axes", torch.randn(features, components) / features**0.5)
        self.register_buffer("fitted", torch.tensor(False))

    def forward(self, blocks: Sequence[Tensor]) -> Tensor:
        return (torch.cat(list(blocks), dim=-1) - self.mean) @ self.axes

    def fit(self, blocks: Sequence[Tensor]) -> float:
        """Returns the share of the energy that it keeps. Components past the rank of the data stay zero."""
        blocks = [block.cpu() for block in blocks]
        energies = [block.var(dim=0, correction=0).sum(dim=-1).mean().expand(block.shape[-1]) for block in blocks]
        scale = torch.cat(energies).clamp(min=1e-12).rsqrt()
        features = torch.cat(blocks, dim=-1)
        mean = features.mean(dim=0)
        centred = ((features - mean) * scale).flatten(0, 1)
        variances, axes = torch.linalg.eigh((centred.T @ centred / len(centred)).double())
        count = min(self.axes.shape[1], len(variances))
        kept = variances.flip(0)[:count].clamp(min=1e-12)
        # Halfway to whitening: the strong components stay the larger ones, and the weak ones still count.
        gains = kept.pow(-0.25) / kept.sqrt().mean().sqrt() * (kept > NEGLIGIBLE * variances[-1])
        self.mean.copy_(mean)
        self.fitted.fill_(True)
        self.axes.zero_()[:, :count] = (scale[:, None] * axes.flip(1)[:, :count] * gains).float()
        return float(kept.sum() / variances.sum().clamp(min=kept.sum()))


class CodeEncoder(nn.Module):
    """Its codes have a mean of 0 and a mean square of about 1 on the images that it was fitted to."""

    def __init__(self, settings: CodeSettings, probe: ImageFeatures, text: int) -> None:
        super().__init__()
        self.grid = settings.grid
        features = sum(block.shape[-1] for block in self.blocks(probe))
        self.summary = PrincipalComponents(1, features, settings.summary)
        self.cells = PrincipalComponents(settings.grid**2, features, settings.channels)
        # A copy of DAMSM's layer, so that fine-tuning the encoders leaves the code as it is.
        self.to_whole = nn.Linear(probe.pooled.shape[-1], text).requires_grad_(False)
        self.semantic = PrincipalComponents(1, text, settings.semantic)

    def blocks(self, image: ImageFeatures) -> list[Tensor]:
        """Each of the backbone's maps, and the thumbnail, by cell: [B, grid grid, C]."""
        assert image.images is not None
        dtype = torch.get_default_dtype()
        maps = [rearrange(adaptive_average(level.to(dtype), self.grid), "b c h w -> b (h w) c") for level in image.maps]
        thumbnail = adaptive_average(image.images.to(dtype), THUMBNAIL_SIDE)
        patches = rearrange(thumbnail, "b c (h y) (w x) -> b (h w) (y x c)", h=self.grid, w=self.grid)
        return [*map(standardise, maps), patches]

    def forward(self, image: ImageFeatures) -> Tensor:
        with torch.autocast(image.pooled.device.type, enabled=False):
            blocks = self.blocks(image)
            semantic = SEMANTIC_GAIN * self.semantic([self._embedding(image)])
            return torch.cat(
                [part.flatten(1) for part in (self.summary(_means(blocks)), semantic, self.cells(blocks))], 1
            )

    def _embedding(self, image: ImageFeatures) -> Tensor:
        return F.normalize(self.to_whole(image.pooled.to(self.to_whole.weight.dtype)), dim=-1)[:, None]

    @property
    def fitted(self) -> bool:
        return bool(self.summary.fitted and self.semantic.fitted and self.cells.fitted)

    def fit(self, batches: Iterable[ImageFeatures], damsm: Damsm) -> dict[str, float]:
        self.to_whole.load_state_dict(damsm.to_whole.state_dict())
        parts = [[*self.blocks(image), self._embedding(image)] for image in batches]
        *blocks, embeddings = (torch.cat(block) for block in zip(*parts, strict=True))
        return {
            "summary_energy": self.summary.fit(_means(blocks)),
            "semantic_energy": self.semantic.fit([embeddings]),
            "cell_energy": self.cells.fit(blocks),
        }


def _means(blocks: Sequence[Tensor]) -> list[Tensor]:
    return [block.mean(dim=1, keepdim=True) for block in blocks]
