"""Opening what is to be scored: the two sets, the captions, and the pairs that a judge is fitted on."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from mirrorlab.corpus.errors import InputError, log
from mirrorlab.corpus.examples import Corpus, Example
from mirrorlab.corpus.folders import split_named
from mirrorlab.corpus.reading import read_corpus
from mirrorlab.eval.pictures.checks import check_against_real, check_generated
from mirrorlab.eval.pictures.frechet import Statistics
from mirrorlab.eval.pictures.pairing import Captions, NameIndex, Pair, Pairing, pair_captions
from mirrorlab.eval.pictures.protocols import Protocol
from mirrorlab.eval.pictures.sets import PictureSet, framed, gather, inspected, of_examples

Side = PictureSet | Statistics


@dataclass(frozen=True)
class Inputs:
    """`training` holds real pairs to fit a judge on. `real_title` names the reference."""

    generated: Side
    real: Side | None
    real_title: str
    captions: Captions | None
    training: Sequence[Example]
    protocol: Protocol | None
    pairing: Pairing | None = None

    def twins(self) -> list[int] | None:
        """For each pair, the real picture that its caption describes; None unless every pair has one."""
        if self.pairing is None or not isinstance(self.real, PictureSet):
            return None
        index, places = NameIndex(self.real.names), {name: place for place, name in enumerate(self.real.names)}
        found = [index.find(pair.source) if pair.source else None for pair in self.pairing.pairs]
        return None if None in found else [places[name] for name in found if name is not None]

    def negative_labels(self) -> tuple[list[str] | None, str]:
        """What a caption's negatives must differ in, for each pair, and what to call that."""
        sources = [pair.source for pair in self.pairing.pairs if pair.source] if self.pairing else []
        if not sources:
            return None, "other captions"
        if self.protocol is None or self.protocol.negatives_from != "other pictures":
            classes: Sequence[str | None] = [PurePosixPath(source).parent.name for source in sources]
            if isinstance(self.real, PictureSet) and (twins := self.twins()):
                classes = [self.real.labels[twin] or own for twin, own in zip(twins, classes, strict=True)]
            if len(set(classes)) > 1 and all(name and not split_named(name) for name in classes):
                return [str(name) for name in classes], "other classes"
        return sources, "other pictures"


def locate(
    generated: Any, real: Any, captions: Captions | None, fit_on: Any, protocol: Protocol | None, scratch: Path
) -> Inputs:
    """List the pictures without opening any."""
    ours = _side(generated, scratch / "generated")
    if captions is None and _is_path(generated) and isinstance(ours, PictureSet):
        captions = _captions_beside(Path(generated).expanduser(), ours)
    corpus, held_out = _data_set(real, protocol) if protocol is not None else (None, ())
    theirs: Side | None = None
    if held_out:
        theirs = of_examples(Path(real).resolve().name, held_out)
    elif real is not None:
        theirs = _side(real, scratch / "real")
    if fit_on is not None:
        corpus = fit_on if isinstance(fit_on, Corpus) else read_corpus(fit_on)
        if not corpus.splits.get("train"):
            raise InputError(f"A judge is fitted on the training split, and {fit_on} has none.")
    title = Path(real).resolve().name if _is_path(real) else "in memory"
    return Inputs(ours, theirs, title, captions, corpus.splits.get("train", ()) if corpus else (), protocol)


def _captions_beside(folder: Path, pictures: PictureSet) -> Path | None:
    """Nobody asked for this file, so one that does not fit stops no other score."""
    path = folder / "captions.txt"
    try:
        return path if path.is_file() and pair_captions(pictures.names, path) else None
    except InputError as error:
        log.warning("%s is not used. %s", path, error)
        return None


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _side(source: Any, scratch: Path) -> Side:
    if isinstance(source, Statistics):
        return source
    if _is_path(source) and (path := Path(source).expanduser()).suffix.lower() == ".npz" and not path.is_dir():
        return Statistics.load(path)
    return gather(source, scratch)


def _data_set(real: Any, protocol: Protocol) -> tuple[Corpus | None, Sequence[Example]]:
    """Under a protocol the reference is the held-out split, where REAL is a data set that has one."""
    if not _is_path(real) or Path(real).suffix.lower() == ".npz":
        return None, ()
    try:
        corpus = read_corpus(real)
        return corpus, protocol.examples(corpus)
    except InputError:
        if not Path(real).is_dir():
            raise
    log.info("%s is not a data set with a %s split, so all its pictures are the reference.", real, protocol.split)
    return None, ()


def checked(inputs: Inputs, with_captions: bool) -> Inputs:
    """Open every picture, pair the captions, and warn of all that could mislead."""
    ours, theirs, pairing, messages = inputs.generated, inputs.real, None, list[str]()
    if isinstance(ours, PictureSet):
        count, ours = len(ours), inspected(ours)
        messages += check_generated(ours)
        if with_captions and inputs.captions is not None:
            pairing, notes = _pair(ours, inputs.captions, complete=len(ours) == count)
            messages += notes
    if isinstance(theirs, PictureSet):
        files = theirs = inspected(theirs)
        if inputs.protocol is not None and isinstance(ours, PictureSet):
            theirs = inspected(framed(files, partial(inputs.protocol.frame, generated_size=min(ours.usual_size()))))
            theirs.looks["jpeg"] = files.looks["jpeg"]
        if isinstance(ours, PictureSet):
            messages += check_against_real(ours, theirs)
    for message in messages:
        log.warning("%s", message)
    return replace(inputs, generated=ours, real=theirs, pairing=pairing)


def _pair(pictures: PictureSet, captions: Captions, complete: bool) -> tuple[Pairing, list[str]]:
    if isinstance(captions, str | os.PathLike | Mapping) or not pictures.in_order:
        return pair_captions(pictures.names, captions)
    if len(captions) != len(pictures) or not complete or not all(isinstance(text, str) for text in captions):
        raise InputError(
            f"A list of captions needs one text for each readable picture: {len(captions)} for {len(pictures)}."
        )
    return Pairing("position", [Pair(index, text, text) for index, text in enumerate(captions)], captions), []
