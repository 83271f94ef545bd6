"""The options and sizes of a generator whose later stages refine the hidden image: `stacked.py` and `modulated.py`."""

from collections.abc import Iterator

from mirrorlab.t2i.attention import REFINERS, Slot
from mirrorlab.t2i.base.generator import CONDITIONING, Generator, check_stage_sides, stage_sides
from mirrorlab.t2i.layers import doublings
from mirrorlab.t2i.settings import GanSettings, GeneratorSettings
from mirrorlab.training.registry import Unread

ONE_STAGE = "t2i.generator.widths gives only one stage"


def first_stage_widths(settings: GeneratorSettings, side: int) -> list[int]:
    """The channels at each side from 4 to `side`. They halve as the side doubles."""
    width = settings.widths[0]
    wider = [min(width << n, settings.max_width) for n in range(doublings(side), 0, -1)]
    return [*wider, width]


def later_stages(settings: GeneratorSettings, size: int, text: int) -> Iterator[tuple[Slot, int]]:
    """For each stage after the first, what its refiner gets and the channels that the stage returns."""
    sides = stage_sides(settings, size)
    for side, inputs, outputs in zip(sides, settings.widths, settings.widths[1:], strict=False):
        yield Slot(inputs, side, text, settings.condition, settings.tiled_mask), outputs


class MultiStageGenerator(Generator):
    reads = Generator.reads | CONDITIONING | {"max_width", "refiner", "tiled_mask", "residual_blocks"}

    @classmethod
    def sizes(cls, settings: GeneratorSettings, size: int) -> list[int]:
        return stage_sides(settings, size)

    @classmethod
    def reads_words(cls, settings: GeneratorSettings) -> bool:
        return len(settings.widths) > 1 and getattr(REFINERS[settings.refiner], "reads_words", True)

    @classmethod
    def check(cls, settings: GanSettings, size: int) -> None:
        super().check(settings, size)
        check_stage_sides(settings.generator, size)

    @classmethod
    def unread(cls, settings: GeneratorSettings) -> Iterator[Unread]:
        yield from super().unread(settings)
        if len(settings.widths) == 1:
            yield ONE_STAGE, ("refiner", "tiled_mask", "residual_blocks")
        if not getattr(REFINERS[settings.refiner], "reads_tiled_mask", False):
            yield f"the {settings.refiner!r} refiner has no such option", ("tiled_mask",)
