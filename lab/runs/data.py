"""A run's data: read, split, decoded and ready for batches."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from mirrorlab.caption.models import CAPTIONERS
from mirrorlab.common.errors import InputError, log, without_notices
from mirrorlab.common.text import read_text
from mirrorlab.corpus.batches import Pairs
from mirrorlab.corpus.examples import SPLITS, Corpus, Example, usual_side
from mirrorlab.corpus.extras.types import NEEDS
from mirrorlab.corpus.framing import Framing, RandomCrops
from mirrorlab.corpus.io.images import find_images
from mirrorlab.corpus.loading.attach import attach_extras, with_whole_stories
from mirrorlab.corpus.loading.cache import Prepared, Progress, prepare, prepare_crops
from mirrorlab.corpus.loading.copies import copies_in
from mirrorlab.corpus.loading.read import existing, read_corpus
from mirrorlab.corpus.loading.splits import TooManyCopies, complete_splits
from mirrorlab.corpus.options import ReadOptions
from mirrorlab.corpus.scenes import generate
from mirrorlab.corpus.scenes.extended import extended_scenes
from mirrorlab.corpus.vocabulary import Vocabulary, has_words
from mirrorlab.runs.folder import DataRecord, Run
from mirrorlab.runs.settings import RunSettings
from mirrorlab.training.progress import meter

SHOWN_PROBLEMS = 8
EXAMPLES = 6


@dataclass(frozen=True)
class Data:
    prepared: Prepared
    framing: Framing = "centre"
    carved: frozenset[str] = frozenset()  # the splits that were taken from the training images
    renamed: str | None = None  # the split that serves for training, where the data has none for that
    _reframed: dict[Framing, "Data"] = field(default_factory=dict, init=False, compare=False)

    @property
    def corpus(self) -> Corpus:
        return self.prepared.corpus

    @property
    def is_scenes(self) -> bool:
        return self.corpus.format == generate.FORMAT

    def framed(self, framing: Framing, quiet: bool) -> "Data":
        """The same examples, with their images framed so. Scenes are square, and so the same either way."""
        if framing == self.framing or self.is_scenes:
            return self
        if framing not in self._reframed:
            prepared = decode_again(self.corpus, self.prepared.images["train"].shape[1], quiet, framing)
            self._reframed[framing] = replace(self, prepared=prepared, framing=framing)
        return self._reframed[framing]

    def training_captions(self) -> list[str]:
        return [caption for example in self.corpus.splits["train"] for caption in example.captions]

    def pairs(self, split: str, vocabulary: Vocabulary, max_words: int, device: torch.device) -> Pairs:
        return Pairs(self.corpus.splits[split], self.prepared.images[split], vocabulary, max_words, device)


@contextmanager
def _counting_images(total: int, quiet: bool) -> Iterator[Progress]:
    done = 0
    with meter("images", quiet) as progress:

        def advance(count: int) -> None:
            nonlocal done
            done += count
            progress.show(done, total)

        yield advance


def decode(corpus: Corpus, size: int, quiet: bool, framing: Framing = "centre") -> Prepared:
    with _counting_images(sum(map(len, corpus.splits.values())), quiet) as advance:
        return prepare(corpus, size, advance, framing)


def decode_again(corpus: Corpus, size: int, quiet: bool, framing: Framing = "centre") -> Prepared:
    """Of images that were all readable before."""
    prepared = decode(replace(corpus, problems=()), size, quiet, framing)
    if prepared.corpus.problems:
        raise InputError(f"An image changed during the run: {prepared.corpus.problems[0]}")
    return prepared


def side_before_cropping(settings: RunSettings, corpus: Corpus) -> int:
    """Of the images from which a GAN's real images are cut.

    Where crops only keep a decoder from memorising, images are not enlarged for them, as it would learn their blur.
    """
    side = round(settings.size * settings.t2i.augment.crop)
    if side == settings.size or not settings.generator.keeps_framing:
        return side
    most = usual_side(corpus.splits["train"]) if settings.is_adversarial else settings.size
    return max(min(side, most), settings.size)


def decode_for_crops(examples: Sequence[Example], shorter_side: int, size: int, quiet: bool) -> RandomCrops:
    with _counting_images(len(examples), quiet) as advance:
        return prepare_crops(examples, shorter_side, size, advance)


def training_texts(corpus: Corpus) -> list[str]:
    """All that a vocabulary is learned from."""
    return [text for example in corpus.splits["train"] for text in (*example.captions, *example.extras.texts())]


def labels_in(folder: Path) -> dict[str, str]:
    """Of `caption.labelled`: the words that each of its folders is named for."""
    if not folder.is_dir():
        raise InputError(f"caption.labelled must name a folder, and {folder} is none.")
    names = {path.relative_to(folder).parts[0] for path in find_images(folder) if path.parent != folder}
    return {name: name.replace("_", " ") for name in sorted(names)}


def worded_lines(file: Path) -> list[str]:
    return [line.strip() for line in read_text(file).splitlines() if has_words(line)]


def sentences_in(settings: RunSettings) -> list[str]:
    """Those of `caption.sentences`, if the captioner learns from them."""
    caption = settings.caption
    if not (caption.sentences and CAPTIONERS[caption.model].learns_from_labels):
        return []
    if not (lines := worded_lines(Path(caption.sentences))):
        raise InputError(f"{caption.sentences} holds no sentence.")
    return lines


def example_captions(corpus: Corpus) -> list[str]:
    """The shortest caption of each of a few training images."""
    train = corpus.splits["train"]
    chosen = (train[number * len(train) // EXAMPLES] for number in range(EXAMPLES))
    return list(dict.fromkeys(min(filter(has_words, example.captions), key=len) for example in chosen))


def _read(path: Path | None, settings: RunSettings) -> Corpus:
    need = settings.needs
    drawn = (settings.size, settings.scenes)
    if path is None:
        return extended_scenes(need, *drawn) if need else generate.scenes(*drawn)
    corpus = read_corpus(
        path, settings.data, to_train=True, needs_captions=not (settings.language_free and settings.uses_clip)
    )
    return attach_extras(corpus, existing(path), need) if need else corpus


def read_splits(path: Path | None, settings: RunSettings) -> Corpus:
    """No image is opened, so the splits that are carved here may still part copies."""
    return _completed(_read(path, settings), path, settings)


def _carved(
    corpus: Corpus, path: Path | None, settings: RunSettings, copies: Sequence[Sequence[Example]] = ()
) -> Corpus:
    complete = complete_splits(corpus, copies)
    in_stories = path is not None and settings.needs and "story" in NEEDS[settings.needs].fields
    return with_whole_stories(complete) if in_stories else complete


def _completed(corpus: Corpus, path: Path | None, settings: RunSettings) -> Corpus:
    complete = _carved(corpus, path, settings)
    if carved := [split for split in ("val", "test") if not corpus.splits.get(split)]:
        log.info("The data has no %s split, so some training images are set aside.", " or ".join(carved))
    if corpus.unlisted:
        log.warning("%d images are in none of the data's split lists, and are not used.", len(corpus.unlisted))
    return complete


def warn_of(problems: Sequence[str]) -> None:
    for problem in problems[:SHOWN_PROBLEMS]:
        log.warning("%s", problem)
    if len(problems) > SHOWN_PROBLEMS:
        log.warning("%d more problems; `mirrorlab data check` lists them all.", len(problems) - SHOWN_PROBLEMS)


def load_data(path: Path | None, settings: RunSettings, quiet: bool, stored: DataRecord | None = None) -> Data:
    """If it is the data of a `stored` run, it gets the captions and the splits that it had."""
    fingerprint = stored.fingerprint if stored else None
    try:
        data = _load(path, settings, quiet, fingerprint)
    except InputError:
        if found := _read_otherwise(path, settings, stored):
            return found
        raise
    return data if data.prepared.fingerprint == fingerprint else _read_otherwise(path, settings, stored) or data


def _read_otherwise(path: Path | None, settings: RunSettings, stored: DataRecord | None) -> Data | None:
    if path is None or stored is None:
        return None
    for options in stored.other_readings:
        changed = settings.model_copy(update={"data": settings.data.model_copy(update=options)})
        with suppress(InputError), without_notices():
            if (data := _load(path, changed, True, stored.fingerprint)).prepared.fingerprint == stored.fingerprint:
                return data
    return None


def _load(path: Path | None, settings: RunSettings, quiet: bool, fingerprint: str | None) -> Data:
    """Splits that are carved keep the copies of an image together, unless they already have the `fingerprint`."""
    declared = _read(path, settings)
    prepared = decode(_completed(declared, path, settings), settings.size, quiet, settings.framing)
    warn_of(prepared.corpus.problems)
    carved = frozenset(
        split
        for split in ("val", "test")
        if prepared.corpus.splits[split][0].image not in (one.image for one in declared.splits.get(split, ()))
    )
    first = next(split for split in SPLITS if declared.splits.get(split))
    if carved and prepared.fingerprint != fingerprint and _separates(copies := copies_in(prepared), prepared, carved):
        splits = prepared.corpus.splits
        pooled = {id(example) for split in ("train", *carved) for example in splits[split]}
        kept = {split: splits[split] for split in SPLITS if split not in carved}
        kept["train"] = [example for example in declared.splits[first] if id(example) in pooled]
        try:
            together = _carved(replace(prepared.corpus, splits=kept), path, settings, copies)
            prepared = decode(together, settings.size, quiet, settings.framing)
        except TooManyCopies as error:
            log.warning("%s Training can go on, but no copy of a training image is ever scored.", error)
    return Data(prepared, settings.framing, carved, None if first == "train" else first)


def _separates(copies: Sequence[Sequence[Example]], prepared: Prepared, carved: Collection[str]) -> bool:
    """Whether a carved split holds some copies of an image, and not all."""
    splits = {id(example): split for split, examples in prepared.corpus.splits.items() for example in examples}
    places = [{splits[id(example)] for example in group} for group in copies]
    return any(len(found) > 1 and found.intersection(carved) for found in places)


def data_of(run: Run, given: Path | None) -> Path | None:
    """The data given, or else where the run last found its own."""
    if given is None and run.index.data.path is None and run.index.data.format != generate.FORMAT:
        raise InputError(f"{run.name} was imported or exported, and has no data of its own. Name the data's folder.")
    if given is not None or run.index.data.path is None:
        return given
    if not Path(run.index.data.path).exists():
        raise InputError(f"{run.name} was trained on {run.index.data.path}, which is not there. Name its new place.")
    return Path(run.index.data.path)


def load_with(path: Path | None, run: Run, options: ReadOptions | None, quiet: bool = False) -> Data:
    """Those of the `options` that were set take the place of the run's own."""
    changes = options.model_dump(exclude_unset=True) if options else {}
    if changes and path is None:
        log.warning("data.%s has no effect: the built-in scenes are not read from files.", ", data.".join(changes))
    changed = run.settings.model_copy(update={"data": run.settings.data.model_copy(update=changes)})
    return load_data(path, changed, quiet, run.index.data)
