"""DAMSM's two official networks, as our text encoder, backbone and projections."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.fusion import fuse_conv_bn_weights

from mirrorlab.corpus.vocabulary import SPECIALS
from mirrorlab.runs.importing.moving import Move, as_linear
from mirrorlab.runs.importing.words import INITIAL_RANGE

INCEPTION_EPSILON = 1e-3


def move_text_encoder(move: Move, official: Sequence[str], ours: Sequence[str]) -> None:
    """Each word keeps its row of the embedding. A special that the official list lacks gets an untrained one."""

    def reordered(table: Tensor) -> Tensor:
        fresh = torch.empty(len(SPECIALS), table.shape[1])
        fresh.uniform_(-INITIAL_RANGE, INITIAL_RANGE, generator=torch.Generator().manual_seed(0))
        rows = {word: row for row, word in enumerate((*SPECIALS, *official))}
        return torch.cat([fresh, table])[[rows[word] for word in ours]]

    move.layer("encoder", "embedding", reordered)
    for direction, ending in (("ahead", ""), ("back", "_reverse")):
        for name in ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0"):
            move.tensor(f"rnn.{name}{ending}", f"{direction}.{name}")


def move_backbone(move: Move, align_corners: bool) -> None:
    move.skip("emb_")
    for layer in [key.removesuffix(".weight") for key in move.wanted if key.endswith(".weight")]:
        official = layer.removeprefix("layers.")
        kernel = move.take(f"{official}.conv.weight")
        mean, variance, scale, shift = (
            move.take(f"{official}.bn.{name}") for name in ("running_mean", "running_var", "weight", "bias")
        )
        if any(tensor.shape != kernel.shape[:1] for tensor in (mean, variance, scale, shift)):
            raise move.misfit(f"{official}.conv.weight")
        folded = fuse_conv_bn_weights(kernel, None, mean, variance, INCEPTION_EPSILON, scale, shift)
        for name, tensor in zip(("weight", "bias"), folded, strict=True):
            move.put(f"{layer}.{name}", tensor.detach(), f"{official}.conv.weight")
    move.put("align_corners", torch.tensor(align_corners), "")


def move_projections(move: Move) -> None:
    move.skip("Conv2d_")
    move.skip("Mixed_")
    move.layer("emb_features", "to_regions", as_linear)
    move.layer("emb_cnn_code", "to_whole")
