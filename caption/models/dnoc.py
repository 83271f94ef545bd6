"""The Decoupled Novel Object Captioner (Wu et al. 2018): a sentence with placeholders, filled in from detections."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.caption.attention import per_caption, projection, weighted_sum
from mirrorlab.caption.autoregressive import DeepOutputCaptioner, Hidden, RecurrentOptions
from mirrorlab.caption.captioner import CaptionerSpec, register_captioner
from mirrorlab.caption.decoding.state import State
from mirrorlab.common.errors import InputError
from mirrorlab.corpus.vocabulary import Vocabulary
from mirrorlab.shared_encoders.image import ImageFeatures

PLACEHOLDER = "<object>"
DETECTIONS = 4  # the most confident, in the memory
CONFIDENCE = 0.5
NEVER = -1e4  # a log-probability


@register_captioner("dnoc")
class Dnoc(DeepOutputCaptioner):
    """The LSTM reads and writes one placeholder for all of the detector's names, so it needs to have seen none."""

    needs_detector = True
    names: Tensor  # [kinds] ids

    def __init__(self, settings: RecurrentOptions, spec: CaptionerSpec) -> None:
        names = [own[0] for own in spec.object_names]
        vocabulary = Vocabulary(dict.fromkeys([*spec.vocabulary.words, *names, PLACEHOLDER]))
        super().__init__(settings, replace(spec, vocabulary=vocabulary))
        self.placeholder = vocabulary.words.index(PLACEHOLDER)
        self.register_buffer("names", torch.tensor([*map(vocabulary.words.index, names)]), persistent=False)

    @classmethod
    def check(cls, caption: RecurrentOptions) -> None:
        if caption.embedding not in ("own", "tied"):
            raise InputError(
                f"The {caption.model!r} captioner learns its own words. Set caption.embedding=own, or tied."
            )

    def build_layers(self, settings: RecurrentOptions, spec: CaptionerSpec) -> None:
        self.to_first = nn.Linear(spec.probe.pooled.shape[-1], 2 * settings.hidden)
        self.to_key = projection(spec.probe.regions, settings.hidden)
        self.cell = nn.LSTMCell(settings.width, settings.hidden)
        self.deep = nn.Linear(settings.hidden, settings.width)

    def embed(self, tokens: Tensor) -> Tensor:
        return super().embed(tokens.masked_fill(torch.isin(tokens, self.names), self.placeholder))

    def summary(self, state: State) -> Tensor:
        return self.deep(state.memory[0])

    def start(self, image: ImageFeatures) -> State:
        """The key-value object memory: a key is a detection's features, and its value the detection's kind."""
        assert image.kinds is not None and image.scores is not None
        values = F.one_hot(image.kinds, len(self.names)) * (image.scores >= CONFIDENCE)[..., None]
        keys = self.to_key(image.regions[:, :DETECTIONS])
        return State((keys, values[:, :DETECTIONS].to(keys.dtype)), self.to_first(image.pooled).chunk(2, dim=1))

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        keys, values = state.image
        memory = self.cell(word, state.memory)
        kinds = weighted_sum((per_caption(keys, word) @ memory[0][..., None])[..., 0], values)
        return (memory[0], kinds), State(state.image, memory), word[:, :0]

    def predict(self, outputs: Hidden) -> Tensor:
        """The placeholder's probability is shared among the names by the query to the memory."""
        sentence = super().predict(outputs).index_fill(1, self.names, NEVER).log_softmax(dim=1)
        filled = sentence[:, self.placeholder, None] + outputs[1].log_softmax(dim=1, dtype=torch.float32)
        words = sentence.exp().index_add(1, self.names, filled.exp())
        words[:, self.placeholder] = 0
        return words.clamp(min=1e-30).log()
