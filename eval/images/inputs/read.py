"""Opening what is to be scored: the two sets, the captions, and the pairs that a judge is fitted on."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from mirrorlab.common.errors import InputError, log
from mirrorlab.corpus.examples import Corpus, Example
from mirrorlab.corpus.formats.detect import read_file
from mirrorlab.corpus.formats.entries import NotCaptions
from mirrorlab.corpus.loading.read import read_corpus
from mirrorlab.corpus.options import ReadOptions
from mirrorlab.eval.images.inputs.boxes import Layouts
from mirrorlab.eval.images.inputs.checks import check_against_real, check_generated
from mirrorlab.eval.images.inputs.overlap import separated, without_generated
from mirrorlab.eval.images.inputs.pairing import (
    CaptionFileOptions,
    Captions,
    MixedImages,
    NameIndex,
    Pair,
    Pairing,
    pair_captions,
    tidy,
)
from mirrorlab.eval.images.inputs.reference import HeldOut, held_out, without_protocol
from mirrorlab.eval.images.inputs.scoring_inputs import (
    Reference,
    ScoringInputs,
    TrainingPairs,
    held_out_protocol,
    source_rows,
)
from mirrorlab.eval.images.inputs.sets import Frame, ImageSet, folder_of, framed, gather, inspected, of_examples
from mirrorlab.eval.images.inputs.statistics import FidStatistics, holds_statistics
from mirrorlab.eval.images.protocols import Protocol

Side = ImageSet | FidStatistics
Read = TypeVar("Read")
_SHARED = "data.KEY applies to every input; captions.KEY, fit_on.KEY and real.KEY each apply to one."
FITTING_IMAGES = 10_000


@dataclass(frozen=True)
class LocatedInputs:
    """Listed, but not yet opened. `data_set` is REAL under a protocol, and `fit_on` holds the pairs of --fit-on."""

    generated: Side
    real: Side | None
    real_title: str
    captions: Captions | None
    data_set: HeldOut | None
    fit_on: Sequence[Example]
    protocol: Protocol | None
    reading: CaptionFileOptions

    @property
    def training(self) -> Sequence[Example]:
        """The pairs on which a judge can be fitted."""
        return self.fit_on or (self.data_set.training if self.data_set else ())


def locate(
    generated: Any,
    real: Any,
    captions: Captions | None,
    fit_on: Any,
    protocol: Protocol | None,
    reading: CaptionFileOptions,
    scratch: Path,
) -> LocatedInputs:
    """List the images without opening any."""
    ours = _side(generated, scratch / "generated")
    locate_real = partial(_locate_real, real, protocol, scratch / "real")
    theirs, data_set = _beside_captions(locate_real, "real", captions, reading)
    training: Sequence[Example] = ()
    if fit_on is not None:
        corpus = fit_on
        if not isinstance(corpus, Corpus):
            corpus = _beside_captions(partial(read_corpus, fit_on), "fit_on", captions, reading)
        training = corpus.splits.get("train", ())
        if not training:
            raise InputError(f"A judge is fitted on the training split, and {fit_on} has none.")
    if isinstance(ours, ImageSet):
        if isinstance(theirs, ImageSet):
            ours, theirs = separated(ours, theirs)
        training = without_generated(training, ours)
        if data_set:
            data_set = replace(data_set, training=without_generated(data_set.training, ours))
        if captions is None and _is_path(generated):
            captions = _captions_beside(folder_of(Path(generated).expanduser()), ours, reading)
    for prefix, given in (("captions", captions), ("fit_on", fit_on), ("real", real if protocol else None)):
        for key in sorted(reading.own.get(prefix, ReadOptions()).model_fields_set):
            if not _is_path(given):
                log.warning("%s.%s has no effect: no such data set is read.", prefix, key)
    if reading.pair_by and captions is None:
        log.warning("--pair-by has no effect: there are no captions.")
    for title, side in (("Generated", ours), ("Real", theirs)):
        if isinstance(side, ImageSet):
            log.info("%s: %s images from %s.", title, f"{len(side):,}", side.origin)
    title = Path(real).resolve().name if _is_path(real) else "in memory"
    return LocatedInputs(ours, theirs, title, captions, data_set, training, protocol, reading)


def _beside_captions(
    read: Callable[[ReadOptions], Read], prefix: str, captions: Captions | None, reading: CaptionFileOptions
) -> Read:
    """A data set, under `data.KEY` and its own options. Columns that only the file of captions has are that file's."""
    try:
        return read(reading.of(prefix))
    except InputError as error:
        if not reading.options.model_fields_set:
            raise
        if isinstance(captions, str | os.PathLike):
            others = {
                key: value
                for key, value in reading.options.model_dump(exclude_unset=True).items()
                if "column" not in key
            }
            with suppress(InputError):
                read_file(Path(captions).expanduser(), reading.options)
                return read(replace(reading, options=ReadOptions(**others)).of(prefix))
        raise InputError(f"{error}\n{_SHARED}") from error


def _locate_real(
    real: Any, protocol: Protocol | None, scratch: Path, options: ReadOptions
) -> tuple[Side | None, HeldOut | None]:
    if real is None:
        return None, None
    if not _is_path(real) or _is_statistics(real):
        return _side(real, scratch), None
    path = Path(real).expanduser()
    if protocol is None:
        return without_protocol(path), None
    found = held_out(path, protocol, options)
    return found.images, found if found.examples else None


def _captions_beside(folder: Path, images: ImageSet, reading: CaptionFileOptions) -> Path | None:
    """Nobody asked for this file, so one that does not fit stops no other score, unless it shows a mixture."""
    path = folder / "captions.txt"
    try:
        return path if path.is_file() and pair_captions(images.names, path, reading) else None
    except MixedImages:
        raise
    except InputError as error:
        log.warning("%s is not used. %s", path, error)
        return None


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_statistics(source: Any) -> bool:
    return _is_path(source) and holds_statistics(Path(source).expanduser())


def _side(source: Any, scratch: Path) -> Side:
    if isinstance(source, FidStatistics):
        return source
    return FidStatistics.load(Path(source).expanduser()) if _is_statistics(source) else gather(source, scratch)


def open_inputs(inputs: LocatedInputs, layouts: Layouts, with_captions: bool) -> ScoringInputs:
    """Open every image, pair the captions, and warn of all that could mislead."""
    ours = inputs.generated
    theirs = inputs.real
    pairing = None
    frame = None
    messages = list[str]()
    if isinstance(ours, ImageSet):
        count = len(ours)
        ours = inspected(ours)
        messages += check_generated(ours)
        if inputs.protocol is not None:
            frame = partial(inputs.protocol.frame, generated_size=min(ours.usual_size()))
        if with_captions and inputs.captions is not None:
            pairing, notes = _pair(ours, inputs.captions, inputs.reading, complete=len(ours) == count)
            origin = inputs.captions if _is_path(inputs.captions) else "memory"
            log.info("Captions: %s from %s, paired by %s.", f"{len(pairing.pairs):,}", origin, pairing.by)
            messages += notes
    if isinstance(theirs, ImageSet):
        files = inspected(replace(theirs, cached=True))
        theirs = files
        if frame is not None:
            theirs = inspected(framed(files, frame))
            theirs.looks["jpeg"] = files.looks["jpeg"]
        if isinstance(ours, ImageSet):
            messages += check_against_real(ours, theirs, framed=inputs.protocol is not None)
    for message in messages:
        log.warning("%s", message)
    if pairing and inputs.protocol and inputs.data_set:
        pairing = _with_sources(pairing, inputs.protocol.prompts(inputs.data_set.examples))
    if pairing and not inputs.data_set:  # the real images go by their files' names, and not by ids
        sources = (replace(pair, source=pairing.files.get(pair.source or "", pair.source)) for pair in pairing.pairs)
        pairing = replace(pairing, pairs=list(sources))
    return ScoringInputs(ours, _reference(inputs, theirs, pairing, frame), pairing, inputs.protocol, layouts)


def _with_sources(pairing: Pairing, prompts: Sequence[tuple[Example, str]]) -> Pairing:
    """Captions that are just the protocol's prompts, in order, belong to the examples that those are taken from."""
    if any(pair.source for pair in pairing.pairs):
        return pairing
    if [tidy(pair.caption) for pair in pairing.pairs] != [tidy(caption) for _, caption in prompts]:
        return pairing
    pairs = [replace(pair, source=example.id) for pair, (example, _) in zip(pairing.pairs, prompts, strict=True)]
    return replace(pairing, pairs=pairs)


def _reference(inputs: LocatedInputs, real: Side | None, pairing: Pairing | None, frame: Frame | None) -> Reference:
    def open_training(examples: Sequence[Example]) -> ImageSet:
        found = of_examples("the training pairs", examples)
        return inspected(framed(found, frame) if frame else found)

    images = real if isinstance(real, ImageSet) else None
    data_set = inputs.data_set
    reference = Reference(
        images=images,
        statistics=real if isinstance(real, FidStatistics) else None,
        title=inputs.real_title,
        official=inputs.protocol is not None and inputs.real_title == inputs.protocol.statistics,
    )
    if data_set and images:
        readable = set(images.names)
        examples = [example for example in data_set.examples if example.id in readable]
        training = TrainingPairs(data_set.training, open_training) if data_set.training else None
        reference = replace(reference, held_out=held_out_protocol(data_set.split, examples), training=training)
    if pairing and inputs.training and (inputs.fit_on or not source_rows(pairing, images)):
        # The captions may be those of training images, on which no judge of them is fitted.
        ids = {file: key for key, file in pairing.files.items()}
        scored = NameIndex(ids.get(pair.source, pair.source) for pair in pairing.pairs if pair.source)
        examples = [example for example in inputs.training if scored.find(example.id) is None]
        step = math.ceil(len(examples) / FITTING_IMAGES) or 1
        reference = replace(reference, fit_on=TrainingPairs(examples[::step], open_training))
    return reference


def _pair(
    images: ImageSet, captions: Captions, reading: CaptionFileOptions, complete: bool
) -> tuple[Pairing, list[str]]:
    if isinstance(captions, str | os.PathLike | Mapping) or not images.in_order:
        try:
            return pair_captions(images.names, captions, reading)
        except NotCaptions as error:
            raise InputError(f"{error}\n{_SHARED}" if reading.options.model_fields_set else str(error)) from error
    if len(captions) != len(images) or not complete or not all(isinstance(text, str) for text in captions):
        raise InputError(
            f"A list of captions needs one text for each readable image: {len(captions)} for {len(images)}."
        )
    return Pairing("position", [Pair(index, text, text) for index, text in enumerate(captions)], captions), []
