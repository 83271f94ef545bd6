"""Show, Attend and Tell (Xu et al. 2015), with soft or hard attention."""

import torch
from torch import Tensor, nn

from mirrorlab.caption.attention import (
    additive_scores,
    blend,
    gaps_of,
    mean_region,
    projection,
)
from mirrorlab.caption.captioner import Given
from mirrorlab.caption.decoding.state import State
from mirrorlab.caption.settings import CaptionSettings
from mirrorlab.caption.stepwise import Hidden, LossInputs, Recurrent
from mirrorlab.shared_encoders.image import ImageFeatures


class ShowAttendTell(Recurrent):
    def layers(self, settings: CaptionSettings, given: Given) -> None:
        width = settings.width
        hidden = settings.hidden
        self.to_region = projection(given.probe.regions, width)
        self.to_memory = nn.Linear(width, 2 * hidden)
        if given.sentence:
            self.to_sentence = nn.Linear(hidden, given.sentence)
        self.key = nn.Linear(width, width // 2)
        self.query = nn.Linear(hidden, width // 2, bias=False)
        self.energy = nn.Linear(width // 2, 1, bias=False)
        self.gate = nn.Linear(hidden, 1)
        self.cell = nn.LSTMCell(2 * width, hidden)
        self.deep = nn.Linear(hidden + width, width)

    def start(self, image: ImageFeatures) -> State:
        regions = self.to_region(image.regions)  # [P, R, width]
        gaps = gaps_of(image)
        memory = self.to_memory(mean_region(regions, gaps)).tanh().chunk(2, dim=-1)
        return State((regions, self.key(regions), gaps), memory)

    def summary(self, state: State) -> Tensor:
        return state.memory[0]

    def look(self, scores: Tensor) -> tuple[Tensor, Hidden]:
        """The regions' weights [N, R], and whatever the losses must know of that choice."""
        return scores.softmax(dim=1), ()  # eq. 5

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        (regions, keys, gaps), (hidden, cell) = state
        attention, choice = self.look(additive_scores(keys, self.query(hidden), self.energy, gaps))  # eq. 4
        context = self.gate(hidden).sigmoid() * blend(attention, regions)  # section 4.2.1
        hidden, cell = self.cell(torch.cat([word, context], dim=-1), (hidden, cell))
        return (word, hidden, context, *choice), State(state.image, (hidden, cell)), attention

    def predict(self, found: Hidden) -> Tensor:
        return self.word_log_probs(self.dropout((found[0] + self.deep(torch.cat(found[1:3], dim=-1))).tanh()))  # eq. 7


class HardAttention(ShowAttendTell):
    """Section 4.1: one region a word, drawn in training and learned by REINFORCE. Decoding takes the likeliest."""

    own_losses = ("glimpses",)
    EXPECTED = 0.5  # the share of training glimpses that are replaced by their expectation
    ENTROPY = 0.002

    def look(self, scores: Tensor) -> tuple[Tensor, Hidden]:
        chances = scores.softmax(dim=1)
        if not self.training:
            return torch.zeros_like(chances).scatter(1, chances.argmax(dim=1, keepdim=True), 1.0), ()
        drawn = torch.multinomial(chances.detach(), 1)
        soft = torch.rand_like(chances[:, :1]) < self.EXPECTED
        log_chances = chances.clamp(min=1e-12).log()
        attention = torch.where(soft, chances, torch.zeros_like(chances).scatter(1, drawn, 1.0))
        return attention, ((log_chances.gather(1, drawn) * ~soft)[:, 0], -(chances * log_chances).sum(dim=1))

    def losses(self, taught: LossInputs) -> dict[str, Tensor]:
        log_chance, entropy = taught.found[3:]
        nll = taught.nll.detach()
        drawn = (log_chance != 0).float()
        # The baseline is the mean cost of the same word after the batch's other drawn glimpses.
        sums, counts = (
            nll.new_zeros(len(self.vocabulary)).index_add(0, taught.targets, v) for v in (nll * drawn, drawn)
        )
        others = counts[taught.targets] - drawn
        baseline = torch.where(others > 0, (sums[taught.targets] - nll * drawn) / others.clamp(min=1), nll)
        return {"glimpses": taught.mean((nll - baseline) * log_chance - self.ENTROPY * entropy)}
