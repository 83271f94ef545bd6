"""Images without captions and captions without images: the pairs that a run hides, and users' own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mirrorlab.common.errors import InputError, log
from mirrorlab.common.files import key_of
from mirrorlab.corpus.examples import Corpus, Example
from mirrorlab.corpus.io.images import find_images
from mirrorlab.corpus.io.sources import ImageFile
from mirrorlab.corpus.loading.cache import Prepared, stamps_of
from mirrorlab.corpus.loading.copies import FINE, copies_in
from mirrorlab.corpus.vocabulary import has_words
from mirrorlab.runs import trained_on
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.data import Data, decode, decode_again, warn_of, worded_lines
from mirrorlab.runs.settings import ADVERSARIAL_STAGES, learns_from_uncaptioned, learns_from_unpaired_captions
from mirrorlab.training import distributed


@dataclass(frozen=True)
class Unpaired:
    """Nothing here tells which caption went with which image: images have no label, and captions are sorted."""

    images: Sequence[Example]
    captions: Sequence[str]
    fingerprint: str  # of the user's own


def own_images(
    context: StageContext, folder: Path, setting: str = "unpaired.pictures"
) -> tuple[Sequence[Example], str]:
    """The readable ones that are not in the data, and their fingerprint."""
    if not folder.is_dir():
        raise InputError(f"{setting} must name a folder, and {folder} is none.")
    files = [ImageFile(path) for path in find_images(folder)]
    known = {stamp for split in context.data.corpus.splits.values() for stamp in stamps_of([e.image for e in split])}
    new = [file for file, stamp in zip(files, stamps_of(files), strict=True) if stamp not in known]
    if not new:
        raise InputError(f"{folder} holds no image{' that the data lacks' if files else ''}.")
    if len(new) < len(files):
        log.warning("%d images in %s are also in the data, and are left out.", len(files) - len(new), folder)
    examples = [Example(file.path.relative_to(folder).as_posix(), file, ()) for file in new]
    prepared = decode(Corpus("unpaired", {"train": examples}), context.settings.size, context.quiet)
    warn_of(prepared.corpus.problems)
    readable = prepared.corpus.splits["train"]
    copies = _copies_of_held_out(context, prepared) if context.settings.unpaired.drop_copies else set()
    kept = [example for example in readable if example.id not in copies]
    if not kept:
        raise InputError(f"{folder} holds no image but copies of validation and test images.")
    if len(kept) < len(readable):
        log.warning("%d images in %s are copies of held-out ones, and are left out.", len(readable) - len(kept), folder)
    return kept, prepared.fingerprint


def _copies_of_held_out(context: StageContext, further: Prepared) -> set[str]:
    """Their ids. Of the images that are compared, only the held-out ones have captions."""
    corpus = context.data.corpus
    held_out = replace(corpus, splits={split: corpus.splits[split] for split in ("val", "test")})
    groups = copies_in(decode_again(held_out, FINE, context.quiet), further)
    return {one.id for group in groups if any(other.captions for other in group) for one in group if not one.captions}


def _own_captions(context: StageContext, file: Path) -> list[str]:
    vocabulary = context.components.run.vocabulary
    limit = context.settings.text.max_words
    lines = worded_lines(file)
    encoded = [vocabulary.encode(line, limit) for line in lines]
    usable = [line for line, one in zip(lines, encoded, strict=True) if set(one.words) - set(one.unknown)]
    if not usable:
        raise InputError(f"{file} holds no caption{' with a word that the training captions have' if lines else ''}.")
    if len(usable) < len(lines):
        log.warning("%d captions in %s have no known word, and are left out.", len(lines) - len(usable), file)
    return usable


def gather(context: StageContext) -> Unpaired:
    settings = context.settings.unpaired
    train = context.data.corpus.splits["train"]
    hidden = [train[row] for row in np.setdiff1d(np.arange(len(train)), context.paired_rows)]
    images, stamp = ((), "") if settings.pictures is None else own_images(context, Path(settings.pictures))
    captions = [] if settings.captions is None else _own_captions(context, Path(settings.captions))
    return Unpaired(
        [*(replace(example, captions=(), label=None) for example in hidden), *images],
        sorted([*(caption for example in hidden for caption in example.captions if has_words(caption)), *captions]),
        key_of(stamp, sorted(captions)),
    )


def with_uncaptioned(context: StageContext) -> StageContext:
    """For the features of both kinds of training image."""
    examples = [*context.pairs("train").examples, *gather(context).images]
    prepared = decode_again(
        replace(context.data.corpus, splits={"train": examples}), context.settings.size, context.quiet
    )
    return StageContext(context.components, Data(prepared), context.quiet, pooled=True)


def check_unpaired(context: StageContext) -> None:
    """There is something to learn from, and it is what the run began with."""
    mutual = context.settings.mutual
    run = context.components.run
    if not (learns_from_unpaired_captions(context.settings) or learns_from_uncaptioned(context.settings)):
        return
    found = gather(context)
    if ((mutual.pictures or context.settings.labels_for_prior) and not found.images) or (
        mutual.captions and not found.captions
    ):
        raise InputError("unpaired.kept hides none of so few pairs. Lower it.")
    readers = ["prior", *ADVERSARIAL_STAGES]
    if context.settings.discriminative.unpaired:
        readers.append("discriminative")
    if context.settings.has_pseudo_pairs:
        readers += ["encoders", "caption"]
    if run.index.unpaired and any(map(run.stage, readers)) and run.index.unpaired != found.fingerprint:
        raise InputError(
            f"The unpaired images or captions have changed since {run.path} began to learn from them. Put them "
            f"back, or name a new folder with --out and add --start-from {run.path}."
        )
    if run.index.unpaired != found.fingerprint and context.settings.unpaired.pictures and distributed.is_main_process():
        further = decode(Corpus("unpaired", {"train": found.images}), context.settings.size, context.quiet)
        trained_on.record_further(run, further.images["train"])
    run.index.unpaired = found.fingerprint
