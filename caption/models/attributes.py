"""Captioners that read words predicted from the image."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.caption.attention import (
    blank_memory,
    blend,
    for_each,
    gaps_of,
    projection,
)
from mirrorlab.caption.captioner import Given
from mirrorlab.caption.decoding.beam import FIRST_WORD
from mirrorlab.caption.decoding.state import State
from mirrorlab.caption.settings import CaptionSettings
from mirrorlab.caption.stepwise import Hidden, LossInputs, Recurrent
from mirrorlab.caption.words import FUNCTION_WORDS
from mirrorlab.corpus.vocabulary import UNKNOWN
from mirrorlab.shared_encoders.image import ImageFeatures

ATTENDED = 10


class AttributeDetector(nn.Module):
    """Multiple-instance learning (Fang et al. 2015): a word is present if any region shows it."""

    ids: Tensor

    def __init__(self, settings: CaptionSettings, given: Given) -> None:
        super().__init__()
        words = enumerate(given.vocabulary.words)  # commonest first
        ids = [number for number, word in words if number >= FIRST_WORD and word not in FUNCTION_WORDS]
        self.register_buffer("ids", torch.tensor((ids + [UNKNOWN] * settings.attributes)[: settings.attributes]))
        self.to_region = projection(given.probe.regions, settings.width)
        self.shows = nn.Linear(settings.width, settings.attributes)
        nn.init.constant_(self.shows.bias, -5.0)

    def forward(self, image: ImageFeatures) -> Tensor:
        """[P, A]: the log-probability that no region shows the word (noisy OR)."""
        logits = self.shows(self.to_region(image.regions)).float() + gaps_of(image)[..., None]
        return -F.softplus(logits).sum(dim=1).clamp(min=1e-6)

    def loss(self, absent: Tensor, captions: Tensor) -> Tensor:
        """Against the words of each image's captions; summed over words, and scaled like a loss per token."""
        said = (captions.reshape(len(absent), -1, 1) == self.ids).any(dim=1)
        return -torch.where(said, (-absent.expm1()).log(), absent).sum(dim=1).mean() / captions.shape[1]


class Attributed(Recurrent):
    """The detector's output is the last of the state's image tensors."""

    own_losses = ("attributes",)
    reads = Recurrent.reads | {"attributes"}

    def layers(self, settings: CaptionSettings, given: Given) -> None:
        self.detector = AttributeDetector(settings, given)
        self.to_picture = nn.Linear(given.probe.pooled.shape[-1], settings.width)
        self.cell = nn.LSTMCell(settings.width, settings.hidden)
        self.deep = nn.Linear(settings.hidden, settings.width)

    def losses(self, taught: LossInputs) -> dict[str, Tensor]:
        return {"attributes": self.detector.loss(taught.state.image[-1], taught.captions)}


class LstmA(Attributed):
    """Boosting Image Captioning with Attributes (Yao et al. 2017), in its five variants."""

    INJECTIONS = (  # what the LSTM reads before the first word, in order; and what is added to every word
        (("attributes",), None),
        (("picture", "attributes"), None),
        (("attributes", "picture"), None),
        (("attributes",), "picture"),
        (("picture",), "attributes"),
    )
    reads = Attributed.reads | {"injection"}

    def layers(self, settings: CaptionSettings, given: Given) -> None:
        super().layers(settings, given)
        self.to_attributes = nn.Sequential(nn.Linear(settings.attributes, settings.width), nn.LayerNorm(settings.width))

    def start(self, image: ImageFeatures) -> State:
        absent = self.detector(image)
        (first, always) = self.INJECTIONS[self.settings.injection - 1]
        inputs = {"attributes": self.to_attributes(-absent.expm1()), "picture": self.to_picture(image.pooled)}
        memory = blank_memory(absent, self.settings.hidden)
        for name in first:
            memory = self.cell(inputs[name], memory)
        added = inputs[always] if always else torch.zeros_like(inputs["picture"])
        return State((inputs[first[0]][:, None], added, absent), memory)

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        memory = self.cell(word + for_each(state.image[1], word), state.memory)
        return (memory[0],), State(state.image, memory), word[:, :0]

    def predict(self, found: Hidden) -> Tensor:
        return self.word_log_probs(self.deep(self.dropout(found[0])))


class SemanticAttention(Attributed):
    """You et al. 2016: the LSTM's input and its output each attend to the likeliest attributes' embeddings."""

    def layers(self, settings: CaptionSettings, given: Given) -> None:
        super().layers(settings, given)
        self.input_key, self.output_key = (nn.Linear(settings.width, settings.width, bias=False) for _ in range(2))
        self.input_scale, self.output_scale = (nn.Parameter(torch.ones(settings.width)) for _ in range(2))

    def start(self, image: ImageFeatures) -> State:
        absent = self.detector(image)
        visual = self.to_picture(image.pooled)
        least_absent, best = absent.topk(min(ATTENDED, absent.shape[1]), dim=1, largest=False)
        concepts = self.embed(self.detector.ids[best]) * -least_absent.expm1()[..., None]  # [P, K, width]
        keys = self.input_key(concepts), self.output_key(concepts.tanh())
        return State((visual[:, None], concepts, *keys, absent), self.cell(visual))

    def _attend(self, asker: Tensor, keys: Tensor, concepts: Tensor) -> Tensor:
        return blend((blend(asker, keys.mT) * asker.shape[-1] ** -0.5).softmax(dim=1), concepts)  # bilinear

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        _, concepts, input_keys, output_keys, _ = state.image
        memory = self.cell(word + self.input_scale * self._attend(word, input_keys, concepts), state.memory)
        hidden = self.deep(memory[0])
        found = hidden + self.output_scale * self._attend(hidden, output_keys, concepts.tanh())
        return (found,), State(state.image, memory), word[:, :0]
