"""Show, Recall, and Tell (Wang et al. 2020): the words of similar images' captions guide Up-Down, and may be copied."""

from collections import Counter
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.caption.attention import AdditiveAttention, per_caption, weighted_sum
from mirrorlab.caption.autoregressive import Hidden, RecurrentOptions
from mirrorlab.caption.captioner import CaptionerSpec, register_captioner
from mirrorlab.caption.decoding.state import State
from mirrorlab.caption.models.updown import UpDown
from mirrorlab.caption.words import content_words
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.vocabulary import UNKNOWN, tokenize
from mirrorlab.shared_encoders.image import ImageFeatures

REMEMBERED = 2048  # training images
NEIGHBOURS = 5
WORDS = 6  # of each
ITSELF = 0.9999  # the cosine from which an image counts as the remembered one, whose captions it must not recall
FORGOTTEN = 0.5  # the share of training images for which nothing is recalled
CHUNK = 256


class RecallUnit(nn.Module):
    """Training images, each with the commonest content words of its captions."""

    keys: Tensor  # [REMEMBERED, C], unit vectors
    words: Tensor  # [REMEMBERED, WORDS]

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("keys", torch.zeros(REMEMBERED, width))
        self.register_buffer("words", torch.full((REMEMBERED, WORDS), UNKNOWN))

    def remember(self, pooled: Tensor, words: Sequence[Sequence[int]]) -> None:
        self.keys.zero_()[: len(words)] = F.normalize(pooled, dim=1)
        self.words.fill_(UNKNOWN)[: len(words)] = torch.tensor([[*ids, *[UNKNOWN] * WORDS][:WORDS] for ids in words])

    @torch.no_grad()
    def forward(self, pooled: Tensor) -> Tensor:
        """[P, NEIGHBOURS WORDS]"""
        with torch.autocast(pooled.device.type, enabled=False):
            cosines = F.normalize(pooled.to(self.keys.dtype), dim=1) @ self.keys.T
        return self.words[cosines.masked_fill(cosines > ITSELF, -1).topk(NEIGHBOURS).indices].flatten(1)


@register_captioner("recall")
class ShowRecallTell(UpDown):
    stores_captions = True

    def build_layers(self, settings: RecurrentOptions, spec: CaptionerSpec) -> None:
        super().build_layers(settings, spec)
        width = settings.width
        hidden = settings.hidden
        self.recall = RecallUnit(spec.probe.pooled.shape[-1])
        self.attend_to_words = AdditiveAttention(width, hidden)
        self.to_guide = nn.Linear(width, width)
        self.switch = nn.Linear(hidden + width, 1)
        self.slot_query = nn.Linear(hidden, hidden)
        nn.init.constant_(self.switch.bias, -2.0)

    def prepare(self, examples: Sequence[Example], features: Callable[[slice], ImageFeatures]) -> None:
        super().prepare(examples, features)
        gap = -(-len(examples) // REMEMBERED)
        starts = range(0, len(examples), CHUNK * gap)
        with torch.no_grad():
            pooled = torch.cat([features(slice(start, start + CHUNK * gap, gap)).pooled for start in starts])
        ids = content_words(self.vocabulary)
        counts = (
            Counter(ids[word] for word in tokenize(" ".join(one.captions)) if word in ids) for one in examples[::gap]
        )
        self.recall.remember(pooled, [[number for number, _ in said.most_common(WORDS)] for said in counts])

    def start(self, image: ImageFeatures) -> State:
        visual, memory = super().start(image)
        ids = self.recall(image.pooled)
        if self.training:  # recalled words are the easier cue, and would keep it from learning to look
            ids = ids.masked_fill(torch.rand(len(ids), 1, device=ids.device) < FORGOTTEN, UNKNOWN)
        words = self.embed(ids)
        return State((*visual, words, self.attend_to_words.key(words), ids), memory)

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        """The semantic guide is the attended recalled words. It joins the attended regions in the language LSTM."""
        words, keys, ids = state.image[4:]
        top_down, attention = self.look(state, word)
        no_padding = keys.new_zeros(ids.shape)
        guide = weighted_sum(self.attend_to_words(keys, top_down[0], no_padding).softmax(dim=1), words)
        seen = weighted_sum(attention, state.image[0]) + self.to_guide(guide)
        hidden, cell = self.language(torch.cat([seen, top_down[0]], dim=-1), state.memory[2:])
        weights = self.attend_to_words(keys, self.slot_query(hidden), no_padding).softmax(dim=1)
        outputs = hidden, weighted_sum(weights, words), weights, per_caption(ids, word)
        return outputs, State(state.image, (*top_down, hidden, cell)), attention

    def predict(self, outputs: Hidden) -> Tensor:
        """The recalled-word slot: a switch chooses between the vocabulary and copying an attended word."""
        hidden, offered, weights, ids = outputs
        copies = self.switch(torch.cat([hidden, offered], dim=-1)).float().sigmoid()
        probabilities = (super().predict(outputs).exp() * (1 - copies)).scatter_add(1, ids, copies * weights.float())
        return probabilities.clamp(min=1e-30).log()
