"""Batched beam search for any captioner."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mirrorlab.caption.captioner import Captioner, State
from mirrorlab.corpus.vocabulary import END, PAD, START, UNKNOWN
from mirrorlab.shared_encoders.trunks import ImageFeatures


@dataclass(frozen=True)
class Decoded:
    ids: list[int]  # without the end token
    log_prob: float
    attention: Tensor  # [len(ids), R]


def _allowed(log_probs: Tensor, ended: Tensor, first: bool) -> Tensor:
    """[B, K, V]. No special token is said and no caption is empty; an ended beam goes on with padding, for free."""
    log_probs = log_probs.clone()
    log_probs[..., [PAD, START, UNKNOWN, *[END] * first]] = -torch.inf
    log_probs.masked_fill_(ended[..., None], -torch.inf)
    log_probs[..., PAD].masked_fill_(ended, 0)
    return log_probs


@torch.no_grad()
def beam_search(
    captioner: Captioner, image: ImageFeatures, beam: int, max_words: int, length_penalty: float = 0.0
) -> list[Decoded]:
    """The best caption of each picture. If no beam ends within `max_words`, the best unfinished one."""
    count, device = len(image.regions), image.regions.device
    state = State(*(tuple(t.repeat_interleave(beam, dim=0) for t in part) for part in captioner.start(image)))
    totals = torch.full((count, beam), -torch.inf, device=device)
    totals[:, 0] = 0  # the beams start out the same, so only one may branch
    tokens = torch.full((count * beam, 1), START, device=device)
    looks = image.regions.new_zeros(count * beam, 0, image.regions.shape[1])
    ended = torch.zeros(count, beam, dtype=torch.bool, device=device)
    offsets = beam * torch.arange(count, device=device)[:, None]
    for position in range(max_words + 1):
        log_probs, state, attention = captioner.step(state, tokens[:, -1])
        candidates = totals[..., None] + _allowed(log_probs.view(count, beam, -1), ended, first=position == 0)
        totals, best = candidates.flatten(1).topk(beam, dim=1)
        parents, token = (offsets + best // log_probs.shape[-1]).flatten(), best % log_probs.shape[-1]
        state = State(state.picture, tuple(t[parents] for t in state.memory))
        tokens = torch.cat([tokens[parents], token.view(-1, 1)], dim=1)
        looks = torch.cat([looks, attention[:, None]], dim=1)[parents]
        ended = (token == END) | (token == PAD)
        if ended.all():
            break
    lengths = (tokens > UNKNOWN).sum(dim=1).clamp(max=max_words).view(count, beam)
    ranks = totals / (lengths + 1) ** length_penalty
    finished = ended & totals.isfinite()
    ranks = ranks.masked_fill(~finished & finished.any(dim=1, keepdim=True), -torch.inf)
    winners = (offsets[:, 0] + ranks.argmax(dim=1)).tolist()
    return [
        Decoded(tokens[row, 1 : 1 + length].tolist(), totals.flatten()[row].item(), looks[row, :length].cpu())
        for row, length in zip(winners, lengths.flatten()[winners].tolist(), strict=True)
    ]
