"""Skeleton Key (Wang et al. 2017): first the skeleton of a caption, "dog on beach", then each word's attributes.

The paper splits captions with a parser. Here a word is an attribute if it mostly stands right before another content
word in the training captions, as articles, numbers and adjectives do.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from mirrorlab.caption.autoregressive import RecurrentOptions
from mirrorlab.caption.captioner import (
    Caption,
    Captioner,
    CaptionerOutput,
    CaptionerSpec,
    Decoding,
    per_token,
    register_captioner,
    shifted,
)
from mirrorlab.caption.decoding.beam import FIRST_WORD, beam_search
from mirrorlab.caption.decoding.sampling import draw_tokens, sample
from mirrorlab.caption.decoding.state import Decoder, State
from mirrorlab.caption.models.nic import ShowAndTell
from mirrorlab.caption.models.sat import ShowAttendTell
from mirrorlab.caption.phrases import attribute_words, captions_of
from mirrorlab.caption.words import DETERMINERS
from mirrorlab.corpus.batches import Text, to_device
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.vocabulary import PAD, START
from mirrorlab.shared_encoders.image import ImageFeatures

MOST_ATTRIBUTES = 4  # of one word

Ids = Sequence[int]
LengthFactor = Annotated[float, Field(ge=-20, le=20)]


def decomposed(ids: Ids, is_attribute: Sequence[bool]) -> tuple[list[int], list[list[int]]]:
    """The skeleton, and the attributes that stand before each of its words. The last word is always the skeleton's."""
    skeleton: list[int] = []
    attributes: list[list[int]] = [[]]
    for position, word in enumerate(ids, 1):
        if is_attribute[word] and position < len(ids) and len(attributes[-1]) < MOST_ATTRIBUTES:
            attributes[-1].append(word)
        else:
            skeleton.append(word)
            attributes.append([])
    return skeleton, attributes[:-1]


@dataclass(frozen=True)
class Lengthened:
    """The paper's length factor: every word gains it against the end token. The result is normalised again."""

    model: Decoder
    factor: float

    def start(self, image: ImageFeatures) -> State:
        return self.model.start(image)

    def step(self, state: State, token: Tensor) -> tuple[Tensor, State, Tensor]:
        log_probs, state, attention = self.model.step(state, token)
        if self.factor:
            is_word = torch.arange(log_probs.shape[1], device=log_probs.device) >= FIRST_WORD
            log_probs = (log_probs + self.factor * is_word).log_softmax(dim=1)
        return log_probs, state, attention


@register_captioner("skeleton")
class SkeletonKey(Captioner):
    """The Attr-LSTM is Show and Tell, whose "image" is what the Skel-LSTM saw, held and said at that word."""

    is_attribute: Tensor  # [V]
    decoding_options = ("skeleton_length", "attribute_length")

    class Options(RecurrentOptions):
        skeleton_length: LengthFactor = 0.0
        """Added to the log-probability of each word of the skeleton. Above 0, captions name more things."""
        attribute_length: LengthFactor = 0.0
        """Added to the log-probability of each attribute. Above 0, captions say more of each thing."""

    def __init__(self, settings: Options, spec: CaptionerSpec) -> None:
        super().__init__(settings, spec)
        alone = settings.model_copy(update={"losses": {}})
        seen = spec.probe.pooled.new_zeros(1, 2 * settings.width + settings.hidden)
        self.skeleton = ShowAttendTell(alone, spec)
        self.attributes = ShowAndTell(alone, replace(spec, probe=ImageFeatures([], seen[:, None], seen)))
        self.register_buffer("is_attribute", torch.tensor([word in DETERMINERS for word in spec.vocabulary.words]))

    @staticmethod
    def reads_text_encoder(settings: RecurrentOptions) -> bool:
        return ShowAttendTell.reads_text_encoder(settings.model_copy(update={"losses": {}}))

    def prepare(self, examples: Sequence[Example], features: Callable[[slice], ImageFeatures]) -> None:
        self.skeleton.prepare(examples, features)
        self.attributes.prepare(examples, features)
        chosen = attribute_words(captions_of(examples))
        self.is_attribute.copy_(torch.tensor([word in chosen for word in self.vocabulary.words]))

    def _text(self, rows: Sequence[Ids]) -> Text:
        length = max(map(len, rows))
        ids = torch.tensor([[*row, *[PAD] * (length - len(row))] for row in rows], dtype=torch.long)
        device = self.is_attribute.device
        return Text(to_device(ids, device), [], torch.ones(len(rows), dtype=torch.bool, device=device))

    def _read(self, image: ImageFeatures, skeletons: Text) -> tuple[Tensor, ImageFeatures]:
        """The Skel-LSTM's log-probabilities [N, T + 1, V], and what the Attr-LSTM starts from at each word."""
        state = self.skeleton.start(image).repeated(len(skeletons.ids) // len(image.regions))
        words = self.skeleton.embed(F.pad(skeletons.ids, (1, 0), value=START))
        outputs, _, _ = self.skeleton.unrolled(state, words)
        _, hidden, context = outputs
        seen = torch.cat([context[:, :-1], hidden[:, :-1], words[:, 1:]], dim=-1)[skeletons.mask]
        return self.skeleton.predict(outputs), ImageFeatures([], seen[:, None], seen)

    def forward(self, image: ImageFeatures, text: Text) -> CaptionerOutput:
        """The cost of a word of the skeleton and of its attributes stands at its position in the skeleton."""
        is_attribute = self.is_attribute.tolist()
        parts = [decomposed([word for word in row if word != PAD], is_attribute) for row in text.ids.tolist()]
        skeletons = replace(self._text([skeleton for skeleton, _ in parts]), whole=text.whole)
        log_probs, seen = self._read(image, skeletons)
        wanted = shifted(skeletons)[1]
        nll = F.nll_loss(log_probs.mT, wanted, ignore_index=PAD, reduction="none")
        smoothed = -log_probs.mean(dim=-1) * (wanted != PAD)
        loss = torch.lerp(nll, smoothed, self.settings.smoothing * self.training)
        attributes = self.attributes(seen, self._text([own for _, of_words in parts for own in of_words]))
        at_words = F.pad(skeletons.mask, (0, 1))
        mask = shifted(text)[1] != PAD

        def joined(of_skeleton: Tensor, of_attributes: Tensor) -> Tensor:
            both = of_skeleton + torch.zeros_like(of_skeleton).masked_scatter(at_words, of_attributes.sum(dim=1))
            return F.pad(both, (0, mask.shape[1] - both.shape[1]))

        return CaptionerOutput(joined(nll, attributes.nll), joined(loss, attributes.loss), mask)

    @torch.no_grad()
    def describe(self, image: ImageFeatures, decoding: Decoding) -> list[Caption]:
        """The skeleton is searched or sampled, and each word then takes its likeliest attributes."""
        of_skeleton = Lengthened(self.skeleton, self.settings.skeleton_length)
        of_attributes = Lengthened(self.attributes, self.settings.attribute_length)
        if decoding.temperature is None:
            found = beam_search(of_skeleton, image, decoding.beam, decoding.max_words, decoding.length_penalty)
        else:
            found = sample(of_skeleton, image, decoding.max_words, decoding.temperature)
        _, seen = self._read(image, self._text([skeleton.ids for skeleton in found]))
        tokens, log_probs, _ = draw_tokens(of_attributes, seen, 1, MOST_ATTRIBUTES, 0.0, raw=True)
        attributes = zip(tokens.tolist(), log_probs.sum(dim=1).tolist(), strict=True)
        captions = []
        for skeleton in found:
            own = [next(attributes) for _ in skeleton.ids]
            phrases = [
                [*(n for n in ids if n >= FIRST_WORD), word] for (ids, _), word in zip(own, skeleton.ids, strict=True)
            ]
            said = [(word, row) for row, phrase in enumerate(phrases) for word in phrase][: decoding.max_words]
            confidence = per_token(skeleton.log_prob + sum(log_prob for _, log_prob in own), len(said) + 1)
            words = [self.vocabulary.words[word] for word, _ in said]
            captions.append(Caption(words, confidence, skeleton.attention[[row for _, row in said]]))
        return captions
