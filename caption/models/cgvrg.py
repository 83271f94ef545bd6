"""Caption-guided visual relationship graphs (Shi et al. 2020): predicates between detections, learned from captions."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.caption.attention import AdditiveAttention, padding_mask, per_caption, weighted_sum
from mirrorlab.caption.autoregressive import Hidden, LossInputs, RecurrentOptions
from mirrorlab.caption.captioner import CaptionerSpec, register_captioner
from mirrorlab.caption.decoding.state import State
from mirrorlab.caption.localisation import pair_geometry
from mirrorlab.caption.models.updown import UpDown
from mirrorlab.caption.phrases import Chunker, Chunks, Ids, numbered, padded
from mirrorlab.corpus.examples import Example
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.training.settings import Few

PREDICATE_WORDS = 3
EDGES = 12  # the likeliest, of each image
UNTAGGED, OBJECT, PREDICATE = range(3)


class Triple(NamedTuple):
    first: int  # the detector's kind of the subject
    predicate: Ids
    second: int
    positions: tuple[int, int, int]  # of the subject's noun, the predicate's first word, and the object's noun


@register_captioner("cgvrg")
class Cgvrg(UpDown):
    """A triple is two neighbouring noun phrases that name kinds of the detector, and the words between them."""

    needs = "relations"
    needs_detector = True
    own_losses = ("predicates", "tags")
    predicates: Tensor  # [K, PREDICATE_WORDS]

    class Options(RecurrentOptions):
        predicates: Few = 200
        """How many of the captions' commonest predicates are detected."""

    def build_layers(self, settings: Any, spec: CaptionerSpec) -> None:
        super().build_layers(settings, spec)
        width = settings.width
        ids = {word: number for number, word in enumerate(spec.vocabulary.words)}
        self.kinds = {ids[name]: kind for kind, names in enumerate(spec.object_names) for name in names if name in ids}
        self.conjunction = (ids.get("and"),)
        self.chunker = Chunker(spec.vocabulary)
        self.register_buffer("predicates", padded([], settings.predicates, PREDICATE_WORDS))
        self.to_kind = nn.Embedding(len(spec.object_names), width)
        self.to_object = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU())
        self.pair = nn.ModuleList(nn.Linear(inputs, width) for inputs in (width, width, 6))
        self.classifier = nn.Sequential(nn.ReLU(), nn.Linear(width, settings.predicates))
        self.to_predicate = nn.Linear(settings.predicates, width)
        self.graph = nn.Sequential(nn.Linear(3 * width, width), nn.ReLU())
        self.attend_to_edges = AdditiveAttention(width, settings.hidden)
        self.language = nn.LSTMCell(2 * width + settings.hidden, settings.hidden)
        self.to_tag = nn.Linear(settings.hidden, 3)

    def triples(self, chunks: Chunks) -> Iterator[Triple]:
        ends = [*accumulate(len(before) + len(own) for own, before in zip(*chunks, strict=False))]
        for number, predicate in enumerate(chunks.connectors[1:-1]):
            first, second = (self.kinds.get(phrase[-1]) for phrase in chunks.phrases[number : number + 2])
            fits = 0 < len(predicate) <= PREDICATE_WORDS and predicate != self.conjunction
            if fits and first is not None and second is not None:
                yield Triple(first, predicate, second, (ends[number] - 1, ends[number], ends[number + 1] - 1))

    def prepare(self, examples: Sequence[Example], features: Callable[[slice], ImageFeatures]) -> None:
        super().prepare(examples, features)
        uses = Counter(one.predicate for chunks in self.chunker.prepare(examples) for one in self.triples(chunks))
        self.predicates.copy_(padded([predicate for predicate, _ in uses.most_common()], *self.predicates.shape))

    def _predicate_logits(self, objects: Tensor, boxes: Tensor, padding: Tensor) -> Tensor:
        """[P, R, R, K], for each subject and each other object."""
        geometry = pair_geometry(boxes[:, :, None], boxes[:, None])
        pairs = self.pair[0](objects)[:, :, None] + self.pair[1](objects)[:, None] + self.pair[2](geometry)
        itself = torch.eye(objects.shape[1], dtype=torch.bool, device=objects.device)
        impossible = itself | (padding[:, :, None] + padding[:, None]).isinf()
        return (self.classifier(pairs).float() - 3).masked_fill(impossible[..., None], -1e4)

    def start(self, image: ImageFeatures) -> State:
        assert image.boxes is not None and image.kinds is not None
        padding = padding_mask(image)
        regions = self.to_region(image.regions)
        objects = regions + self.to_object(torch.cat([regions, self.to_kind(image.kinds)], dim=-1))
        logits = self._predicate_logits(objects, image.boxes, padding)
        count = objects.shape[1]
        best, chosen = logits.flatten(1, 2).amax(dim=-1).topk(min(EDGES, count**2), dim=1)
        predicates = self.to_predicate(logits.flatten(1, 2).take_along_dim(chosen[..., None], dim=1).sigmoid())
        first, second = (objects.take_along_dim(end[..., None], dim=1) for end in (chosen // count, chosen % count))
        edges = predicates + self.graph(torch.cat([first, predicates, second], dim=-1))
        no_edge = torch.where(best > -1e3, 0.0, -1e4)
        edges = edges * (no_edge == 0)[..., None]
        visual, memory = self.start_on(objects, padding)
        return State((*visual, edges, self.attend_to_edges.key(edges), no_edge, logits, image.kinds), memory)

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        """The language LSTM reads the attended objects and the attended predicates."""
        edges, keys, no_edge = state.image[4:7]
        top_down, attention = self.look(state, word)
        relation = weighted_sum(self.attend_to_edges(keys, top_down[0], no_edge).softmax(dim=1), edges)
        inputs = torch.cat([weighted_sum(attention, state.image[0]), relation, top_down[0]], dim=-1)
        hidden, cell = self.language(inputs, state.memory[2:])
        return (hidden,), State(state.image, (*top_down, hidden, cell)), attention

    def losses(self, inputs: LossInputs) -> dict[str, Tensor]:
        """Multiple-instance learning: a triple holds if any pair of detections of its two kinds has its predicate."""
        logits, kinds = inputs.state.image[7:]
        known = numbered(self.predicates)
        tags = torch.full(inputs.captions.shape, UNTAGGED)
        bags = []
        for row, chunks in enumerate(self.chunker(inputs.captions.tolist())):
            for first, predicate, second, (subject, start, other) in self.triples(chunks):
                tags[row, [subject, other]] = OBJECT
                tags[row, start : start + len(predicate)] = PREDICATE
                bags += [(row, first, second, known[predicate])] if predicate in known else []
        rows, firsts, seconds, wanted = kinds.new_tensor(bags).view(-1, 4).unbind(dim=1)
        images = per_caption(torch.arange(len(kinds), device=kinds.device), tags)[rows]
        in_bag = (kinds[images] == firsts[:, None])[:, :, None] & (kinds[images] == seconds[:, None])[:, None]
        absent = -(F.softplus(logits[images]) * in_bag[..., None]).sum(dim=(1, 2))  # [bags, K]; noisy OR
        filled = (absent < 0).any(dim=1)
        said = F.one_hot(wanted, logits.shape[-1]).bool()
        nll = -torch.where(said, (-absent.clamp(max=-1e-6).expm1()).log(), absent).sum(dim=1)
        of_tags = F.cross_entropy(self.to_tag(inputs.outputs[0]), inputs.pack(tags.to(kinds.device)), reduction="none")
        return {"predicates": (nll * filled).sum() / filled.sum().clamp(min=1), "tags": inputs.mean(of_tags)}
