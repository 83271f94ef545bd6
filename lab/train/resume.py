"""Opening a run for training: continued, or new."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import cast

from mirrorlab.common.errors import InputError, log
from mirrorlab.corpus.examples import Corpus
from mirrorlab.corpus.vocabulary import tokenize
from mirrorlab.runs.caption_length import say_what_is_cut, with_caption_length
from mirrorlab.runs.components import BUILDERS, INITIAL
from mirrorlab.runs.data import Data, data_of, load_data
from mirrorlab.runs.folder import INDEX, Index, Run
from mirrorlab.runs.recipes import merged
from mirrorlab.runs.settings import RunSettings, flattened
from mirrorlab.train.conflicts import accept_changes, refuse_conflicts
from mirrorlab.train.create import NewRun, data_record, vectors_for
from mirrorlab.train.notices import warn_of_no_effect
from mirrorlab.train.request import Request
from mirrorlab.training import distributed


def open_run(path: Path, request: Request, quiet: bool) -> tuple[Run, Data]:
    """The leading process opens the run, and the others take its word for what it holds."""
    if distributed.is_main_process():
        run, data = open_or_create(path, request, quiet)
        run.overwrite = request.overwrite
        say_what_is_cut(data.corpus, run.settings)
        distributed.broadcast(run.index)
        return run, data
    run = Run(path, cast(Index, distributed.broadcast(None)))
    run.overwrite = request.overwrite
    data = load_data(data_of(run, request.data), run.settings, quiet, run.index.data)
    if data.prepared.fingerprint != run.index.data.fingerprint:
        raise InputError("The data here differs from what the first process read. Give every machine the same copy.")
    return run, data


def open_or_create(path: Path, request: Request, quiet: bool) -> tuple[Run, Data]:
    """A run in which no stage has begun holds nothing of worth, unless it was imported, and is made anew."""
    if (path / INDEX).is_file():
        run = Run.open(path)
        if run.index.stages or run.index.imported:
            return run, _continue(run, request, quiet)
        for name in BUILDERS:
            run.weights_path(name, INITIAL).unlink(missing_ok=True)
    new = NewRun(*request.resolve(None), request.origin(None), request.start_from, request.encoders)
    new.check()
    request.say_size(new.settings)
    data = load_data(request.data, new.settings, quiet)
    new = replace(new, settings=fitted_to_data(request, new.preset, new.settings, data.corpus))
    warn_of_no_effect(request, new.settings, None)
    return new.create(path, request.data, data), data


def _protect_imported(run: Run, settings: RunSettings) -> None:
    """An imported generator reads its own text encoder's features and no others, and has the shape that it has."""
    if run.stage("encoders") is None and settings.text.vectors is None:
        raise InputError(
            f"{run.path} was imported without DAMSM's image encoder, which training needs. Import it again with that "
            f"file; or train new encoders and fine-tune on them, with another --out and --start-from {run.path}."
        )
    free = {"losses", "optimiser", "every", "tiled_mask"}
    old, new = ((one.size, one.text, one.t2i.generator.model_dump(exclude=free)) for one in (run.settings, settings))
    if run.holds("generator") and old != new:
        raise InputError(
            f"The size, the text settings and the generator's parts came with the weights of {run.path}. To change "
            f"them, name a new folder with --out and add --start-from {run.path}."
        )


def _adopt(run: Run, data: Data) -> None:
    """An imported run takes the first data that it is trained on, and starts from the weights that it came with."""
    vectors_for(data, run.settings, run)
    run.index.data.fingerprint = data.prepared.fingerprint
    for name in filter(run.holds, ("generator", "discriminator")):
        if not run.weights_path(name, INITIAL).is_file():
            run.save_weights(name, run.load_weights(name), INITIAL)
    if not run.holds("discriminator"):
        log.info("No discriminator was imported, so a fresh one is trained.")


def _as_scored(settings: RunSettings) -> tuple[object, ...]:
    """The settings that change a report, though they change no weights."""
    return settings.report, settings.sampling, settings.discriminative.guidance


def _continue(run: Run, request: Request, quiet: bool) -> Data:
    recipe, preset, settings = request.resolve(run)
    refuse_conflicts(run, settings)
    if run.only_imported:
        _protect_imported(run, settings)
    source = data_of(run, request.data)
    data = load_data(source, settings, quiet, run.index.data)
    if run.only_imported:
        _adopt(run, data)
    if data.prepared.fingerprint != run.index.data.fingerprint:
        raise InputError(
            f"{run.path} was trained on other data: an image, a caption or the split differs from what "
            f"{run.index.data.path or 'the built-in scenes'} held then. To fine-tune it on this data, name a new "
            f"folder with --out and add --start-from {run.path}."
        )
    warn_of_no_effect(request, settings, run)
    accept_changes(run, settings)
    index = run.index
    index.origin = request.origin(run)
    index.reported = index.reported and _as_scored(settings) == _as_scored(index.settings)
    index.recipe = recipe
    index.preset = preset
    index.settings = settings
    index.data = data_record(source, data, index.data)
    return data


def fitted_to_data(request: Request, preset: str, settings: RunSettings, corpus: Corpus) -> RunSettings:
    """Of a new run. Encoders that are borrowed, frozen or imported keep their caption length."""
    named = flattened(merged(request.own_values(None), request.options))
    settings = _for_single_captions(settings, corpus, named)
    if not (request.encoders or request.start_from):
        settings = _for_other_scripts(settings, corpus, named)
    if (
        request.encoders
        or settings.encoders.frozen
        or (request.start_from and Run.open(request.start_from).index.imported)
    ):
        return settings
    return with_caption_length(settings, preset, corpus, named)


def _for_single_captions(settings: RunSettings, corpus: Corpus, named: Collection[str]) -> RunSettings:
    """Without the discriminative stage, whose `weighted` loss needs several captions, unless the user asks for it."""
    own = settings.discriminative
    if not settings.discriminates or own.frozen or settings.caption.frozen:
        return settings
    if any(name.startswith("discriminative.") for name in named):
        return settings
    if any(len({*example.captions}) > 1 for example in corpus.splits["train"]):
        return settings
    log.info("Each image has one caption, so the discriminative stage, which chooses among several, is left out.")
    return settings.model_copy(update={"discriminative": own.model_copy(update={"enabled": False})})


def _for_other_scripts(settings: RunSettings, corpus: Corpus, named: Collection[str]) -> RunSettings:
    """A recipe's own pretrained model knows English. It lacks the letters of most other scripts, or their marks."""
    if not settings.text.pretrained or "text.encoder" in named or "text.model" in named:
        return settings
    words = [word for example in corpus.splits["train"] for word in tokenize(example.captions[0])]
    if 2 * sum(map(str.isascii, words)) >= len(words):
        return settings
    log.info(
        "Most of the captions' words have letters that %s cannot read, so this run learns its words from the data. "
        "--set text.model=NAME takes a multilingual model instead.",
        settings.text.model,
    )
    return settings.model_copy(update={"text": settings.text.model_copy(update={"encoder": "bilstm"})})
