"""Attention from N captions to the regions of their P images, and other helpers that the models share."""

import torch
from einops import rearrange
from torch import Tensor, nn

from mirrorlab.common.errors import InputError
from mirrorlab.shared_encoders.image import ImageFeatures


def projection(features: Tensor, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(features.shape[-1], width), nn.ReLU())


def padding_mask(image: ImageFeatures) -> Tensor:
    """[P, R], an additive mask for attention's scores: -inf at padding, and 0 elsewhere."""
    padding = image.regions.new_zeros(image.regions.shape[:2])
    return padding if image.mask is None else padding.masked_fill(~image.mask, -torch.inf)


def mean_region(regions: Tensor, padding: Tensor) -> Tensor:
    return (padding.softmax(dim=1)[..., None] * regions).sum(dim=1)


def per_caption(of_image: Tensor, like: Tensor) -> Tensor:
    """Repeats each image's row for its captions: [P, ...] to [N, ...], for the N rows of `like`."""
    return of_image.repeat_interleave(len(like) // len(of_image), dim=0)


def zero_state(like: Tensor, hidden: int) -> tuple[Tensor, Tensor]:
    """An LSTM's hidden and cell state, each [len(like), hidden]."""
    return like.new_zeros(len(like), hidden), like.new_zeros(len(like), hidden)


def additive_scores(keys: Tensor, query: Tensor, energy: nn.Linear, padding: Tensor) -> Tensor:
    """Bahdanau's: `keys` [P, R, A] and `query` [N, A] give [N, R]."""
    mixed = (keys[:, None] + query.reshape(len(keys), -1, 1, keys.shape[-1])).tanh_()  # [P, N / P, R, A]
    return (energy(mixed)[..., 0] + padding[:, None]).flatten(0, 1)


def weighted_sum(attention: Tensor, regions: Tensor) -> Tensor:
    """`attention` [N, R] and `regions` [P, R, C] give [N, C]."""
    return (attention.unflatten(0, (len(regions), -1)) @ regions).flatten(0, 1)


class AdditiveAttention(nn.Module):
    """`key` is applied to the regions once; the call gives scores [N, R]."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        inner = max(width // 2, 1)
        self.key = nn.Linear(width, inner)
        self.query = nn.Linear(hidden, inner, bias=False)
        self.energy = nn.Linear(inner, 1, bias=False)

    def forward(self, keys: Tensor, hidden: Tensor, padding: Tensor) -> Tensor:
        return additive_scores(keys, self.query(hidden), self.energy, padding)

    def with_sentinel(self, keys: Tensor, hidden: Tensor, padding: Tensor, sentinel: Tensor) -> Tensor:
        """[N, R + 1]. The last score is that of each caption's own `sentinel` [N, width]."""
        query = self.query(hidden)
        own = self.energy((self.key(sentinel) + query).tanh())
        return torch.cat([additive_scores(keys, query, self.energy, padding), own], dim=1)


class VisualSentinel(nn.Module):
    """What the LSTM already knows, as an alternative to looking (Lu et al. 2017, eq. 9 and 10)."""

    def __init__(self, inputs: int, hidden: int, width: int) -> None:
        super().__init__()
        self.gate = nn.Linear(inputs + hidden, hidden)
        self.to_width = nn.Linear(hidden, width)

    def forward(self, inputs: Tensor, hidden_before: Tensor, cell: Tensor) -> Tensor:
        return self.to_width(self.gate(torch.cat([inputs, hidden_before], dim=-1)).sigmoid() * cell.tanh())


def check_heads(width: int, heads: int) -> None:
    if width % heads:
        raise InputError(f"caption.width, {width}, must be a multiple of caption.heads, {heads}.")


def split_heads(projected: Tensor, parts: int, heads: int) -> tuple[Tensor, ...]:
    """[P, R, parts × W] to `parts` tensors [P, H, R, W / H]."""
    return rearrange(projected, "p r (k h d) -> k p h r d", k=parts, h=heads).contiguous().unbind(dim=0)


def multi_head(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Scaled dot-product attention of `queries` [N, T, W] to `keys` and `values` [P, H, R, W / H].

    `bias` is added to the scores [P, H, T × N / P, R]. Returns [N, T, W], and those scores' softmax.
    """
    images, heads, _, size = keys.shape
    scaled = queries.reshape(images, -1, heads, size).transpose(1, 2) * size**-0.5
    weights = (scaled @ keys.mT + bias).softmax(dim=-1)
    return (weights @ values).transpose(1, 2).reshape(queries.shape), weights


def mean_over_heads(weights: Tensor, queries: Tensor) -> Tensor:
    """The weights of `multi_head` as one map for each query: [N, T, R]."""
    return weights.mean(dim=1).reshape(*queries.shape[:2], -1)
