"""A run's networks at work: generating and captioning on arrays."""

import copy
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from os import PathLike
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image

from mirrorlab.caption.captioner import Caption, Decoding
from mirrorlab.caption.decoding.constraints import Constraints
from mirrorlab.caption.settings import MOST_CAPTION_GUIDANCE
from mirrorlab.common import counts
from mirrorlab.common.counts import check_count
from mirrorlab.common.errors import InputError, log, some_quoted
from mirrorlab.corpus.batches import Text, to_pixels, to_tensor
from mirrorlab.corpus.extras.types import NONE, Extras
from mirrorlab.corpus.framing import framed
from mirrorlab.corpus.io.images import square
from mirrorlab.corpus.io.sources import ImageSource
from mirrorlab.corpus.vocabulary import detokenize, is_symbol, tokenize
from mirrorlab.eval.images.features import batches
from mirrorlab.eval.images.pixels import as_rgb
from mirrorlab.eval.images.protocols import Truncation
from mirrorlab.runs import snapshots
from mirrorlab.runs.components import DISCRIMINATIVE_CAPTIONER, Components
from mirrorlab.runs.conditioning.generator import ExtraInput
from mirrorlab.runs.conditioning.table import captioner_conditioning, generator_conditioning
from mirrorlab.runs.folder import Run
from mirrorlab.runs.locate import BUILT_IN, find_run
from mirrorlab.runs.redescriber import refuse_as_reader
from mirrorlab.runs.settings import MOST_CAPTIONER_GUIDANCE, decoding_of
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.t2i.base.generator import Generated, Generator
from mirrorlab.t2i.models.latent.generator import ImageLoss, LatentGenerator
from mirrorlab.t2i.settings import MOST_GUIDANCE
from mirrorlab.training.devices import choose_device
from mirrorlab.training.distributed import distributed_map
from mirrorlab.training.randomness import numpy_rng, seeded

ImageInput = str | PathLike[str] | Image.Image | np.ndarray | torch.Tensor
Pixels = NDArray[np.uint8]

BATCH = 64
HYPOTHESES = 1024  # of beam search, over all images of a batch
SHOWN_WARNINGS = 5
SHOWN_WORDS = 8


class CaptionerInput(NamedTuple):
    """An image to be described."""

    pixels: Pixels
    names: Sequence[str] = ()  # by which precomputed features are found
    wanted: Constraints = Constraints()
    extras: Extras = NONE


class Pipeline:
    """Generating and captioning on arrays, with the details that reports need."""

    def __init__(self, components: Components) -> None:
        self.components = components
        self.device = components.device
        self.settings = components.run.settings
        self.vocabulary = components.run.vocabulary
        self.max_words = self.settings.text.max_words  # of a prompt
        self.generator_conditioning = generator_conditioning(components)
        self.captioner_conditioning = captioner_conditioning(components)
        self.sampling = self.settings.sampling
        self._guided: Generator | None = None

    @property
    def generator(self) -> Generator:
        return self._guided or self.components.trained("generator")

    def with_guidance(self, guidance: float | None) -> "Pipeline":
        """The same networks, with another strength of classifier-free guidance. None keeps the run's own."""
        if guidance is None:
            return self
        if not 0 <= guidance <= MOST_GUIDANCE:
            raise InputError(f"Guidance must lie between 0 and {MOST_GUIDANCE}, not {guidance}.")
        guided = copy.copy(self)
        guided._guided = self.generator.with_guidance(guidance)
        return guided

    def with_sampling(self, best_of: int | None = None, captioner_guidance: float | None = None) -> "Pipeline":
        """The same networks, with more or less help from the captioner. None keeps the run's own."""
        changed = copy.copy(self)
        if best_of is not None:
            check_count("best_of", best_of, 1, counts.BEST_OF)
            changed.sampling = changed.sampling.model_copy(update={"best_of": best_of})
        if captioner_guidance is not None:
            if not 0 <= captioner_guidance <= MOST_CAPTIONER_GUIDANCE:
                raise InputError(
                    f"Captioner guidance must lie between 0 and {MOST_CAPTIONER_GUIDANCE}, not {captioner_guidance}."
                )
            if not self.generator.draws_codes:
                log.warning("Captioner guidance has no effect: this generator has no code to guide.")
            changed.sampling = changed.sampling.model_copy(update={"captioner_guidance": captioner_guidance})
        return changed

    def clean_prompts(self, texts: Sequence[str], warn: bool) -> list[str]:
        """Each text as the encoder will read it: without words that it does not know, or has no room for."""
        limit = self.max_words
        prompts = []
        remarks = []
        too_long = 0
        for number, text in enumerate(texts, 1):
            which = "The prompt" if len(texts) == 1 else f"Prompt {number}"
            if not isinstance(text, str):
                raise InputError(f"{which} must be text, not {type(text).__name__}.")
            if warn and len(text) > counts.PROMPT_CHARACTERS:
                raise InputError(f"{which} has {len(text):,} characters; the limit is {counts.PROMPT_CHARACTERS:,}.")
            if not (words := self.vocabulary.encode(text, sys.maxsize).words) and warn:
                raise InputError(f"{which} is empty: it has no words.")
            unknown = self._unknown_words(text)
            known = [word for word in words if word not in unknown]
            prompts.append(detokenize((known or words)[:limit]))
            too_long += len(known) > limit
            if not known:
                named = some_quoted(unknown, SHOWN_WORDS)
                remarks.append(f"{which} has no word that this model knows ({named}); its image is arbitrary.")
            elif unknown or len(known) > limit:
                lost = [f"the unknown {some_quoted(unknown, SHOWN_WORDS)}"] if unknown else []
                if cut := known[limit:]:
                    lost.append(f"all after word {limit} (the run's text.max_words): {some_quoted(cut, SHOWN_WORDS)}")
                remarks.append(f"{which}: dropped {'; and '.join(lost)}.")
        for remark in remarks[:SHOWN_WARNINGS] if warn else ():
            log.warning("%s", remark)
        if warn and len(remarks) > SHOWN_WARNINGS:
            log.warning("Words were dropped from %d more prompts.", len(remarks) - SHOWN_WARNINGS)
            if too_long:
                log.warning("%d prompts in all were cut to %d words (the run's text.max_words).", too_long, limit)
        return prompts

    def _unknown_words(self, text: str) -> list[str]:
        reads_any = self.components.trained("text_encoder").reads_unknown_words
        unknown = [] if reads_any else self.vocabulary.encode(text, sys.maxsize).unknown
        if not self.vocabulary.reads_symbols:
            unknown += dict.fromkeys(filter(is_symbol, tokenize(text)))
        return unknown

    def dropped_words(self, text: str) -> list[str]:
        """Those of a prompt that its image does not follow: the unknown ones, and then those past the cut."""
        unknown = self._unknown_words(text)
        known = [word for word in self.vocabulary.encode(text, sys.maxsize).words if word not in unknown]
        return unknown + known[self.max_words :]

    def warn_of_unread(self, given: Sequence[Extras]) -> None:
        """Of the part of a user's extra input that the model does not know, or has no room for."""
        texts = [text for extras in given for text in (*extras.texts(), *extras.captions) if not extras.story]
        encoded = [self.vocabulary.encode(text, sys.maxsize) for text in texts if text != "object"]
        unknown = sorted({word for one in encoded for word in one.unknown})
        if unknown and not self.components.trained("text_encoder").reads_unknown_words:
            log.warning("In the extra input, this model does not know %s.", some_quoted(unknown, SHOWN_WORDS))
        if any(len(one.words) > self.max_words for one in encoded):
            log.warning(
                "Of each text in the extra input, this model reads the first %d words (text.max_words).", self.max_words
            )
        self.generator_conditioning.warn_of_unread(given)

    def text(self, captions: Sequence[str]) -> Text:
        return Text.encode(captions, self.vocabulary, self.max_words, self.device)

    def knows_a_word(self, text: str) -> bool:
        encoded = self.vocabulary.encode(text, sys.maxsize)
        reads_any = self.components.trained("text_encoder").reads_unknown_words
        return any(reads_any or word not in encoded.unknown for word in encoded.words)

    def embed_texts(self, prompts: Sequence[str]) -> torch.Tensor:
        """Unit vectors [B, D] in DAMSM's common space."""
        return F.normalize(self.components.trained("text_encoder")(self.text(prompts)).sentence, dim=-1)

    def embed_images(self, images: torch.Tensor) -> torch.Tensor:
        """The same of [B, 3, H, W] in [-1, 1]."""
        part = self.components.trained
        return F.normalize(part("damsm").to_whole(part("trunk")(images).pooled), dim=-1)

    def noise(self, keys: Sequence[object], truncation: Truncation | None = None) -> torch.Tensor:
        """Each image's noise comes from its key alone."""
        width = self.generator.noise_width
        noise = np.stack([numpy_rng("noise", key).standard_normal(width) for key in keys])
        if truncation:
            from scipy.stats import norm, truncnorm

            latent = noise[:, : self.generator.truncated_width]
            bound = truncation.bound
            latent[:] = truncation.scale * truncnorm.ppf(norm.cdf(latent), -bound, bound)
        return torch.tensor(noise, dtype=torch.float32, device=self.device)

    @torch.no_grad()
    def generate(
        self,
        prompts: Sequence[str],
        keys: Sequence[object],
        truncation: Truncation | None = None,
        extra_inputs: Sequence[ExtraInput] = (),
    ) -> Generated:
        """Of several tries, each prompt gets that in which the captioner best finds it. The first is the usual one."""

        def draw(keys: Sequence[object]) -> Generated:
            noise = self.noise(keys, truncation)
            text = self.generator_conditioning.encode(prompts, keys, extra_inputs, self.max_words)
            if isinstance(self.generator, LatentGenerator) and (strength := self.sampling.captioner_guidance):
                return self.generator.steered(text, noise, self._redescription(prompts), strength)
            return self.generator(text, noise)

        if self.sampling.best_of == 1:
            return draw(keys)
        if self.generator_conditioning.in_sequences:
            raise InputError("The frames of a story share their noise, so each cannot be the best of several.")
        loss = self._redescription(prompts)
        tries = [keys, *([(key, "try", number) for key in keys] for number in range(1, self.sampling.best_of))]
        best = torch.stack([loss(draw(own).images[-1]) for own in tries]).argmin(dim=0).tolist()
        return draw([tries[number][row] for row, number in enumerate(best)])

    def _redescription(self, prompts: Sequence[str]) -> ImageLoss:
        refuse_as_reader(self.settings, f"The captioner of {self.components.run.path}")
        captioner, backbone = self.components.trained("captioner"), self.components.trained("trunk")
        text = self.text(prompts)
        return lambda images: captioner.nll(backbone(images), text)

    def images(
        self,
        prompts: Sequence[str],
        keys: Sequence[object],
        truncation: Truncation | None = None,
        exact: bool = True,
        extra_inputs: Sequence[ExtraInput] = (),
    ) -> Iterator[Pixels]:
        """With `exact`, a CPU draws one at a time, so that not even rounding depends on the other prompts."""
        size = 1 if exact and self.device.type == "cpu" else BATCH // 2

        def draw(start: int) -> Pixels:
            rows = slice(start, start + size)
            return to_pixels(self.generate(prompts[rows], keys[rows], truncation, extra_inputs[rows]).images[-1])

        for pixels in distributed_map(draw, range(0, len(prompts), size)):
            yield from pixels

    def decoding(
        self,
        beam: int | None = None,
        length_penalty: float | None = None,
        temperature: float | None = None,
        guidance: float | None = None,
    ) -> Decoding:
        """The run's own, but for what is given."""
        if beam is not None:
            check_count("The beam", beam, 1, counts.BEAM)
        if length_penalty is not None and not 0 <= length_penalty <= 10:
            raise InputError(f"The length penalty must lie between 0 and 10, not {length_penalty}.")
        if temperature is not None and not 0 < temperature < math.inf:
            raise InputError(f"The temperature of sampling must be a number above 0, not {temperature}.")
        if guidance is not None:
            self._check_caption_guidance(guidance)
        asked = {"--beam": beam, "--length-penalty": length_penalty, "--sample": temperature}
        for option in (option for option, value in asked.items() if value is not None):
            if not self.components.trained("captioner").decodes:
                log.warning(
                    "%s has no effect: the %s captioner searches no words.", option, self.settings.caption.model
                )
        own = decoding_of(self.settings)
        penalty = own.length_penalty if length_penalty is None else length_penalty
        return Decoding(beam or own.beam, own.max_words, penalty, temperature, guidance)

    def _check_caption_guidance(self, guidance: float) -> None:
        if not 1 <= guidance <= MOST_CAPTION_GUIDANCE:
            raise InputError(f"A caption's guidance must lie between 1 and {MOST_CAPTION_GUIDANCE}, not {guidance}.")
        served = self.components.served_captioner() == DISCRIMINATIVE_CAPTIONER
        if guidance > 1 and not (served and self.settings.discriminative.sees_blanks):
            raise InputError(
                "Guidance compares with a blank image, which this captioner has never seen. The discriminative "
                "stage shows it such: add that with `mirrorlab run --out RUN --set discriminative.enabled=true`."
            )

    def check_wanted(self, wanted: Constraints, decoding: Decoding) -> None:
        """Of the words that a user asks for."""
        if wanted.phrases and decoding.temperature is not None:
            raise InputError("Words are included by beam search, so captions cannot be sampled at the same time.")
        if (length := sum(map(len, wanted.phrases))) > decoding.max_words:
            raise InputError(f"This model's captions have at most {decoding.max_words} words, not {length}.")
        unknown = sorted({*wanted.words} - {*self.components.trained("captioner").vocabulary.words})
        if unknown and self.settings.caption.embedding != "vectors":
            log.warning(
                "This model never learned %s, and has no word vectors; it may put such a word in the wrong place.",
                some_quoted(unknown, SHOWN_WORDS),
            )

    @torch.no_grad()
    def caption(self, image: ImageFeatures, decoding: Decoding, wanted: Sequence[Constraints] = ()) -> list[Caption]:
        captioner = self.components.trained("captioner")
        constrained = any(constraints.phrases for constraints in wanted)
        said = captioner.describe_with(image, decoding, wanted) if constrained else captioner.describe(image, decoding)
        if image.boxes is None:
            return said
        return [replace(caption, boxes=boxes) for caption, boxes in zip(said, image.boxes.cpu(), strict=True)]

    @torch.no_grad()
    def describe(self, images: Iterable[CaptionerInput], decoding: Decoding, seed: int = 0) -> Iterator[Caption]:
        """Features are rounded as the cache rounds them, so an image gets the caption that validation gave it."""
        self.components.trained("captioner")
        backbone = self.components.trained("trunk")

        def extract(further: Sequence[ImageSource]) -> ImageFeatures:
            pixels = np.stack([self.caption_pixels(source.open()) for source in further])
            return backbone(to_tensor(pixels, self.device)).rounded()

        def work(numbered: tuple[int, Sequence[CaptionerInput]]) -> list[Caption]:
            pixels, names, wanted, extras = zip(*numbered[1], strict=True)
            image = backbone.extract(to_tensor(np.stack(pixels), self.device), names).rounded()
            image = self.captioner_conditioning.from_user(image, extras, extract)
            with seeded(self.device, seed, "sampling", numbered[0]):
                return self.caption(image, decoding, wanted)

        searched = 1 if decoding.temperature else decoding.beam
        size = min(backbone.batch_size, max(1, HYPOTHESES // searched))
        for said in distributed_map(work, enumerate(batches(images, size))):
            yield from said

    def captions(self, images: Iterable[Pixels], beam: int | None = None) -> list[str]:
        return [caption.text for caption in self.describe(map(CaptionerInput, images), self.decoding(beam))]

    def pixels(self, image: ImageInput) -> Pixels:
        """The central square."""
        return square(as_rgb(image), self.settings.size)

    def caption_pixels(self, image: ImageInput) -> Pixels:
        """Framed as the captioner was trained to see it."""
        return framed(as_rgb(image), self.settings.size, self.settings.caption_framing)


def open_pipeline(run: str | PathLike[str] | None, device: str | None, step: int | str | None = None) -> Pipeline:
    """Without a `run`, the one that comes with the package."""
    folder = Run.open(find_run(BUILT_IN if run is None else run))
    components = Components(folder, choose_device(device), None if step is None else snapshots.choose(folder, step))
    if components.snapshot:
        components.trained("generator")  # now, since a run that trains on deletes its older snapshots
    return Pipeline(components)
