"""Drawing words at random: whole captions, and the previous words of scheduled sampling."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mirrorlab.caption.decoding.state import Decoded, Decoder, checks_for_ends
from mirrorlab.corpus.vocabulary import END, PAD, START, UNKNOWN
from mirrorlab.shared_encoders.image import ImageFeatures

NEVER = (PAD, START)


def _draw(log_probs: Tensor, temperature: float, banned: Sequence[int]) -> Tensor:
    """[N]. Temperature 0 takes the likeliest."""
    logits = log_probs.clone()
    for token in banned:  # an index of several would be copied to the device, which makes the host wait
        logits[:, token].fill_(-torch.inf)
    if not temperature:
        return logits.argmax(dim=1)
    # One random number a row: torch.multinomial draws one for each word.
    steps = ((logits - logits.amax(dim=1, keepdim=True)) / temperature).exp().cumsum(dim=1)
    return torch.searchsorted(steps, (1 - torch.rand_like(steps[:, :1])) * steps[:, -1:])[:, 0]


@torch.no_grad()
def draw_tokens(
    model: Decoder, image: ImageFeatures, each: int, max_words: int, temperature: float = 1.0, raw: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """Tokens [N, T], their log-probabilities [N, T] and attention [N, T, R], for `each` captions of each image.

    PAD follows the end token. A caption that reaches `max_words` without ending has no end token.
    Only `raw` captions may be empty, or hold the unknown word.
    """
    state = model.start(image).repeated(each)
    token = torch.full((each * len(image.regions),), START, device=image.regions.device)
    ended = torch.zeros_like(token, dtype=torch.bool)
    drawn = []
    for position in range(max_words + 1):
        log_probs, state, attention = model.step(state, token)
        banned = NEVER if raw else (*NEVER, UNKNOWN) if position else (*NEVER, UNKNOWN, END)
        token = _draw(log_probs, temperature, banned)
        token = token.masked_fill(ended | ((position == max_words) & (token != END)), PAD)
        drawn.append((token, log_probs.gather(1, token[:, None])[:, 0].masked_fill(token == PAD, 0), attention))
        ended = (token == END) | (token == PAD)
        if checks_for_ends(position, ended.device) and ended.all():
            break
    tokens, log_probs, attentions = (torch.stack(column, dim=1) for column in zip(*drawn, strict=True))
    return tokens, log_probs, attentions


def sample(model: Decoder, image: ImageFeatures, max_words: int, temperature: float) -> list[Decoded]:
    tokens, log_probs, attentions = (tensor.cpu() for tensor in draw_tokens(model, image, 1, max_words, temperature))
    return [
        Decoded(ids[ids > UNKNOWN].tolist(), log_prob.sum().item(), attention[ids > UNKNOWN])
        for ids, log_prob, attention in zip(tokens, log_probs, attentions, strict=True)
    ]


@torch.no_grad()
def scheduled_inputs(model: Decoder, image: ImageFeatures, inputs: Tensor, share: float) -> Tensor:
    """`inputs` [N, T], each word replaced with this chance by the model's own draw (Bengio et al. 2015)."""
    state = model.start(image).repeated(len(inputs) // len(image.regions))
    mixed = [inputs[:, 0]]
    for true in inputs[:, 1:].unbind(dim=1):
        log_probs, state, _ = model.step(state, mixed[-1])
        own = (torch.rand(len(true), device=true.device) < share) & (true != PAD)
        mixed.append(torch.where(own, _draw(log_probs, 1.0, (*NEVER, UNKNOWN, END)), true))
    return torch.stack(mixed, dim=1)
