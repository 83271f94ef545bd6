"""Deep bidirectional LSTMs (Wang et al. 2016): one stack writes a caption forwards, and one backwards.

The likelier caption wins. Each stack is the paper's Bi-F-LSTM: a text LSTM, a fully connected transition, and a
multimodal LSTM.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.caption.attention import per_caption, zero_state
from mirrorlab.caption.autoregressive import Hidden, LossInputs, RecurrentCaptioner, RecurrentOptions
from mirrorlab.caption.captioner import Caption, CaptionerSpec, Decoding, register_captioner
from mirrorlab.caption.decoding.state import State
from mirrorlab.caption.embeddings import WordLayers
from mirrorlab.caption.packing import Packing
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.vocabulary import END, PAD, START
from mirrorlab.shared_encoders.image import ImageFeatures


class Stack(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.text = nn.LSTMCell(width, hidden)
        self.transition = nn.Linear(hidden, width)
        self.multimodal = nn.LSTMCell(2 * width + hidden, hidden)
        self.deep = nn.Linear(hidden, width)

    def forward(self, word: Tensor, visual: Tensor, memory: Hidden) -> Hidden:
        text = self.text(word, memory[:2])
        inputs = torch.cat([text[0], self.transition(text[0]).relu(), visual], dim=-1)
        return *text, *self.multimodal(inputs, memory[2:])


@register_captioner("deep-bilstm")
class DeepBiLSTM(RecurrentCaptioner):
    """A given caption's likelihood, samples and captions with given words are the forward stack's."""

    own_losses = ("backward",)
    direction = "forwards"

    class Options(RecurrentOptions):
        separate_words: bool = False
        """Each direction has its own word embedding and output layer."""

    def build_layers(self, settings: Options, spec: CaptionerSpec) -> None:
        self.to_picture = nn.Linear(spec.probe.pooled.shape[-1], settings.width)
        self.forwards, self.backwards = (Stack(settings.width, settings.hidden) for _ in range(2))
        if settings.separate_words:
            self.backward_words = WordLayers()
            self.word_embedding.build_input(self.backward_words, spec.embedding)
            self.word_embedding.build_output(self.backward_words)

    @property
    def _words(self) -> WordLayers:
        return self.backward_words if self.direction == "backwards" and self.settings.separate_words else self

    def prepare(self, examples: Sequence[Example], features: Callable[[slice], ImageFeatures]) -> None:
        super().prepare(examples, features)
        if self.settings.separate_words:
            self.word_embedding.prepare(self.backward_words)

    def embed(self, tokens: Tensor) -> Tensor:
        return self.word_embedding.embed(self._words, tokens)

    def word_log_probs(self, hidden: Tensor) -> Tensor:
        return self.word_embedding.log_probs(self._words, hidden)

    def reversed(self) -> Self:
        """A view of this model that begins with a caption's last word."""
        view = copy.copy(self)
        view.direction = "backwards"
        return view

    def start(self, image: ImageFeatures) -> State:
        return self._start(self.to_picture(image.pooled)[:, None])

    def _start(self, visual: Tensor) -> State:
        return State((visual,), 2 * zero_state(visual, self.settings.hidden))

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        memory = getattr(self, self.direction)(word, per_caption(state.image[0][:, 0], word), state.memory)
        return (memory[2],), State(state.image, memory), word[:, :0]

    def predict(self, outputs: Hidden) -> Tensor:
        return self.word_log_probs(getattr(self, self.direction).deep(self.dropout(outputs[0])))

    def losses(self, inputs: LossInputs) -> dict[str, Tensor]:
        """The cross-entropy of the reversed captions. One that was cut short has no last word, and is left out."""
        captions = inputs.captions
        ends = captions == END
        positions = torch.arange(captions.shape[1], device=captions.device)
        last = ends.long().argmax(dim=1, keepdim=True) - 1
        targets = captions.gather(1, torch.where(positions <= last, last - positions, positions))
        targets = targets.masked_fill(~ends.any(dim=1, keepdim=True), PAD)
        backwards = self.reversed()
        state = self._start(inputs.state.image[0]).repeated(len(captions) // len(inputs.state.image[0]))
        packing = Packing(targets.shape, targets != PAD)
        outputs = backwards.run(state, backwards.embed(F.pad(targets[:, :-1], (1, 0), value=START)), packing)[0]
        nll = F.nll_loss(backwards.predict(outputs), packing.pack(targets), ignore_index=PAD, reduction="sum")
        return {"backward": nll / (targets != PAD).sum().clamp(min=1)}

    def describe(self, image: ImageFeatures, decoding: Decoding) -> list[Caption]:
        ahead = super().describe(image, decoding)
        if decoding.temperature is not None:
            return ahead
        back = (
            replace(one, words=one.words[::-1]) for one in RecurrentCaptioner.describe(self.reversed(), image, decoding)
        )
        return [max(pair, key=lambda caption: caption.confidence) for pair in zip(ahead, back, strict=True)]
