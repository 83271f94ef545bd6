"""CompCap (Dai et al. 2018): it finds noun phrases in the image, and connects them until the caption is complete."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate, chain, islice
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.caption.attention import padding_mask, per_caption, projection
from mirrorlab.caption.autoregressive import RecurrentOptions
from mirrorlab.caption.captioner import (
    Caption,
    Captioner,
    CaptionerOutput,
    CaptionerSpec,
    Decoding,
    per_token,
    register_captioner,
)
from mirrorlab.caption.models.updown import UpDown
from mirrorlab.caption.phrases import Chunker, Chunks, Ids, numbered, padded, unpadded
from mirrorlab.common.errors import InputError
from mirrorlab.corpus.batches import Text
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.vocabulary import PAD, START
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.training.settings import Width

LONGEST = 4  # words of a noun phrase or a connector
POOL = 12  # noun phrases of an image
DOUBTFUL = -3.0  # a phrase with a lower logit counts against a caption
IGNORED = -100
NEVER = -1e4  # a logit


class Partial(NamedTuple):
    log_prob: float
    ids: Ids = ()
    used: frozenset[int] = frozenset()  # positions in the pool


def by_analogy(phrases: Sequence[Ids]) -> list[Ids]:
    """New phrases: with "a red hat", "a red ball" and "a blue ball" comes "a blue hat"."""
    nouns = defaultdict(list)
    for phrase in phrases:
        nouns[phrase[:-1]].append(phrase[-1])
    made = (
        (*start, noun) for start, own in nouns.items() for rest in nouns.values() if {*own} & {*rest} for noun in rest
    )
    return [phrase for phrase in dict.fromkeys(made) if phrase[-1] not in nouns[phrase[:-1]]]


class PhraseEncoder(UpDown):
    """Up-Down's two LSTMs read a phrase with the image, and predict nothing."""

    def __init__(self, settings: RecurrentOptions, spec: CaptionerSpec) -> None:
        super().__init__(settings.model_copy(update={"losses": {}, "embedding": "own"}), spec)
        del self.deep, self.output

    def states(self, image: ImageFeatures, ids: Tensor) -> Tensor:
        """[N, T + 1, hidden], before the first word and after each."""
        state = self.start(image).repeated(len(ids) // len(image.regions))
        return self.dropout(self.unrolled(state, self.embed(F.pad(ids, (1, 0), value=START)))[0][0])

    def last(self, image: ImageFeatures, ids: Tensor) -> Tensor:
        """[N, hidden]."""
        return self.states(image, ids)[torch.arange(len(ids)), (ids != PAD).sum(dim=1)]


@register_captioner("compcap")
class CompCap(Captioner):
    """The connecting module's classes are the connectors, and last that two phrases do not go together.

    The empty phrase is the last of every pool, so that a caption can end in a connector.
    """

    own_losses = ("phrases", "connecting", "evaluation")
    common_losses = ()
    no_likelihood = "it composes captions of a fixed list of phrases, and so gives no likelihood of others"
    phrases: Tensor  # [K, LONGEST]
    seen: Tensor  # [K]; False for phrases that were made by analogy
    connectors: Tensor  # [C, LONGEST]

    class Options(RecurrentOptions):
        phrases: Width = 2000
        """The number of noun phrases that the captioner knows, and of phrases that connect them."""

    def __init__(self, settings: Options, spec: CaptionerSpec) -> None:
        super().__init__(settings, spec)
        hidden = settings.hidden
        self.chunker = Chunker(spec.vocabulary)
        self.register_buffer("phrases", padded([], settings.phrases, LONGEST))
        self.register_buffer("seen", torch.ones(settings.phrases, dtype=torch.bool))
        self.register_buffer("connectors", padded([], settings.phrases, LONGEST))
        self.to_region = projection(spec.probe.regions, settings.width)
        self.shows = nn.EmbeddingBag(len(spec.vocabulary), settings.width + 1, mode="sum", padding_idx=PAD)
        nn.init.normal_(self.shows.weight, std=0.01)
        self.left, self.right = PhraseEncoder(settings, spec), PhraseEncoder(settings, spec)
        self.joins = nn.ModuleList(nn.Linear(hidden, hidden) for _ in range(2))
        self.connect = nn.Sequential(
            nn.LayerNorm(hidden),
            nn.GELU(),
            nn.Linear(hidden, hidden),
            nn.GELU(),
            nn.Linear(hidden, settings.phrases + 1),
        )
        self.evaluate = nn.Linear(hidden, 1)

    @classmethod
    def check(cls, caption: Options) -> None:
        if caption.embedding != "own":
            raise InputError(f"The {caption.model!r} captioner learns its own words. Set caption.embedding=own.")

    def prepare(self, examples: Sequence[Example], features: Callable[[slice], ImageFeatures]) -> None:
        """The commonest phrases. If there are too few, new ones by analogy fill the list."""
        chunked = self.chunker.prepare(examples)
        phrases, connectors = (
            [one for one, _ in Counter(chain(*column)).most_common() if len(one) <= LONGEST][: len(self.phrases)]
            for column in zip(*chunked, strict=True)
        )
        if not phrases:
            raise InputError("No noun phrase was found in the captions. The 'compcap' captioner reads English only.")
        new = by_analogy(phrases) if len(phrases) < len(self.phrases) else []
        self.phrases.copy_(padded([*phrases, *new], *self.phrases.shape))
        self.seen.copy_(torch.arange(len(self.seen)) < len(phrases))
        self.connectors.copy_(padded(connectors, *self.connectors.shape))

    def _phrase_logits(self, image: ImageFeatures) -> Tensor:
        """[P, K]: a phrase's classifier is the sum of its words', and is applied to every region."""
        weights = self.shows(self.phrases)
        logits = F.linear(self.to_region(image.regions), weights[:, :-1], weights[:, -1] - 4).float()
        return (logits + padding_mask(image)[..., None]).amax(dim=1).masked_fill(self.phrases[:, 0] == PAD, NEVER)

    def _pool(self, image: ImageFeatures, logits: Tensor) -> tuple[Tensor, Tensor]:
        """The likeliest phrases and the empty one [P, n, LONGEST], and their encodings [P, n, hidden]."""
        pool = F.pad(self.phrases[logits.topk(min(POOL, logits.shape[1]), dim=1).indices], (0, 0, 0, 1), value=PAD)
        return pool, self.right.last(image, pool.flatten(0, 1)).unflatten(0, pool.shape[:2])

    def _joined(self, left: Tensor, right: Tensor) -> Tensor:
        """Log-probabilities [..., n, C + 1], of `left` [..., hidden] with each of `right` [..., n, hidden]."""
        return self.connect(self.joins[0](left)[..., None, :] + self.joins[1](right)).log_softmax(-1, torch.float32)

    def forward(self, image: ImageFeatures, text: Text) -> CaptionerOutput:
        """Each caption is cut after each noun phrase. What follows is a connector, and one phrase of the pool."""
        chunked = self.chunker(text.ids.tolist())
        logits = self._phrase_logits(image)
        said = self._said(chunked).to(logits.device).unflatten(0, (len(logits), -1)).any(dim=1)
        of_phrases = (F.softplus(torch.where(said, -logits, logits)) * self.seen).sum(dim=1).mean()
        pool, right = self._pool(image, logits.detach().masked_fill(~self.seen, NEVER) + 100 * said)
        cuts, wanted = self._joins_of(chunked, per_caption(pool, text.ids).tolist())
        rows, ends = text.ids.new_tensor(cuts).T
        left = self.left.states(image, text.ids)[rows, ends]
        complete = ends == text.mask.sum(dim=1)[rows]
        joined = self._joined(left[~complete], per_caption(right, text.ids)[rows[~complete]])
        targets = text.ids.new_tensor(wanted)[~complete]
        connecting = F.nll_loss(joined.flatten(0, 1), targets.flatten(), reduction="sum") / len(targets)
        evaluation = F.binary_cross_entropy_with_logits(
            self.evaluate(left)[:, 0], (complete & text.whole[rows]).float()
        )
        own = {"phrases": of_phrases / text.ids.shape[1], "connecting": connecting, "evaluation": evaluation}
        nothing = torch.zeros(text.ids.shape, device=logits.device)
        return CaptionerOutput(nothing, nothing, text.mask, own=own)

    def _said(self, chunked: Sequence[Chunks]) -> Tensor:
        """[N, K]."""
        known = numbered(self.phrases)
        said = torch.zeros(len(chunked), len(self.phrases), dtype=torch.bool)
        for row, chunks in enumerate(chunked):
            said[row, [known[phrase] for phrase in chunks.phrases if phrase in known]] = True
        return said

    def _joins_of(
        self, chunked: Sequence[Chunks], pools: Sequence[Sequence[Ids]]
    ) -> tuple[list[tuple[int, int]], list[list[int]]]:
        """Each cut's caption and position, and the class of its join with each phrase of the pool."""
        known = numbered(self.connectors)
        cuts = []
        wanted = []
        for row, ((phrases, connectors), pool) in enumerate(zip(chunked, pools, strict=True)):
            following = [*zip(connectors, [*phrases, ()], strict=True)][: len(phrases) + bool(connectors[-1])]
            cuts += [(row, end) for end in accumulate((len(a) + len(b) for a, b in following), initial=0)]
            for connector, phrase in [*following, (None, None)]:
                right = IGNORED if connector is None else known.get(connector, IGNORED)
                wanted.append([right if unpadded(one) == phrase else len(self.connectors) for one in pool])
        return cuts, wanted

    @torch.no_grad()
    def describe(self, image: ImageFeatures, decoding: Decoding) -> list[Caption]:
        """Beam search over joins; with a temperature, Gumbel noise makes it a draw. A phrase is used once."""
        logits = self._phrase_logits(image)
        pool, right = self._pool(image, logits)
        doubt = F.pad(F.logsigmoid(logits.topk(pool.shape[1] - 1, dim=1).values - DOUBTFUL), (0, 1))
        pools = [[*map(unpadded, own)] for own in pool.tolist()]
        connectors = [*map(unpadded, self.connectors.tolist())]
        beam = 1 if decoding.temperature else decoding.beam
        beams = [[Partial(0.0)] for _ in pools]
        done: list[list[Partial]] = [[] for _ in pools]
        while any(beams):
            rows = [one.ids for own in beams for one in islice(chain(own, [Partial(0.0)] * beam), beam)]
            left = self.left.last(image, padded(rows, len(rows), max(1, *map(len, rows))).to(pool.device))
            complete = self.evaluate(left).float().view(len(pools), beam)
            joins = self._joined(left.unflatten(0, complete.shape), right[:, None])[..., :-1]
            joins = joins + F.logsigmoid(-complete)[..., None, None] + doubt[:, None, :, None]
            endings = F.logsigmoid(complete).tolist()
            noise = -torch.rand_like(joins).log().neg().log() * decoding.temperature if decoding.temperature else 0
            log_probs, chosen = (part.tolist() for part in (joins + noise).max(dim=-1))
            for row, (own, phrases) in enumerate(zip(beams, pools, strict=True)):
                done[row] += [
                    one._replace(log_prob=one.log_prob + end) for one, end in zip(own, endings[row], strict=False)
                ]
                longer = [
                    Partial(one.log_prob + log_probs[row][b][n], one.ids + added, one.used | {n})
                    for b, one in enumerate(own)
                    for n, phrase in enumerate(phrases)
                    if n not in one.used and (added := connectors[chosen[row][b][n]] + phrase)
                ]
                best = max((one.log_prob for one in done[row] if one.ids), default=-torch.inf)
                hopeful = (one for one in longer if len(one.ids) <= decoding.max_words and one.log_prob > best)
                beams[row] = sorted(hopeful, key=lambda one: -one.log_prob)[:beam]
        return [self._caption(own, decoding.length_penalty) for own in done]

    def _caption(self, done: Sequence[Partial], length_penalty: float) -> Caption:
        best = max(done, key=lambda one: (bool(one.ids), one.log_prob / (len(one.ids) + 1) ** length_penalty))
        words = [self.vocabulary.words[word] for word in best.ids]
        return Caption(words, min(per_token(best.log_prob, len(words) + 1), 1.0))
