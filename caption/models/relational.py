"""Dense relational captioning, MTTSNet (Kim et al. 2019): three LSTMs describe each pair of proposed regions."""

from dataclasses import replace
from itertools import permutations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.caption.autoregressive import DeepOutputCaptioner, Hidden, LossInputs, RecurrentOptions
from mirrorlab.caption.captioner import Caption, CaptionerOutput, CaptionerSpec, Decoding, register_captioner
from mirrorlab.caption.decoding.state import State
from mirrorlab.caption.localisation import pair_geometry
from mirrorlab.caption.models.densecap import Proposing, RegionCaptioner
from mirrorlab.corpus.batches import Text
from mirrorlab.corpus.extras.types import Spot, enclosing
from mirrorlab.corpus.vocabulary import PAD
from mirrorlab.shared_encoders.image import ImageFeatures

PAIRED = 6  # the most confident regions of an image
STREAMS = 3  # subject, predicate and object


class TripleStream(DeepOutputCaptioner):
    """Its "regions" are the codes of the subject, of the union and of the object. Each starts an LSTM of its own."""

    own_losses = ("parts",)

    def build_layers(self, settings: RecurrentOptions, spec: CaptionerSpec) -> None:
        self.cells = nn.ModuleList(nn.LSTMCell(settings.width, settings.hidden) for _ in range(STREAMS))
        for cell in self.cells:  # the object's LSTM must hold its code until the phrase's last words
            nn.init.constant_(cell.get_parameter("bias_hh").chunk(4)[1], 3.0)
        self.merge = nn.Sequential(nn.Linear(STREAMS * settings.hidden, settings.hidden), nn.ReLU())
        self.to_part = nn.Linear(settings.hidden, STREAMS)
        self.deep = nn.Linear(settings.hidden, settings.width)

    def start(self, image: ImageFeatures) -> State:
        memories = (cell(code) for cell, code in zip(self.cells, image.regions.unbind(dim=1), strict=True))
        return State((image.regions, image.pooled), tuple(part for memory in memories for part in memory))

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        streams = [cell(word, state.memory[2 * n : 2 * n + 2]) for n, cell in enumerate(self.cells)]
        merged = self.merge(torch.cat([hidden for hidden, _ in streams], dim=-1))
        return (merged,), State(state.image, sum(streams, ())), word[:, :0]

    def losses(self, inputs: LossInputs) -> dict[str, Tensor]:
        """Of each word's part. The pooled vector [N, 2] holds where the predicate begins, and where the object does."""
        positions = torch.arange(inputs.captions.shape[1], device=inputs.captions.device)
        parts = (positions[:, None] >= inputs.state.image[1][:, None]).sum(dim=-1) * (inputs.captions != PAD)
        nll = F.cross_entropy(self.to_part(inputs.outputs[0]), inputs.pack(parts), reduction="none")
        return {"parts": inputs.mean(nll)}


@register_captioner("relational")
class RelationalCaptioner(RegionCaptioner):
    """In training, `image.boxes` are the true objects, and `image.nodes` [P, K, 4] give K phrases' structure.

    That is the numbers of the subject's and the object's boxes, and the positions of the predicate and the object.
    """

    needs = "pairs"
    own_losses = (*RegionCaptioner.own_losses, "parts")
    Options = Proposing

    def __init__(self, settings: Proposing, spec: CaptionerSpec) -> None:
        super().__init__(settings, spec)
        self.to_geometry = nn.Sequential(nn.Linear(6, 64), nn.ReLU())
        self.to_streams = nn.ModuleList(
            nn.Sequential(nn.Linear(settings.width + more, settings.width), nn.LayerNorm(settings.width))
            for more in (0, 64, 0)
        )
        self.speaker = TripleStream(settings.model_copy(update={"losses": {}}), spec)

    def _streams(self, grid: Tensor, first: Tensor, second: Tensor) -> Tensor:
        """[P K, 3, width], for the subjects' and the objects' boxes [P, K, 4]."""
        union = torch.cat([first[..., :2].minimum(second[..., :2]), first[..., 2:].maximum(second[..., 2:])], dim=-1)
        codes = [self.region_codes(grid, boxes) for boxes in (first, union, second)]
        codes[1] = torch.cat([codes[1], self.to_geometry(pair_geometry(first, second))], dim=-1)
        return torch.stack([layer(code) for layer, code in zip(self.to_streams, codes, strict=True)], 2).flatten(0, 1)

    def forward(self, image: ImageFeatures, text: Text) -> CaptionerOutput:
        assert image.boxes is not None and image.nodes is not None
        grid = self.grid(image)
        boxes, _, losses = self.localised(grid, image.boxes)
        first, second = (boxes.take_along_dim(image.nodes[..., end, None], dim=1) for end in (0, 1))
        output = self.speaker(
            ImageFeatures([], self._streams(grid, first, second), image.nodes.flatten(0, 1)[:, 2:]), text
        )
        return replace(output, own={**output.own, **losses})

    def describe(self, image: ImageFeatures, decoding: Decoding) -> list[Caption]:
        """A pair's phrase is the likelier of its two directions, and its box holds both regions."""
        grid = self.grid(image)
        captions = []
        for own, boxes, scores, kept in zip(grid, *self.found(grid), strict=True):
            pairs = [*permutations(kept[:PAIRED], 2)] or [(kept[0], kept[0])]
            streams = self._streams(own[None], *boxes[torch.tensor(pairs).T][:, None])
            said = self.speaker.describe(ImageFeatures([], streams, streams[:, 0]), decoding)
            corners, sure = boxes.tolist(), scores.tolist()
            ranked = sorted(
                zip(pairs, said, strict=True), key=lambda one: -sure[one[0][0]] * sure[one[0][1]] * one[1].confidence
            )
            spots = dict[frozenset[int], Spot]()
            for (a, b), one in ranked:
                spot = Spot(one.text, enclosing(corners[a], corners[b]), sure[a] * sure[b] * one.confidence)
                spots.setdefault(frozenset((a, b)), spot)
            captions.append(replace(ranked[0][1], spots=[*spots.values()]))
        return captions
