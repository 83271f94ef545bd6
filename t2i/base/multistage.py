"""The options and sizes of a generator with several stages."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any

from mirrorlab.common.errors import InputError
from mirrorlab.t2i.attention import REFINERS, Refiner, Slot
from mirrorlab.t2i.base.generator import SMALLEST_SIDE, Conditioned, Generator, Narrowing, Residual
from mirrorlab.t2i.layers import doublings
from mirrorlab.t2i.settings import GanSettings, GeneratorOptions
from mirrorlab.training.options import OnlyIf, with_options
from mirrorlab.training.settings import Depth

IN_LATER_STAGES = OnlyIf(lambda table: len(table.widths) > 1, "t2i.generator.widths gives only one stage")
_TILES = OnlyIf(
    lambda table: getattr(REFINERS[table.refiner], "reads_tiled_mask", False), "the refiner has no such option"
)


class Staged(Conditioned, Narrowing, Residual):
    refiner: Annotated[str, IN_LATER_STAGES] = "word-attention"
    """The block between two stages: `joint`, `word-attention`, `global-local-attention`, `channel-attention`, `memory`,
    `gated-attention`, `aspect-redrawing`, or your own."""
    tiled_mask: Annotated[bool, IN_LATER_STAGES, _TILES] = False
    """Reproduce a defect of the official attention, in which pixels get the padding masks of other captions in the
    batch."""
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


class MultiScaleGenerator(Generator):
    """It gives an image for each of its `widths`."""

    @classmethod
    def sizes(cls, settings: Any, size: int) -> list[int]:
        return stage_sides(settings, size)

    @classmethod
    def check(cls, settings: GanSettings, size: int) -> None:
        super().check(settings, size)
        check_stage_sides(settings.generator, size)


class MultiStageGenerator(MultiScaleGenerator):
    """Its later stages refine the hidden image by the text."""

    @classmethod
    def reads_words(cls, settings: Any) -> bool:
        return cls.attends or (len(settings.widths) > 1 and getattr(REFINERS[settings.refiner], "reads_words", True))

    @classmethod
    def check(cls, settings: GanSettings, size: int) -> None:
        super().check(settings, size)
        refiner_of(Staged.of(settings.generator))


def refiner_of(settings: Staged) -> Callable[[Slot], Refiner]:
    return with_options(REFINERS[settings.refiner], settings.refiner, settings.options, "t2i.generator")


def stage_sides(settings: GeneratorOptions, size: int) -> list[int]:
    """One stage for each of the `widths`, each with twice the side of the one before."""
    return [size >> halvings for halvings in reversed(range(len(settings.widths)))]


def check_stage_sides(settings: GeneratorOptions, size: int) -> None:
    if stage_sides(settings, size)[0] < SMALLEST_SIDE:
        raise InputError(
            f"A generator that ends at {size} px would start below {SMALLEST_SIDE} px. "
            "Give t2i.generator.widths fewer entries, or raise size."
        )
