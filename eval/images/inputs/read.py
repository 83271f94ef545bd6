"""Opening what is to be scored: the two sets, the captions, and the pairs that a judge is fitted on."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from mirrorlab.corpus.errors import InputError, log
from mirrorlab.corpus.examples import Corpus, Example
from mirrorlab.corpus.io.folders import split_named
from mirrorlab.corpus.loading.read import read_corpus
from mirrorlab.corpus.options import ReadOptions
from mirrorlab.eval.images.inputs.checks import check_against_real, check_generated
from mirrorlab.eval.images.inputs.overlap import separated, without_generated
from mirrorlab.eval.images.inputs.pairing import CaptionFileOptions, Captions, NameIndex, Pair, Pairing, pair_captions
from mirrorlab.eval.images.inputs.reference import held_out, whole_folder
from mirrorlab.eval.images.inputs.sets import ImageSet, framed, gather, inspected
from mirrorlab.eval.images.inputs.statistics import FidStatistics
from mirrorlab.eval.images.protocols import Protocol

Side = ImageSet | FidStatistics


@dataclass(frozen=True)
class Inputs:
    """`training` holds real pairs to fit a judge on. `real_title` names the reference."""

    generated: Side
    real: Side | None
    real_title: str
    captions: Captions | None
    training: Sequence[Example]
    protocol: Protocol | None
    reading: CaptionFileOptions
    pairing: Pairing | None = None

    def twins(self) -> list[int] | None:
        """For each pair, the real image that its caption describes; None unless every pair has one."""
        if self.pairing is None or not isinstance(self.real, ImageSet):
            return None
        index = NameIndex(self.real.names)
        places = {name: place for place, name in enumerate(self.real.names)}
        found = [index.find(pair.source) if pair.source else None for pair in self.pairing.pairs]
        return None if None in found else [places[name] for name in found if name is not None]

    def negative_labels(self) -> tuple[list[str] | None, str]:
        """What a caption's negatives must differ in, for each pair, and what to call that."""
        sources = [pair.source for pair in self.pairing.pairs if pair.source] if self.pairing else []
        if not sources:
            return None, "other captions"
        if self.protocol is None or self.protocol.negatives_from != "other pictures":
            classes: Sequence[str | None] = [PurePosixPath(source).parent.name for source in sources]
            if isinstance(self.real, ImageSet) and (twins := self.twins()):
                classes = [self.real.labels[twin] or own for twin, own in zip(twins, classes, strict=True)]
            if len(set(classes)) > 1 and all(name and not split_named(name) for name in classes):
                return [str(name) for name in classes], "other classes"
        return sources, "other pictures"


def locate(
    generated: Any,
    real: Any,
    captions: Captions | None,
    fit_on: Any,
    protocol: Protocol | None,
    reading: CaptionFileOptions,
    scratch: Path,
) -> Inputs:
    """List the images without opening any."""
    ours = _side(generated, scratch / "generated")
    theirs, training = _reference(real, protocol, reading.options, scratch / "real")
    if fit_on is not None:
        corpus = fit_on if isinstance(fit_on, Corpus) else read_corpus(fit_on, reading.options)
        training = corpus.splits.get("train", ())
        if not training:
            raise InputError(f"A judge is fitted on the training split, and {fit_on} has none.")
    if isinstance(ours, ImageSet):
        if isinstance(theirs, ImageSet):
            ours, theirs = separated(ours, theirs)
        training = without_generated(training, ours)
        if captions is None and _is_path(generated):
            captions = _captions_beside(Path(generated).expanduser(), ours, reading)
    for title, side in (("Generated", ours), ("Real", theirs)):
        if isinstance(side, ImageSet):
            log.info("%s: %s images from %s.", title, f"{len(side):,}", side.origin)
    title = Path(real).resolve().name if _is_path(real) else "in memory"
    return Inputs(ours, theirs, title, captions, training, protocol, reading)


def _reference(
    real: Any, protocol: Protocol | None, options: ReadOptions, scratch: Path
) -> tuple[Side | None, Sequence[Example]]:
    """And the training pairs that come with it."""
    if real is None:
        return None, ()
    if not _is_path(real) or _is_statistics(real):
        return _side(real, scratch), ()
    path = Path(real).expanduser()
    return held_out(path, protocol, options) if protocol else (whole_folder(path), ())


def _captions_beside(folder: Path, images: ImageSet, reading: CaptionFileOptions) -> Path | None:
    """Nobody asked for this file, so one that does not fit stops no other score."""
    path = folder / "captions.txt"
    try:
        return path if path.is_file() and pair_captions(images.names, path, reading) else None
    except InputError as error:
        log.warning("%s is not used. %s", path, error)
        return None


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_statistics(source: Any) -> bool:
    return _is_path(source) and Path(source).suffix.lower() == ".npz" and not Path(source).expanduser().is_dir()


def _side(source: Any, scratch: Path) -> Side:
    if isinstance(source, FidStatistics):
        return source
    return FidStatistics.load(Path(source).expanduser()) if _is_statistics(source) else gather(source, scratch)


def checked(inputs: Inputs, with_captions: bool) -> Inputs:
    """Open every image, pair the captions, and warn of all that could mislead."""
    ours = inputs.generated
    theirs = inputs.real
    pairing = None
    messages = list[str]()
    if isinstance(ours, ImageSet):
        count = len(ours)
        ours = inspected(ours)
        messages += check_generated(ours)
        if with_captions and inputs.captions is not None:
            pairing, notes = _pair(ours, inputs.captions, inputs.reading, complete=len(ours) == count)
            origin = inputs.captions if _is_path(inputs.captions) else "memory"
            log.info("Captions: %s from %s, paired by %s.", f"{len(pairing.pairs):,}", origin, pairing.by)
            messages += notes
    if isinstance(theirs, ImageSet):
        files = theirs = inspected(theirs)
        if inputs.protocol is not None and isinstance(ours, ImageSet):
            theirs = inspected(framed(files, partial(inputs.protocol.frame, generated_size=min(ours.usual_size()))))
            theirs.looks["jpeg"] = files.looks["jpeg"]
        if isinstance(ours, ImageSet):
            messages += check_against_real(ours, theirs, framed=inputs.protocol is not None)
    for message in messages:
        log.warning("%s", message)
    return replace(inputs, generated=ours, real=theirs, pairing=pairing)


def _pair(
    images: ImageSet, captions: Captions, reading: CaptionFileOptions, complete: bool
) -> tuple[Pairing, list[str]]:
    if isinstance(captions, str | os.PathLike | Mapping) or not images.in_order:
        return pair_captions(images.names, captions, reading)
    if len(captions) != len(images) or not complete or not all(isinstance(text, str) for text in captions):
        raise InputError(
            f"A list of captions needs one text for each readable image: {len(captions)} for {len(images)}."
        )
    return Pairing("position", [Pair(index, text, text) for index, text in enumerate(captions)], captions), []
