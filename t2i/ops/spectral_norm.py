"""Spectral normalisation (Miyato et al. 2018) of many layers at once, in a quarter of the operators that torch takes.

It stores what `torch.nn.utils.parametrizations.spectral_norm` stores, and computes the same weights.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrize import ParametrizationList, register_parametrization

Layer = TypeVar("Layer", bound=nn.Module)
FIRST_ITERATIONS = 15
TINY = 1e-12


def _products(matrices: Sequence[Tensor], vectors: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """Each matrix times its vector, as the zero-padded rows of one matrix; and those rows without their padding."""
    padded = matrices[0].new_zeros(len(matrices), max(map(len, matrices)))
    rows = [row[: len(matrix)] for row, matrix in zip(padded, matrices, strict=True)]
    for matrix, vector, row in zip(matrices, vectors, rows, strict=True):
        torch.mv(matrix, vector, out=row)
    return padded, rows


class _Normalised(torch.autograd.Function):
    """W / sigma, with sigma = u^T W v. The singular vectors u and v count as constants."""

    @staticmethod
    def forward(ctx: Any, norms: Sequence["SpectralNorm"], *weights: Tensor) -> tuple[Tensor, ...]:
        matrices = [weight.flatten(1) for weight in weights]
        left, us = _products(matrices, [norm._v for norm in norms])
        F.normalize(left, eps=TINY, out=left)
        right, vs = _products([matrix.T for matrix in matrices], us)
        sigmas = right.norm(dim=1)
        right /= sigmas[:, None].clamp(min=TINY)
        torch._foreach_copy_([norm._u for norm in norms] + [norm._v for norm in norms], us + vs)
        normalised = tuple(weight / sigma for weight, sigma in zip(weights, sigmas, strict=True))
        ctx.save_for_backward(left, right, sigmas, *normalised)
        ctx.set_materialize_grads(False)
        return normalised

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        """(G - <G, W / sigma> u v^T) / sigma, for each layer that has a gradient G."""
        left, right, sigmas, *weights = ctx.saved_tensors
        reached = {layer: gradient for layer, gradient in enumerate(gradients) if gradient is not None}
        along = torch.zeros_like(sigmas)
        terms = torch._foreach_mul([*reached.values()], [weights[layer] for layer in reached]) if reached else ()
        for layer, term in zip(reached, terms, strict=True):
            torch.sum(term, dim=[*range(term.ndim)], out=along[layer])
        left = left * along[:, None]
        for layer, gradient in reached.items():
            shape = gradient.shape
            u = left[layer, : shape[0]].view(-1, *[1] * len(shape[1:]))
            v = right[layer, : shape[1:].numel()].view(shape[1:])
            reached[layer] = torch.addcmul(gradient, u, v, value=-1).div_(sigmas[layer])
        return None, *map(reached.get, range(len(gradients)))


def _normalised(norms: Sequence["SpectralNorm"], weights: Sequence[Tensor]) -> Sequence[Tensor]:
    """After one more step of the power iteration."""
    with torch.autocast(weights[0].device.type, enabled=False):
        return _Normalised.apply(norms, *weights)


class SpectralNorm(nn.Module):
    _u: Tensor
    _v: Tensor

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        for name, size in zip(("_u", "_v"), weight.flatten(1).shape, strict=True):
            self.register_buffer(name, F.normalize(weight.new_empty(size).normal_(), dim=0))
        self.ready: Tensor | None = None  # within `normalised_together`
        for _ in range(FIRST_ITERATIONS):
            self(weight.detach())

    def forward(self, weight: Tensor) -> Tensor:
        if self.ready is not None:
            return self.ready
        if self.training:
            return _normalised([self], [weight])[0]
        return weight / (self._u.clone() @ weight.flatten(1) @ self._v.clone())


def spectral_norm(layer: Layer) -> Layer:
    assert isinstance(layer.weight, Tensor)
    register_parametrization(layer, "weight", SpectralNorm(layer.weight))
    return layer


def spectral_norms_in(network: nn.Module) -> list[ParametrizationList]:
    return [part for part in network.modules() if isinstance(part, ParametrizationList)]


@contextmanager
def normalised_together(lists: Sequence[ParametrizationList]) -> Iterator[None]:
    """Around one pass in training, which must use each of these layers."""
    originals = {norm: part.original for part in lists if isinstance(norm := part[0], SpectralNorm) and norm.training}
    weights = _normalised([*originals], [*originals.values()]) if originals else ()
    for norm, weight in zip(originals, weights, strict=True):
        norm.ready = weight
    try:
        yield
    finally:
        for norm in originals:
            norm.ready = None
