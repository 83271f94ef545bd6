"""The options and sizes of a generator whose later stages refine the hidden image: `stacked.py` and `modulated.py`."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any

from mirrorlab.t2i.attention import REFINERS, Refiner, Slot
from mirrorlab.t2i.base.generator import Conditioned, Generator, Narrowing, Residual, check_stage_sides, stage_sides
from mirrorlab.t2i.layers import doublings
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.training.options import OnlyIf, with_options
from mirrorlab.training.settings import Depth

IN_LATER_STAGES = OnlyIf(lambda table: len(table.widths) > 1, "t2i.generator.widths gives only one stage")
_TILES = OnlyIf(
    lambda table: getattr(REFINERS[table.refiner], "reads_tiled_mask", False), "the refiner has no such option"
)


class Staged(Conditioned, Narrowing, Residual):
    refiner: Annotated[str, IN_LATER_STAGES] = "word-attention"
    """Between stages: `joint`, `word-attention`, `global-local-attention`, `channel-attention`, `memory`,
    `gated-attention`, `aspect-redrawing`, or your own."""
    tiled_mask: Annotated[bool, IN_LATER_STAGES, _TILES] = False
    """The official attention's defect: pixels get the padding masks of their batch mates."""
    residual_blocks: Annotated[Depth, IN_LATER_STAGES] = 2


def first_stage_widths(settings: Narrowing, side: int) -> list[int]:
    """The channels at each side from 4 to `side`. They halve as the side doubles."""
    width = settings.widths[0]
    wider = [min(width << n, settings.max_width) for n in range(doublings(side), 0, -1)]
    return [*wider, width]


def later_stages(settings: Staged, size: int, text: int) -> Iterator[tuple[Slot, int]]:
    """For each stage after the first, what its refiner gets and the channels that the stage returns."""
    sides = stage_sides(settings, size)
    for side, inputs, outputs in zip(sides, settings.widths, settings.widths[1:], strict=False):
        yield Slot(inputs, side, text, settings.condition, settings.tiled_mask), outputs


class MultiStageGenerator(Generator):
    @classmethod
    def sizes(cls, settings: Any, size: int) -> list[int]:
        return stage_sides(settings, size)

    @classmethod
    def reads_words(cls, settings: Any) -> bool:
        return len(settings.widths) > 1 and getattr(REFINERS[settings.refiner], "reads_words", True)

    @classmethod
    def check(cls, settings: GanSettings, size: int) -> None:
        super().check(settings, size)
        refiner_of(Staged.of(settings.generator))
        check_stage_sides(settings.generator, size)


def refiner_of(settings: Staged) -> Callable[[Slot], Refiner]:
    return with_options(REFINERS[settings.refiner], settings.refiner, settings.options, "t2i.generator")
