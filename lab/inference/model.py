"""A trained run, ready to generate and caption."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, repeat
from os import PathLike
from pathlib import Path
from typing import cast, overload

from PIL import Image

from mirrorlab.caption.decoding.constraints import Constraints
from mirrorlab.common import counts
from mirrorlab.common.counts import check_count
from mirrorlab.common.errors import InputError
from mirrorlab.corpus.extras.types import NONE, Spot
from mirrorlab.inference.captioning import CaptionerInput, CaptionText, text_of
from mirrorlab.inference.editing import KeptLayout, edit_image, hole_of
from mirrorlab.inference.interpolation import interpolation
from mirrorlab.inference.pipeline import Pipeline, open_pipeline
from mirrorlab.inference.torch_model import Images, OneImage, Texts, TorchModel, is_one_image
from mirrorlab.runs.conditioning.base import Given, for_each
from mirrorlab.runs.conditioning.generator import ExtraInput, Pixels


@dataclass(frozen=True)
class Round:
    """One round of a cycle: `picture` was generated from `text`, and `caption` describes `picture`."""

    text: str
    picture: Image.Image
    caption: CaptionText


def drawn_from(
    pipeline: Pipeline, texts: Sequence[str], given: Given | None, seed: int, copies: int
) -> tuple[list[str], Iterator[Pixels]]:
    """The captions that are drawn, which may come from what is `given`, and the `copies` of each in turn."""
    pipeline.components.trained("generator")
    extras = pipeline.generation.conditioning.read_given(given)
    wanted = pipeline.generation.conditioning.from_user(texts, extras)
    if extras and not wanted:
        raise InputError("Give a caption beside the extra input.")
    if len(wanted) * copies > counts.IMAGES:
        raise InputError(f"At most {counts.IMAGES:,} images are generated at once. Ask for them in parts.")
    pipeline.prompts.warn_of_unread(extras)
    pipeline.generation.conditioning.warn_of_unread(extras)
    prompts = pipeline.prompts.clean([text for text, _, _ in wanted], warn=True)
    keys = [(seed, number, copy) for _, _, number in wanted for copy in range(copies)]
    extra_inputs = [one for _, own, _ in wanted for one in repeat(ExtraInput(own), copies)]
    repeated = [prompt for prompt in prompts for _ in range(copies)]
    return [text for text, _, _ in wanted], pipeline.generation.images(repeated, keys, extra_inputs=extra_inputs)


class Model(TorchModel):
    """What `mirrorlab.load` returns. Given one thing, a method returns one; given an iterable, a list.

    Methods that return a tensor always give a batch, and keep the gradient. Images of floats lie between 0 and 1.
    """

    @overload
    def generate(  # type: ignore[overload-overlap]
        self,
        text: str,
        *,
        given: Given | None = None,
        seed: int = 0,
        best_of: int | None = None,
        guidance: float | None = None,
        captioner_guidance: float | None = None,
    ) -> Image.Image: ...
    @overload
    def generate(
        self,
        text: Iterable[str] = (),
        *,
        given: Given | None = None,
        seed: int = 0,
        best_of: int | None = None,
        guidance: float | None = None,
        captioner_guidance: float | None = None,
    ) -> list[Image.Image]: ...
    def generate(
        self,
        text: Texts = (),
        *,
        given: Given | None = None,
        seed: int = 0,
        best_of: int | None = None,
        guidance: float | None = None,
        captioner_guidance: float | None = None,
    ) -> Image.Image | list[Image.Image]:
        """Generate PIL images. Each depends only on its text, its extra input, its position in the list and the seed.

        Args:
            text: A caption, or several.
            given: The extra input that the model takes, such as boxes.
            seed: The seed of the noise.
            best_of: Generate each image this many times, and keep the one that the captioner finds most apt.
            guidance: The strength of classifier-free guidance, where 1 is none. By default it is the run's.
            captioner_guidance: How far sampling follows the captioner's gradient. By default it is the run's.
        """
        texts = [text] if isinstance(text, str) else list(islice(text, counts.IMAGES + 1))
        pipeline = self._pipeline.with_guidance(guidance).with_sampling(best_of, captioner_guidance)
        _, drawn = drawn_from(pipeline, texts, given, int(seed), 1)
        images = [Image.fromarray(pixels) for pixels in drawn]
        return images[0] if isinstance(text, str) else images

    def edit(
        self,
        picture: OneImage,
        text: str,
        *,
        seed: int = 0,
        strength: float | None = None,
        mask: OneImage | None = None,
    ) -> Image.Image:
        """Change an image's central square to fit a text, with the default recipe or an editor.

        Args:
            picture: The image to edit. The result has the run's size.
            text: What the whole image should show.
            seed: The seed of the noise.
            strength: For the default recipe, from 0, which only reconstructs the image, to 1. By default it is 0.7.
            mask: For `tdanet`, an image of the same size that is white where the hole is.
        """
        pipeline = self._pipeline
        hole = None if mask is None else hole_of(pipeline, picture, mask)
        return Image.fromarray(edit_image(pipeline, pipeline.pixels(picture), text, int(seed), strength, hole))

    def interpolate(
        self, text: str, other: str | None = None, *, frames: int = 8, seed: int = 0, guidance: float | None = None
    ) -> list[Image.Image]:
        """Generate the images between two captions, or between two seeds' noise.

        Args:
            text: The first caption.
            other: The last caption. Without it, the noise changes from this seed's to the next seed's.
            frames: The number of images, with both ends.
            seed: The seed of the noise.
            guidance: The strength of classifier-free guidance, where 1 is none. By default it is the run's.
        """
        check_count("frames", frames, 2, counts.FRAMES)
        prompts = self._pipeline.prompts.clean([text] if other is None else [text, other], warn=True)
        keys = [(int(seed), 0, 0), (int(seed) + (other is None), 0, 0)]
        path = interpolation(self._pipeline.with_guidance(guidance), [prompts[0], prompts[-1]], keys, frames)
        return [Image.fromarray(pixels) for pixels in path]

    @overload
    def caption(  # type: ignore[overload-overlap]
        self, picture: OneImage, *, given: Given | None = None, beam: int | None = None, include: Texts = ()
    ) -> CaptionText: ...
    @overload
    def caption(
        self,
        picture: Iterable[OneImage],
        *,
        given: Given | None = None,
        beam: int | None = None,
        include: Texts = (),
    ) -> list[CaptionText]: ...
    def caption(
        self,
        picture: Images,
        *,
        given: Given | None = None,
        beam: int | None = None,
        include: Texts = (),
    ) -> CaptionText | list[CaptionText]:
        """Caption images of any size.

        Args:
            picture: A path, a PIL image, an array or a tensor, or several of them.
            given: The extra input that the captioner takes, such as a style.
            beam: The beam width. By default it is the run's.
            include: Up to three phrases that each caption must hold.
        """
        if is_one_image(picture):
            return self.caption([picture], given=given, beam=beam, include=include)[0]
        captioning = self._pipeline.captioning
        wanted = Constraints.every([include] if isinstance(include, str) else list(include), {})
        captioning.check_wanted(wanted, decoding := captioning.decoding(beam))
        listed = captioning.conditioning.read_given(given)
        several = cast(Iterable[OneImage], picture)
        images = list(several) if listed else several
        extras = for_each(listed, len(list(images)), "images") if listed else repeat(NONE)
        shown = (
            CaptionerInput(captioning.pixels(one), (str(one),) if isinstance(one, str | PathLike) else (), wanted, own)
            for one, own in zip(images, extras, strict=False)
        )
        return [text_of(caption) for caption in captioning.describe(shown, decoding)]

    def regions(self, picture: OneImage) -> list[Spot]:
        """A dense captioner's phrases with their boxes in the central square, the most confident first."""
        captioning = self._pipeline.captioning
        if not captioning.conditioning.finds_regions:
            raise InputError(
                "This model finds no regions. `mirrorlab run DATA --recipe densecap` trains one that does."
            )
        (caption,) = captioning.describe([CaptionerInput(self._pipeline.pixels(picture))], captioning.decoding())
        return list(caption.spots)

    def cycle(
        self,
        start: str | PathLike[str] | Image.Image,
        *,
        rounds: int = 1,
        seed: int = 0,
        guidance: float | None = None,
        keep_layout: bool = False,
    ) -> list[Round]:
        """Generate an image, describe it, and generate from that description.

        Args:
            start: A string is a caption. A Path or a PIL image is described first.
            rounds: The number of images to generate.
            seed: The seed of the noise.
            guidance: The strength of classifier-free guidance, where 1 is none. By default it is the run's.
            keep_layout: With the default recipe, edit the previous image only as far as the words have changed.
        """
        check_count("rounds", rounds, 1, counts.ROUNDS)
        return list(round_trips(self._pipeline.with_guidance(guidance), start, rounds, int(seed), keep_layout))

    def export(
        self,
        file: str | PathLike[str],
        *,
        with_captions: bool = False,
        with_hashes: bool = False,
        overwrite: bool = False,
    ) -> Path:
        """Export the model with its modules' weights as they are now, and return the path.

        Args:
            file: NAME.safetensors, NAME.onnx, or a folder for the Hugging Face Hub.
            with_captions: Include six training captions as examples, and all the data that the model looks up.
            with_hashes: Include the hashes that tell whether the model trained on an image.
            overwrite: Replace files that mirrorlab did not write, or that were changed since.
        """
        from mirrorlab.inference.export.write import export

        export(self._pipeline, Path(file), with_captions=with_captions, with_hashes=with_hashes, overwrite=overwrite)
        return Path(file)


def round_trips(
    pipeline: Pipeline, start: str | PathLike[str] | Image.Image, rounds: int, seed: int, keep_layout: bool
) -> Iterator[Round]:
    model = Model(pipeline)
    kept = (
        KeptLayout(pipeline, seed, None if isinstance(start, str) else pipeline.pixels(start)) if keep_layout else None
    )
    text = start if isinstance(start, str) else model.caption(start)
    for _ in range(rounds):
        image = Image.fromarray(kept(text)) if kept else model.generate(text, seed=seed)
        trip = Round(text, image, model.caption(image))
        yield trip
        text = trip.caption


def load(run: str | PathLike[str] | None = None, *, device: str | None = None, step: int | str | None = None) -> Model:
    """Open a model. Its networks are read when they are first needed.

    Args:
        run: A run's folder, an exported model, a Hugging Face Hub name, "builtin" or "everyday". The default is
            "builtin", which generates and describes flowers. "everyday" describes everyday photographs.
        device: Such as "cpu", "cuda" or "cuda:1". By default it is the best one present.
        step: A snapshot of the generator: a step's number, or "best" for the lowest Fréchet distance in validation.
    """
    return Model(open_pipeline(run, device, step))
