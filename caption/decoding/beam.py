"""Batched beam search, with or without constraints, for any model that writes word by word."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mirrorlab.caption.decoding.constraints import FREE, Machine
from mirrorlab.caption.decoding.state import Decoded, Decoder, State, checks_for_ends
from mirrorlab.corpus.batches import to_device
from mirrorlab.corpus.vocabulary import END, PAD, SPECIALS, START
from mirrorlab.shared_encoders.image import ImageFeatures

FIRST_WORD = len(SPECIALS)
FORCED_END = -100.0  # the most that ending at the length limit costs, so that a model that never ends is still heard


class Rules(NamedTuple):
    """The machines of P images, padded to S states and C tokens, for B = S × beam hypotheses each."""

    tokens: Tensor  # [P, B, C]; PAD where a machine has fewer
    moves: Tensor  # [P, B, C + 1]
    met: Tensor  # [P, B]
    may_end: Tensor  # [P, B]


class Beams(NamedTuple):
    images: Sequence[int]  # P positions in the batch
    totals: Tensor  # [P, B]; hypothesis b is in state b // beam; -inf where there is none
    tokens: Tensor  # [P, B, t + 1]
    attention: Tensor  # [P, B, t, R]


def _rules(machines: Sequence[Machine], beam: int, device: torch.device) -> Rules:
    states = max(len(machine.met) for machine in machines)
    width = max(len(machine.tokens) for machine in machines)
    tokens = torch.full((len(machines), states, width), PAD)
    moves = torch.zeros(len(machines), states, width + 1, dtype=torch.long)
    met = torch.full(tokens.shape[:2], -1)
    for row, machine in enumerate(machines):
        own = len(machine.met)
        count = len(machine.tokens)
        tokens[row, :, :count] = torch.tensor(machine.tokens)
        met[row, :own] = torch.tensor(machine.met)
        moves[row, :own, [*range(count), width]] = torch.tensor(machine.moves)
    tables = tokens, moves, met, met == met.amax(dim=1, keepdim=True)
    return Rules(*(to_device(table.repeat_interleave(beam, dim=1), device) for table in tables))


def _ended(beams: Beams) -> Tensor:
    return (beams.tokens[..., -1] == END) | (beams.tokens[..., -1] == PAD)


def _continuations(
    log_probs: Tensor, beams: Beams, rules: Rules, beam: int, ordinary: int | None, last: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Totals, tokens and next states, each [P, B, M]: of the best other words, the phrases' words, and ending.

    No special token is said and no caption is empty. An ended hypothesis goes on with padding, for free.
    """
    ended = _ended(beams)
    first = beams.tokens.shape[-1] == 1
    ending = log_probs[..., END].clamp(min=FORCED_END if last else -torch.inf)
    if not last:
        ending = ending.masked_fill(~rules.may_end | first, -torch.inf)
    named = log_probs.gather(-1, rules.tokens).masked_fill(rules.tokens == PAD, -torch.inf)
    others = log_probs.scatter_(-1, rules.tokens, -torch.inf)[..., FIRST_WORD:ordinary]
    others, words = others.topk(min(beam, others.shape[-1]), dim=-1)
    going = torch.cat([others, named], dim=-1).masked_fill((ended | last)[..., None], -torch.inf)
    staying = (torch.arange(ended.shape[1], device=ended.device) // beam).expand_as(ended)
    return (
        beams.totals[..., None] + torch.cat([going, ending.masked_fill(ended, 0)[..., None]], dim=-1),
        torch.cat([words + FIRST_WORD, rules.tokens, torch.where(ended, PAD, END)[..., None]], dim=-1),
        torch.cat([rules.moves[..., -1:].expand_as(words), rules.moves[..., :-1], staying[..., None]], dim=-1),
    )


def _advanced(
    beams: Beams, totals: Tensor, tokens: Tensor, targets: Tensor, attention: Tensor, beam: int
) -> tuple[Beams, Tensor]:
    """Each state keeps the best continuations that lead to it. Also returns their parents' rows, [P, B]."""
    count, width = beams.totals.shape
    states = torch.arange(width // beam, device=totals.device)[:, None]
    offers = torch.where(targets.flatten(1)[:, None] == states, totals.flatten(1)[:, None], -torch.inf)  # [P, S, B M]
    totals, best = (tensor.flatten(1) for tensor in offers.topk(beam, dim=-1))
    parents = width * torch.arange(count, device=best.device)[:, None] + best // tokens.shape[-1]
    said = torch.cat([beams.tokens.flatten(0, 1)[parents], tokens.flatten(1).gather(1, best)[..., None]], dim=-1)
    attention = torch.cat([beams.attention.flatten(0, 1), attention[:, None]], dim=1)[parents]
    return Beams(beams.images, totals, said, attention), parents


def _settled(beams: Beams, rules: Rules, max_words: int, length_penalty: float) -> dict[int, Decoded]:
    """By image: the best finished caption, where no unfinished one can overtake it."""
    ended = _ended(beams)
    lengths = (beams.tokens >= FIRST_WORD).sum(dim=-1)
    met = rules.met.masked_fill(~ended | beams.totals.isneginf(), -1)
    eligible = ended & (met == met.amax(dim=1, keepdim=True))
    best, winners = torch.where(eligible, beams.totals / (lengths + 1) ** length_penalty, -torch.inf).max(dim=1)
    hope = beams.totals.masked_fill(ended, -torch.inf).amax(dim=1) / (max_words + 1) ** length_penalty
    rows = (best >= hope).nonzero()[:, 0]
    if not len(rows):
        return {}
    at = rows, winners[rows]
    columns = rows.tolist(), lengths[at].tolist(), beams.tokens[at].tolist(), beams.totals[at].tolist()
    return {
        beams.images[row]: Decoded(tokens[1 : 1 + length], total, attention[:length])
        for row, length, tokens, total, attention in zip(*columns, beams.attention[at].cpu(), strict=True)
    }


@torch.no_grad()
def beam_search(
    model: Decoder,
    image: ImageFeatures,
    beam: int,
    max_words: int,
    length_penalty: float = 0.0,
    machines: Sequence[Machine] | None = None,
    ordinary: int | None = None,
) -> list[Decoded]:
    """The best caption of each image among those that meet the most of its machine's needs.

    Ids from `ordinary` on are said only where a machine names them. An image leaves the batch when no
    unfinished caption can overtake its best finished one.
    """
    count = len(image.regions)
    device = image.regions.device
    rules = _rules(machines or [FREE] * count, beam, device)
    width = rules.met.shape[1]
    state = model.start(image).repeated(width)
    totals = F.pad(torch.zeros(count, 1, device=device), (0, width - 1), value=-torch.inf)  # only one may branch
    beams = Beams(range(count), totals, torch.full((count, width, 1), START, device=device), torch.empty(0))
    found: dict[int, Decoded] = {}
    for position in range(max_words + 1):
        log_probs, state, attention = model.step(state, beams.tokens[..., -1].flatten())
        if position == 0:
            beams = beams._replace(attention=attention.new_zeros(count, width, 0, attention.shape[-1]))
        last = position == max_words
        offers = _continuations(log_probs.unflatten(0, (-1, width)), beams, rules, beam, ordinary, last)
        beams, parents = _advanced(beams, *offers, attention, beam)
        visual = state.image
        if last or checks_for_ends(position, device):
            settled = _settled(beams, rules, max_words, length_penalty)
            found |= settled
            if len(found) == count:
                break
            if settled:
                rows = [row for row, number in enumerate(beams.images) if number not in settled]
                going = to_device(torch.tensor(rows), device)
                beams = Beams([beams.images[row] for row in rows], *(t[going] for t in beams[1:]))
                rules = Rules(*(t[going] for t in rules))
                visual = tuple(t[going] for t in visual)
                parents = parents[going]
        state = State(visual, tuple(t.index_select(0, parents.flatten()) for t in state.memory))
    return [found[number] for number in range(count)]
