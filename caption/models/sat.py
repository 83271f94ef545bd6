"""Show, Attend and Tell (Xu et al. 2015), with soft or hard attention."""

import torch
from torch import Tensor, nn

from mirrorlab.caption.attention import additive_scores, mean_region, padding_mask, projection, weighted_sum
from mirrorlab.caption.autoregressive import Hidden, LossInputs, RecurrentCaptioner, RecurrentOptions
from mirrorlab.caption.captioner import CaptionerSpec, register_captioner
from mirrorlab.caption.decoding.state import State
from mirrorlab.shared_encoders.image import ImageFeatures


@register_captioner("sat")
class ShowAttendTell(RecurrentCaptioner):
    def build_layers(self, settings: RecurrentOptions, spec: CaptionerSpec) -> None:
        width = settings.width
        hidden = settings.hidden
        self.to_region = projection(spec.probe.regions, width)
        self.to_memory = nn.Linear(width, 2 * hidden)
        if spec.sentence_width:
            self.to_sentence = nn.Linear(hidden, spec.sentence_width)
        self.key = nn.Linear(width, width // 2)
        self.query = nn.Linear(hidden, width // 2, bias=False)
        self.energy = nn.Linear(width // 2, 1, bias=False)
        self.gate = nn.Linear(hidden, 1)
        self.cell = nn.LSTMCell(2 * width, hidden)
        self.deep = nn.Linear(hidden + width, width)

    def start(self, image: ImageFeatures) -> State:
        regions = self.to_region(image.regions)  # [P, R, width]
        padding = padding_mask(image)
        memory = self.to_memory(mean_region(regions, padding)).tanh().chunk(2, dim=-1)
        return State((regions, self.key(regions), padding), memory)

    def summary(self, state: State) -> Tensor:
        return state.memory[0]

    def attention_weights(self, scores: Tensor) -> tuple[Tensor, Hidden]:
        """The regions' weights [N, R], and whatever the losses must know of that choice."""
        return scores.softmax(dim=1), ()  # eq. 5

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        (regions, keys, padding), (hidden, cell) = state
        scores = additive_scores(keys, self.query(hidden), self.energy, padding)  # eq. 4
        attention, choice = self.attention_weights(scores)
        context = self.gate(hidden).sigmoid() * weighted_sum(attention, regions)  # section 4.2.1
        hidden, cell = self.cell(torch.cat([word, context], dim=-1), (hidden, cell))
        return (word, hidden, context, *choice), State(state.image, (hidden, cell)), attention

    def predict(self, outputs: Hidden) -> Tensor:
        hidden = outputs[0] + self.deep(torch.cat(outputs[1:3], dim=-1))  # eq. 7
        return self.word_log_probs(self.dropout(hidden.tanh()))


@register_captioner("sat-hard")
class HardAttention(ShowAttendTell):
    """Section 4.1: one region a word, drawn in training and learned by REINFORCE. Decoding takes the likeliest."""

    own_losses = ("glimpses",)
    EXPECTED = 0.5  # the share of training glimpses that are replaced by their expectation
    ENTROPY = 0.002

    def attention_weights(self, scores: Tensor) -> tuple[Tensor, Hidden]:
        probabilities = scores.softmax(dim=1)
        if not self.training:
            return torch.zeros_like(probabilities).scatter(1, probabilities.argmax(dim=1, keepdim=True), 1.0), ()
        drawn = torch.multinomial(probabilities.detach(), 1)
        soft = torch.rand_like(probabilities[:, :1]) < self.EXPECTED
        log_probs = probabilities.clamp(min=1e-12).log()
        attention = torch.where(soft, probabilities, torch.zeros_like(probabilities).scatter(1, drawn, 1.0))
        return attention, ((log_probs.gather(1, drawn) * ~soft)[:, 0], -(probabilities * log_probs).sum(dim=1))

    def losses(self, inputs: LossInputs) -> dict[str, Tensor]:
        log_prob, entropy = inputs.outputs[3:]
        nll = inputs.nll.detach()
        drawn = (log_prob != 0).float()
        # The baseline is the mean cost of the same word after the batch's other drawn glimpses.
        sums, counts = (
            nll.new_zeros(len(self.vocabulary)).index_add(0, inputs.targets, v) for v in (nll * drawn, drawn)
        )
        others = counts[inputs.targets] - drawn
        baseline = torch.where(others > 0, (sums[inputs.targets] - nll * drawn) / others.clamp(min=1), nll)
        return {"glimpses": inputs.mean((nll - baseline) * log_prob - self.ENTROPY * entropy)}
