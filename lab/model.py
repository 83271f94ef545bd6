"""A trained run, ready to generate and caption."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, repeat
from os import PathLike
from typing import overload

from PIL import Image

from mirrorlab.caption.decoding.constraints import Constraints
from mirrorlab.conditioning.drawing import Told
from mirrorlab.conditioning.written import Written, for_each, read_given, to_draw
from mirrorlab.corpus import counts
from mirrorlab.corpus.counts import check_count
from mirrorlab.corpus.errors import InputError
from mirrorlab.corpus.extras.types import NONE, Extras, Spot
from mirrorlab.cycles.drawing import best_pictures, interpolation
from mirrorlab.pipeline import BATCH, SHIPPED, Engine, Picture, Pixels, Shown, open_engine

__all__ = ["BATCH", "SHIPPED", "Engine", "Model", "Pixels", "Round", "Shown", "load", "open_engine"]

Words = str | Iterable[str]


@dataclass(frozen=True)
class Round:
    """One trip of a cycle: `picture` was drawn from `text`, and `caption` was said of `picture`."""

    text: str
    picture: Image.Image
    caption: str


def drawn_from(
    engine: Engine, texts: Sequence[str], given: Written | None, seed: int, copies: int, best_of: int
) -> tuple[list[str], Iterator[Pixels]]:
    """The captions that are drawn, which may come from what is `given`, and the `copies` of each in turn."""
    check_count("best_of", best_of, 1, counts.BEST_OF)
    engine.components.trained("generator")
    extras = read_given(given, engine.settings.needs)
    wanted = to_draw(texts, extras, engine.settings.needs)
    if extras and not wanted:
        raise InputError("Give a text to draw beside the extra input.")
    if len(wanted) * copies > counts.PICTURES:
        raise InputError(f"At most {counts.PICTURES:,} pictures are drawn at once. Ask for them in parts.")
    engine.mention_unknown(extras)
    prompts = engine.understood([text for text, _, _ in wanted], warn=True)
    keys = [(seed, number, copy) for _, _, number in wanted for copy in range(copies)]
    told = [one for _, own, _ in wanted for one in repeat(Told(own), copies)]
    repeated = [prompt for prompt in prompts for _ in range(copies)]
    return [text for text, _, _ in wanted], best_pictures(engine, repeated, keys, best_of, told=told)


def given_to_captioner(engine: Engine, given: Written | None) -> list[Extras]:
    return read_given(given, engine.settings.needs if engine.settings.needs in ("style", "change") else None)


class Model:
    """What `mirrorlab.load` returns. Given one thing, a method returns one; given an iterable, a list."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    @overload
    def generate(self, text: str, *, given: Written | None = None, seed: int = 0, best_of: int = 1) -> Image.Image: ...  # type: ignore[overload-overlap]
    @overload
    def generate(
        self, text: Iterable[str] = (), *, given: Written | None = None, seed: int = 0, best_of: int = 1
    ) -> list[Image.Image]: ...
    def generate(
        self, text: str | Iterable[str] = (), *, given: Written | None = None, seed: int = 0, best_of: int = 1
    ) -> Image.Image | list[Image.Image]:
        """A picture depends only on its text, what is `given` with it, its position in the list and the seed.

        With `best_of`, it is the one of so many tries in which the captioner best finds the text again.
        """
        texts = [text] if isinstance(text, str) else list(islice(text, counts.PICTURES + 1))
        _, drawn = drawn_from(self._engine, texts, given, int(seed), 1, best_of)
        pictures = [Image.fromarray(pixels) for pixels in drawn]
        return pictures[0] if isinstance(text, str) else pictures

    def edit(self, picture: Picture, text: str, *, seed: int = 0) -> Image.Image:
        """The picture's central square, at the run's size, changed to fit the text."""
        engine = self._engine
        if engine.settings.needs != "picture":
            raise InputError("This model cannot edit. `mirrorlab run DATA --recipe manigan` trains one that can.")
        prompts, told = engine.understood([text], warn=True), [Told(picture=engine.pixels(picture))]
        return Image.fromarray(next(engine.pictures(prompts, [(int(seed), 0, 0)], told=told)))

    def interpolate(self, text: str, other: str | None = None, *, frames: int = 8, seed: int = 0) -> list[Image.Image]:
        """From `text` to `other` at fixed noise; without `other`, from this seed's noise to the next seed's."""
        check_count("frames", frames, 2, counts.FRAMES)
        prompts = self._engine.understood([text] if other is None else [text, other], warn=True)
        keys = [(int(seed), 0, 0), (int(seed) + (other is None), 0, 0)]
        path = interpolation(self._engine, [prompts[0], prompts[-1]], keys, frames)
        return [Image.fromarray(pixels) for pixels in path]

    @overload
    def caption(  # type: ignore[overload-overlap]
        self, picture: Picture, *, given: Written | None = None, beam: int | None = None, include: Words = ()
    ) -> str: ...
    @overload
    def caption(
        self, picture: Iterable[Picture], *, given: Written | None = None, beam: int | None = None, include: Words = ()
    ) -> list[str]: ...
    def caption(
        self,
        picture: Picture | Iterable[Picture],
        *,
        given: Written | None = None,
        beam: int | None = None,
        include: Words = (),
    ) -> str | list[str]:
        """Paths and PIL pictures of any size, framed as in training. `include` takes up to three phrases."""
        if isinstance(picture, str | PathLike | Image.Image):
            return self.caption([picture], given=given, beam=beam, include=include)[0]
        engine, wanted = self._engine, Constraints.every([include] if isinstance(include, str) else list(include), {})
        engine.check_wanted(wanted, decoding := engine.decoding(beam))
        listed = given_to_captioner(engine, given)
        pictures = list(picture) if listed else picture
        extras = for_each(listed, len(list(pictures)), "pictures") if listed else repeat(NONE)
        shown = (
            Shown(engine.caption_pixels(one), () if isinstance(one, Image.Image) else (str(one),), wanted, own)
            for one, own in zip(pictures, extras, strict=False)
        )
        return [caption.text for caption in engine.describe(shown, decoding)]

    def regions(self, picture: Picture) -> list[Spot]:
        """Of a dense captioner: phrases with their boxes in the centre square, the most confident first."""
        engine = self._engine
        if engine.settings.needs != "regions":
            raise InputError(
                "This model finds no regions. `mirrorlab run DATA --recipe densecap` trains one that does."
            )
        return list(next(engine.describe([Shown(engine.pixels(picture))], engine.decoding())).spots)

    def cycle(self, start: str | PathLike[str] | Image.Image, *, rounds: int = 1, seed: int = 0) -> list[Round]:
        """Draw, describe, and draw that again. A string is a text; a Path or a PIL picture is described first."""
        check_count("rounds", rounds, 1, counts.ROUNDS)
        return list(round_trips(self, start, rounds, seed))


def round_trips(model: Model, start: str | PathLike[str] | Image.Image, rounds: int, seed: int) -> Iterator[Round]:
    text = start if isinstance(start, str) else model.caption(start)
    for _ in range(rounds):
        picture = model.generate(text, seed=seed)
        trip = Round(text, picture, model.caption(picture))
        yield trip
        text = trip.caption


def load(run: str | PathLike[str] | None = None, *, device: str | None = None) -> Model:
    """Open a run's folder, or else the built-in model, which knows only flowers. Networks are read when needed."""
    return Model(open_engine(run, device))
