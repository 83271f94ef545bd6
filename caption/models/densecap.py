"""DenseCap (Johnson et al. 2016): it proposes regions and describes each; with context, as Yang et al. 2017."""

from dataclasses import replace
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from mirrorlab.caption.autoregressive import DeepOutputCaptioner, Hidden, RecurrentOptions
from mirrorlab.caption.captioner import Caption, Captioner, CaptionerOutput, CaptionerSpec, Decoding, register_captioner
from mirrorlab.caption.decoding.state import State
from mirrorlab.caption.localisation import CELLS, Localisation, as_grid, box_losses, moved, sampled_boxes
from mirrorlab.common.errors import InputError
from mirrorlab.corpus.batches import Text
from mirrorlab.corpus.extras.types import Spot
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.training import distributed
from mirrorlab.training.settings import Limit

JITTER = 0.08  # of the true boxes that stand for good proposals in training
PROPOSALS = 16
PROPOSAL_OVERLAP = 0.7
FINAL_OVERLAP = 0.3


class RegionDecoder(DeepOutputCaptioner):
    """One LSTM starts from the region's code. With context, another starts from the image's and gates it."""

    def build_layers(self, settings: "DenseCap.Options", spec: CaptionerSpec) -> None:
        self.cells = nn.ModuleList(nn.LSTMCell(settings.width, settings.hidden) for _ in range(1 + settings.context))
        self.deep = nn.Linear(settings.hidden, settings.width)

    def start(self, image: ImageFeatures) -> State:
        memories = (cell(code) for cell, code in zip(self.cells, image.regions.unbind(dim=1), strict=False))
        return State((image.regions,), tuple(part for memory in memories for part in memory))

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        local, *context = (cell(word, state.memory[2 * n : 2 * n + 2]) for n, cell in enumerate(self.cells))
        hidden = local[0] * (1 + context[0][0]) if context else local[0]
        return (hidden,), State(state.image, sum(context, local)), word[:, :0]


class Proposing(RecurrentOptions):
    regions: Annotated[int, Field(gt=0), Limit(10_000)] = 32
    """The number of regions that are proposed for an image."""


class RegionCaptioner(Captioner):
    """The localisation layer and the recognition network. A subclass adds a language model."""

    needs_whole_grid = True
    always_centre = True  # its boxes are shares of the central square
    own_losses: ClassVar[tuple[str, ...]] = ("confidence", "boxes")
    no_likelihood = "it describes regions, not the whole image"

    def __init__(self, settings: Proposing, spec: CaptionerSpec) -> None:
        super().__init__(settings, spec)
        width = settings.width
        self.to_grid = nn.Sequential(nn.Linear(spec.probe.regions.shape[-1], width // 2), nn.ReLU())
        self.localisation = Localisation(width // 2, width)
        self.recognition = nn.Sequential(nn.Linear(CELLS**2 * (width // 2), width), nn.LayerNorm(width), nn.ReLU())
        self.to_box = nn.Linear(width, 5)
        nn.init.zeros_(self.to_box.weight)

    @classmethod
    def check(cls, caption: Proposing) -> None:
        if caption.embedding not in ("own", "tied"):
            raise InputError(
                f"The {caption.model!r} captioner learns its own words. Set caption.embedding=own, or tied."
            )

    def grid(self, image: ImageFeatures) -> Tensor:
        return as_grid(self.to_grid(image.regions))

    def region_codes(self, grid: Tensor, boxes: Tensor) -> Tensor:
        """[P, K, width], of boxes [P, K, 4]."""
        return self.recognition(sampled_boxes(grid, boxes))

    def _proposals(self, anchors: Tensor, logits: Tensor, offsets: Tensor, count: int) -> Tensor:
        """[P, count, 4]: the most confident boxes that overlap little, repeated if there are too few."""
        from torchvision.ops import nms

        kept = []
        for boxes, scores in zip(_within(moved(anchors, offsets.detach())), logits.detach().float(), strict=True):
            scores, best = scores.topk(min(16 * count, len(scores)))
            order = best[nms(boxes[best], scores, PROPOSAL_OVERLAP)]
            kept.append(boxes[order[torch.arange(count) % len(order)]])
        return torch.stack(kept)

    def localised(self, grid: Tensor, true: Tensor) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """In training: the `true` boxes [P, K, 4] with jitter, their codes, and the losses of both rounds of boxes."""
        anchors, logits, offsets = self.localisation(grid)
        noise = distributed.drawn(lambda rows: torch.randn(rows, *true.shape[1:], device=true.device), len(true))
        boxes = torch.cat([moved(true, JITTER * noise), self._proposals(anchors, logits, offsets, PROPOSALS)], dim=1)
        codes = self.region_codes(grid, boxes)
        again = self.to_box(codes)
        first = box_losses(anchors, logits, offsets, true)
        second = box_losses(boxes, again[..., 0], again[..., 1:], true)
        losses = {name: a + b for name, a, b in zip(RegionCaptioner.own_losses, first, second, strict=True)}
        return boxes[:, : true.shape[1]], codes[:, : true.shape[1]], losses

    def found(self, grid: Tensor) -> tuple[Tensor, Tensor, list[list[int]]]:
        """Boxes [P, K, 4], the confidence in them [P, K], and those that overlap little, the most confident first."""
        from torchvision.ops import nms

        anchors, logits, offsets = self.localisation(grid)
        boxes = self._proposals(anchors, logits, offsets, self.settings.regions)
        again = self.to_box(self.region_codes(grid, boxes))
        boxes = _within(moved(boxes, again[..., 1:]))
        scores = again[..., 0].float().sigmoid()
        return boxes, scores, [nms(*own, FINAL_OVERLAP).tolist() for own in zip(boxes, scores, strict=True)]


@register_captioner("densecap")
class DenseCap(RegionCaptioner):
    """In training, `image.boxes` [P, K, 4] are the true regions, and the text holds their K phrases."""

    needs = "regions"

    class Options(Proposing):
        context: bool = False
        """The dense captioner also reads the whole image."""

    def __init__(self, settings: Options, spec: CaptionerSpec) -> None:
        super().__init__(settings, spec)
        self.speaker = RegionDecoder(settings.model_copy(update={"losses": {}}), spec)

    def _for_speaker(self, grid: Tensor, codes: Tensor) -> ImageFeatures:
        """Each region as an image of its own, with the whole image's code second."""
        whole = self.region_codes(grid, codes.new_tensor([0, 0, 1, 1]).float().expand(len(grid), 1, 4))
        return ImageFeatures([], torch.stack([codes, whole.expand_as(codes)], dim=2).flatten(0, 1), codes.flatten(0, 1))

    def forward(self, image: ImageFeatures, text: Text) -> CaptionerOutput:
        assert image.boxes is not None
        grid = self.grid(image)
        _, codes, losses = self.localised(grid, image.boxes)
        return replace(self.speaker(self._for_speaker(grid, codes), text), own=losses)

    def describe(self, image: ImageFeatures, decoding: Decoding) -> list[Caption]:
        """Each image's caption is the phrase of its most confident region."""
        grid = self.grid(image)
        boxes, scores, kept = self.found(grid)
        rows = [row * boxes.shape[1] + number for row, numbers in enumerate(kept) for number in numbers]
        said = iter(self.speaker.describe(self._for_speaker(grid, self.region_codes(grid, boxes))[rows], decoding))
        captions = []
        for numbers, own, confidences in zip(kept, boxes.tolist(), scores.tolist(), strict=True):
            phrases = [next(said) for _ in numbers]
            spots = [Spot(one.text, tuple(own[n]), confidences[n]) for one, n in zip(phrases, numbers, strict=True)]
            captions.append(replace(phrases[0], spots=spots))
        return captions


def _within(boxes: Tensor) -> Tensor:
    """Cut to the image, and never empty."""
    starts = boxes[..., :2].clamp(0, 0.99)
    return torch.cat([starts, boxes[..., 2:].clamp(max=1).maximum(starts + 0.01)], dim=-1)
