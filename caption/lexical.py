"""The base of the captioners that learn new words from labelled images and from sentences without images."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.caption.attention import zero_state
from mirrorlab.caption.attributes import MaxPooledDetector, WithAttributes, attribute_ids
from mirrorlab.caption.autoregressive import Hidden, LossInputs, RecurrentCaptioner
from mirrorlab.caption.captioner import CaptionerSpec, shifted
from mirrorlab.caption.decoding.state import State
from mirrorlab.caption.phrases import NOUN, captions_of, word_classes
from mirrorlab.common.errors import InputError
from mirrorlab.corpus.batches import Text
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.vocabulary import PAD
from mirrorlab.shared_encoders.image import ImageFeatures


class LexicalOptions(WithAttributes):
    sentences: str | None = None
    """A file with one sentence on each line. The captioner learns from them where new words belong."""


class LexicalCaptioner(RecurrentCaptioner):
    """A classifier of concepts, and a language model that never sees the image. A subclass joins them in `predict`.

    The state's last image tensor is the concepts' logits [P, A]. The outputs are the language model's features,
    which are the previous word and the LSTM's output, and then those logits.
    """

    own_losses: ClassVar[tuple[str, ...]] = ("concepts",)
    learns_from_labels = True
    Options: ClassVar[type[LexicalOptions]] = LexicalOptions
    concepts: Tensor  # [A] ids
    is_label: Tensor  # [A]; whether it is a word of a label of `caption.labelled`
    in_pairs: Tensor  # [V]; whether the training images' captions use the word
    is_noun: Tensor  # [V]; by those captions

    def build_layers(self, settings: Any, spec: CaptionerSpec) -> None:
        self.register_buffer("concepts", attribute_ids(spec.vocabulary, settings.attributes))
        self.register_buffer("is_label", torch.zeros(settings.attributes, dtype=torch.bool))
        self.register_buffer("in_pairs", torch.ones(len(spec.vocabulary), dtype=torch.bool))
        self.register_buffer("is_noun", torch.zeros(len(spec.vocabulary), dtype=torch.bool))
        self.classifier = MaxPooledDetector(spec.probe.regions, settings.width, settings.attributes)
        self.cell = nn.LSTMCell(settings.width, settings.hidden)
        self.deep = nn.Linear(settings.width + settings.hidden, settings.width)

    def prepare(self, examples: Sequence[Example], features: Callable[[slice], ImageFeatures]) -> None:
        super().prepare(examples, features)
        captions = captions_of(examples)
        used, classes = set().union(*captions), word_classes(captions)
        self.is_noun.copy_(torch.tensor([classes.get(word) == NOUN for word in self.vocabulary.words]))
        self.in_pairs.copy_(torch.tensor([word in used for word in self.vocabulary.words]))

    def add_labels(self, ids: Sequence[int]) -> None:
        """These words become concepts, in place of the rarest ones."""
        if len(ids) >= len(self.concepts):
            raise InputError(f"The labels have {len(ids)} words. Raise caption.attributes from {len(self.concepts)}.")
        others = [word for word in self.concepts.tolist() if word not in ids]
        self.concepts.copy_(torch.tensor([*ids, *others][: len(self.concepts)]))
        self.is_label.copy_(torch.arange(len(self.concepts)) < len(ids))

    def start(self, image: ImageFeatures) -> State:
        logits = self.classifier(image)
        return State((self.classifier.to_region(image.regions[:, :1]), logits), self.first_memory(logits))

    def first_memory(self, logits: Tensor) -> Hidden:
        return zero_state(logits, self.settings.hidden)

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        memory = self.cell(word, state.memory)
        logits = state.image[-1].repeat_interleave(len(word) // len(state.image[-1]), dim=0)
        return (torch.cat([word, memory[0]], dim=-1), logits), State(state.image, memory), word[:, :0]

    def language_model(self, features: Tensor) -> Tensor:
        """Log-probabilities [n, V] of the next word, without an image."""
        return self.word_log_probs(self.deep(self.dropout(features)))

    def on_words(self, values: Tensor, like: Tensor) -> Tensor:
        """[n, A] of the concepts to [n, V] of the words, with zero for the others."""
        return torch.zeros_like(like).index_add(1, self.concepts, values.to(like.dtype))

    def text_loss(self, text: Text) -> Tensor:
        """The language model's cross-entropy on sentences without images."""
        inputs, targets = shifted(text)
        logits = torch.where((text.ids[..., None] == self.concepts).any(dim=1), torch.inf, -torch.inf)
        outputs, _, _ = self.unrolled(State((logits,), self.first_memory(logits)), self.embed(inputs))
        return F.nll_loss(self.without_image(tuple(one[targets != PAD] for one in outputs)), targets[targets != PAD])

    def without_image(self, outputs: Hidden) -> Tensor:
        """As `predict`, where the concepts are those that a sentence itself names."""
        return self.language_model(outputs[0])

    def image_loss(self, image: ImageFeatures, labels: Text) -> Tensor:
        """The classifier's logistic loss on labelled images.

        Such an image may show known objects too. So only the region that shows its label is a negative for them.
        """
        regions = self.classifier.of_regions(image)
        said = (labels.ids[..., None] == self.concepts).any(dim=1)
        shown = regions.masked_fill(~said[:, None], -torch.inf).amax(dim=2).argmax(dim=1)
        others = F.softplus(regions[torch.arange(len(shown)), shown]) * (self.is_noun[self.concepts] & ~said)
        return (self._logistic(regions.amax(dim=1), labels.ids) * self.is_label + others).sum(dim=1).mean()

    def _logistic(self, logits: Tensor, ids: Tensor) -> Tensor:
        said = (ids.reshape(len(logits), -1, 1) == self.concepts).any(dim=1)
        return F.softplus(torch.where(said, -logits, logits))

    def losses(self, inputs: LossInputs) -> dict[str, Tensor]:
        return {"concepts": self._logistic(inputs.state.image[-1], inputs.captions).sum(dim=1).mean()}
