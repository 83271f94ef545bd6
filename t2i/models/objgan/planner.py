"""Obj-GAN's box generator: an attentive decoder that lists a caption's objects, each with a label and a box."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.corpus.extras.types import Region
from mirrorlab.corpus.vocabulary import END, PAD, SPECIALS, START, Vocabulary, tokenize
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.layout import mean_over
from mirrorlab.t2i.layers import unit

COMPONENTS = 8  # of the Gaussian mixture over a box's centre and sides
LEAST_SPREAD = 0.02
LEAST_SIDE = 0.04
CAUTION = 0.5  # drawn boxes keep nearer to the likeliest ones by this factor


def in_caption_order(objects: Sequence[Region], words: Sequence[str]) -> list[Region]:
    """Those that the caption names come first, as it names them."""
    left = list(words)
    places = []
    for region in objects:
        label = tokenize(region.label)
        at = next((at for at in range(len(left)) if left[at : at + len(label)] == label), len(left))
        if at < len(left):
            left[at] = ""
        places.append(at)
    return [objects[number] for number in sorted(range(len(objects)), key=places.__getitem__)]


@dataclass(frozen=True)
class Plan:
    """K objects and an end mark, for each of B captions."""

    labels: Tensor  # [B, K + 1, 2]; a label's last word, then the one before it or PAD
    boxes: Tensor  # [B, K + 1, 4]; centre and sides

    @classmethod
    def of(cls, listed: Sequence[Sequence[Region]], vocabulary: Vocabulary, device: torch.device) -> "Plan":
        labels = torch.full((len(listed), max(map(len, listed)) + 1, 2), PAD)
        boxes = torch.zeros(*labels.shape[:2], 4)
        for row, objects in enumerate(listed):
            for number, region in enumerate(objects):
                labels[row, number] = torch.tensor([*vocabulary.encode(region.label, 8).ids[::-1], PAD, PAD][:2])
                corners = torch.tensor(region.box).view(2, 2)
                boxes[row, number] = torch.cat([corners.mean(dim=0), corners[1] - corners[0]])
            labels[row, len(objects), 0] = END
        return cls(labels.to(device), boxes.to(device))


class Planner(nn.Module):
    def __init__(self, vocabulary: Vocabulary, text: int, width: int) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.embedding = nn.Embedding(len(vocabulary), width)
        self.from_box = nn.Linear(4, width)
        self.to_first = nn.Linear(text, width)
        self.cell = nn.GRUCell(width + text, width)
        self.to_query = nn.Linear(width, text)
        self.to_end = nn.Linear(width, 1)
        self.to_words = nn.ModuleList(nn.Linear(text, len(vocabulary)) for _ in range(2))
        self.to_box = nn.Sequential(nn.Linear(2 * width + text, width), nn.ReLU(), nn.Linear(width, 9 * COMPONENTS))

    def _start(self, text: TextFeatures) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The state, the last context, the last label and the last box."""
        sentence = unit(text.sentence)
        label = torch.tensor([START, PAD], device=sentence.device).expand(len(sentence), 2)
        return self.to_first(sentence).tanh(), sentence, label, sentence.new_zeros(len(sentence), 4)

    def _advance(
        self, text: TextFeatures, state: Tensor, context: Tensor, label: Tensor, box: Tensor
    ) -> tuple[Tensor, ...]:
        """The next state and context, and logits [B, 2, V]. Labels come from the words alone, as if copied."""
        inputs = self.embedding(label).sum(dim=1) + self.from_box(8 * box - 4)
        state = self.cell(torch.cat([inputs, context], dim=1), state)
        words = unit(text.words)
        context = F.scaled_dot_product_attention(self.to_query(state)[:, None], words, words, text.mask[:, None])[:, 0]
        last, before = (layer(context) for layer in self.to_words)
        last = last + self.to_end(state) * (torch.arange(last.shape[1], device=last.device) == END)
        return state, context, torch.stack([last, before], dim=1).float()

    def _mixture(self, state: Tensor, context: Tensor, label: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Log-weights [B, M], and means and spreads [B, M, 4]."""
        raw = self.to_box(torch.cat([state, context, self.embedding(label).sum(dim=1)], dim=1)).float()
        weights, means, spreads = raw.unflatten(1, (COMPONENTS, 9)).split([1, 4, 4], dim=2)
        return weights[..., 0].log_softmax(dim=1), means.sigmoid(), LEAST_SPREAD + F.softplus(spreads - 2)

    def forward(self, text: TextFeatures, plan: Plan) -> dict[str, Tensor]:
        """The negative log-likelihoods of the plan's labels and boxes, per object."""
        state, context, label, box = self._start(text)
        named = []
        placed = []
        for number in range(plan.labels.shape[1]):
            state, context, logits = self._advance(text, state, context, label, box)
            label = plan.labels[:, number]
            box = plan.boxes[:, number]
            weights, means, spreads = self._mixture(state, context, label)
            densities = (-((box[:, None] - means) / spreads).square() / 2 - spreads.log()).sum(dim=2)
            named.append(F.cross_entropy(logits.mT, label, reduction="none"))
            placed.append(-(weights + densities).logsumexp(dim=1))
        listed = plan.labels[..., 0] != PAD
        losses = torch.stack(named, dim=1)
        things = listed & (plan.labels[..., 0] != END)
        return {
            "labels": mean_over(losses[..., 0] + losses[..., 1] * things, listed),
            "boxes": mean_over(torch.stack(placed, dim=1), things),
        }

    def plan(self, text: TextFeatures, noise: Tensor) -> list[tuple[Region, ...]]:
        """At least one object for each caption, and at most K. `noise` [B, K, 5] is standard normal."""
        state, context, label, box = self._start(text)
        words = self.vocabulary.words
        found = [list[Region]() for _ in noise]
        ended = [False] * len(noise)
        for number, drawn in enumerate(noise.unbind(dim=1)):
            state, context, logits = self._advance(text, state, context, label, box)
            for slot, allowed in enumerate((END if number else None, PAD)):
                logits[:, slot, [special for special in range(len(SPECIALS)) if special != allowed]] = -torch.inf
            weights, means, spreads = self._mixture(state, context, label := logits.argmax(dim=2))
            below = (weights / CAUTION).softmax(dim=1).cumsum(dim=1) < (1 + (drawn[:, :1] / 2**0.5).erf()) / 2
            chosen = torch.arange(len(noise)), below.sum(dim=1).clamp(max=COMPONENTS - 1)
            box = (means[chosen] + CAUTION**2 * spreads[chosen] * drawn[:, 1:]).clamp(LEAST_SIDE, 1 - LEAST_SIDE)
            corners = torch.cat([box[:, :2] - box[:, 2:] / 2, box[:, :2] + box[:, 2:] / 2], dim=1).clamp(0, 1)
            for row, ((last, before), own) in enumerate(zip(label.tolist(), corners.tolist(), strict=True)):
                ended[row] |= last == END
                if not ended[row]:
                    found[row].append(Region(" ".join(words[n] for n in (before, last) if n != PAD), tuple(own)))
        return [tuple(objects) for objects in found]
