"""Opening a run for training: continued, new, or new from another run's weights."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import cast

from mirrorlab.common.errors import InputError, log, some_quoted
from mirrorlab.corpus.examples import Corpus
from mirrorlab.corpus.io.sources import refuse_almost_black
from mirrorlab.corpus.vocabulary import SPECIALS, Vocabulary, tokenize
from mirrorlab.runs import trained_on
from mirrorlab.runs.caption_length import say_what_is_cut, with_caption_length, words_past_the_cut
from mirrorlab.runs.components import BUILDERS, INITIAL
from mirrorlab.runs.data import Data, data_of, example_captions, labels_in, load_data, training_texts
from mirrorlab.runs.folder import INDEX, VECTORS, DataRecord, Index, Origin, Run
from mirrorlab.runs.locate import name_of
from mirrorlab.runs.recipes import merged
from mirrorlab.runs.redescriber import keep_copy, source_run_of
from mirrorlab.runs.settings import RunSettings, flattened
from mirrorlab.shared_encoders.image import IMPORTED
from mirrorlab.shared_encoders.text import TextSettings
from mirrorlab.shared_encoders.text.vectors import SentenceVectors, read_vectors
from mirrorlab.train.conflicts import accept_changes, refuse_conflicts
from mirrorlab.train.notices import warn_of_no_effect
from mirrorlab.train.request import LENT, Request
from mirrorlab.train.stages.graph import stage_graph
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
    return _create(path, request, quiet)


def learn_words(known: Vocabulary, captions: Sequence[str], text: TextSettings) -> Vocabulary:
    vocabulary = known.extended(captions, text.min_count)
    if len(vocabulary) < text.min_vocabulary:
        vocabulary = known.extended(captions)
    if len(vocabulary) == len(SPECIALS):
        raise InputError(f"No word occurs {text.min_count} times in the training captions; lower text.min_count.")
    return vocabulary


def data_record(path: Path | None, data: Data, stored: DataRecord | None = None) -> DataRecord:
    images = {split: len(examples) for split, examples in data.corpus.splits.items()}
    log.info("Data: %s; %s.", data.corpus.format, ", ".join(f"{count:,} {split}" for split, count in images.items()))
    place = None if path is None else str(path.resolve())
    record = DataRecord(path=place, format=data.corpus.format, fingerprint=data.prepared.fingerprint, pictures=images)
    record.other_readings = stored.other_readings if stored else []
    return record


def _vectors_for(data: Data, settings: RunSettings, earlier: Run | None) -> SentenceVectors | None:
    """The sentence vectors that the settings name, if any; an `earlier` run's copy serves for the same file."""
    if settings.text.vectors is None:
        return None
    kept = earlier.located_settings if earlier and earlier.settings.text.vectors == settings.text.vectors else settings
    vectors = read_vectors(Path(str(kept.text.vectors)))
    captions = {caption for split in data.corpus.splits.values() for example in split for caption in example.captions}
    if lacking := [caption for caption in captions if (words := tokenize(caption)) and vectors.find(words) is None]:
        raise InputError(
            f"{settings.text.vectors} has no vector for {len(lacking):,} of the data's {len(captions):,} captions, "
            f"such as {min(lacking)!r}."
        )
    return vectors


def _keep(run: Run, vectors: SentenceVectors | None) -> None:
    if vectors:
        run.save()
        vectors.save(run.path / VECTORS)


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
    _vectors_for(data, run.settings, run)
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


def _borrow_encoders(path: Path, request: Request, source_run: Run, quiet: bool) -> tuple[Run, Data]:
    recipe, preset, settings = request.resolve(None)
    _check_lender(settings, source_run)
    data = load_data(request.data, settings, quiet)
    settings = fitted_to_data(request, preset, settings, data.corpus)
    warn_of_no_effect(request, settings, None)
    return run_on_encoders(path, recipe, preset, settings, request.data, data, source_run, request.origin(None)), data


def _check_lender(settings: RunSettings, source_run: Run) -> None:
    record = source_run.stage("encoders")
    if record is None or not record.done:
        raise InputError(f"{source_run.name} has not finished training its encoders.")
    if settings.model_dump(include=LENT) != source_run.settings.model_dump(include=LENT):
        raise InputError(
            f"The settings {', '.join(sorted(LENT))} come with the encoders of {source_run.name}; leave them."
        )


def _refuse_learned_pairs(settings: RunSettings, data: Data, parent: Run) -> None:
    """Pairs that `unpaired.kept` hides are not hidden from a parent that learned from them.

    With one seed, a smaller share keeps some of the pairs that a larger one keeps.
    """
    own, theirs = settings.unpaired.kept, parent.settings.unpaired.kept
    same_data = parent.index.data.fingerprint == data.prepared.fingerprint
    if same_data and own < 1 and (theirs > own or parent.settings.seed != settings.seed):
        raise InputError(
            f"{parent.name} has learned from pairs that unpaired.kept hides. Start from a run with the same "
            "unpaired.kept and seed, or from one that was trained on other data."
        )


def run_on_encoders(
    path: Path,
    recipe: str,
    preset: str,
    settings: RunSettings,
    place: Path | None,
    data: Data,
    source_run: Run,
    origin: Origin | None = None,
) -> Run:
    """As `new_run`, with the finished encoders stage of `source_run`."""
    _check_lender(settings, source_run)
    _refuse_learned_pairs(settings, data, source_run)
    refuse_almost_black([example.image for example in data.corpus.splits["train"]])
    index = Index(
        recipe=recipe,
        preset=preset,
        settings=settings,
        origin=origin,
        data=data_record(place, data),
        examples=example_captions(data.corpus),
        vocabulary=source_run.index.vocabulary,
        tokenizer=source_run.index.tokenizer,
        pretrained=source_run.index.pretrained,
        encoders_from=name_of(source_run),
    )
    run = Run(path, index)
    _keep(run, _vectors_for(data, settings, source_run))
    run.save()  # first without the stage, so that a folder with half the weights is still known as a run
    for name in stage_graph(settings)["encoders"].makes:
        run.save_weights(name, source_run.load_weights(name))
    trained_on.record(run, data, source_run)
    index.stages += [record for record in source_run.index.stages if record.name == "encoders"]
    return run


def _create(path: Path, request: Request, quiet: bool) -> tuple[Run, Data]:
    if request.encoders:
        return _borrow_encoders(path, request, Run.open(request.encoders), quiet)
    source = None if request.start_from is None else Run.open(request.start_from)
    recipe, preset, settings = request.resolve(None)
    _check_imported_backbone(settings, source)
    data = load_data(request.data, settings, quiet)
    settings = fitted_to_data(request, preset, settings, data.corpus)
    warn_of_no_effect(request, settings, None)
    origin = request.origin(None)
    return new_run(path, recipe, preset, settings, request.data, data, source, origin), data


def fitted_to_data(request: Request, preset: str, settings: RunSettings, corpus: Corpus) -> RunSettings:
    """Of a new run. Encoders that are borrowed, frozen or imported keep their caption length."""
    named = flattened(merged(request.own_values(None), request.options))
    settings = _for_single_captions(settings, corpus, named)
    if (
        request.encoders
        or settings.encoders.frozen
        or (request.start_from and Run.open(request.start_from).index.imported)
    ):
        return settings
    return with_caption_length(settings, preset, corpus, named)


def _for_single_captions(settings: RunSettings, corpus: Corpus, named: Collection[str]) -> RunSettings:
    """Without a discriminative stage that could only choose among an image's captions, unless the user asks for it."""
    own = settings.discriminative
    if not settings.discriminates or own.writes or own.frozen or settings.caption.frozen:
        return settings
    if any(name.startswith("discriminative.") for name in named):
        return settings
    if any(len({*example.captions}) > 1 for example in corpus.splits["train"]):
        return settings
    log.info("Each image has one caption, so the discriminative stage, which chooses among several, is left out.")
    return settings.model_copy(update={"discriminative": own.model_copy(update={"enabled": False})})


def _check_imported_backbone(settings: RunSettings, source: Run | None) -> None:
    if settings.trunk.name == IMPORTED and not (source and source.settings.trunk.name == IMPORTED):
        raise InputError(
            f"The backbone {IMPORTED!r} gets its weights from `mirrorlab import`. Name that run with --encoders."
        )


def new_run(
    path: Path,
    recipe: str,
    preset: str,
    settings: RunSettings,
    place: Path | None,
    data: Data,
    source: Run | None = None,
    origin: Origin | None = None,
    words: list[str] | None = None,
) -> Run:
    """On the `data` read from `place`; with a `source`, from its words and weights. `words` replace the data's own."""
    _check_imported_backbone(settings, source)
    refuse_almost_black([example.image for example in data.corpus.splits["train"]])
    if source:
        _refuse_learned_pairs(settings, data, source)
    known = source.vocabulary if source else Vocabulary(SPECIALS)
    vocabulary = learn_words(known, training_texts(data.corpus), settings.text)
    labels = [*labels_in(Path(settings.caption.labelled)).values()] if settings.caption.labelled else []
    vocabulary = vocabulary.extended(labels)
    if source and any(stage.settings.frozen for stage in stage_graph(settings).values()):
        if unknown := vocabulary.words[len(known) :]:
            log.warning("Frozen networks learn no words, so %s stay unknown.", some_quoted(unknown))
        vocabulary = known
    unseen = words_past_the_cut(data.corpus, settings) - {*known.words, *tokenize(" ".join(labels))}
    words = words or [word for word in vocabulary.words if word not in unseen]
    index = Index(
        recipe=recipe,
        preset=preset,
        settings=settings,
        origin=origin,
        data=data_record(place, data),
        examples=example_captions(data.corpus),
        vocabulary=words,
        tokenizer=source.index.tokenizer if source else "mirrorlab",
    )
    run = Run(path, index)
    _keep(run, _vectors_for(data, settings, source))
    if source:
        index.started_from = name_of(source)
        index.pretrained = dict(source.index.pretrained)
        index.names = list(source.index.names) if source.settings.needs == settings.needs else []
        run.save()
        for name in filter(source.holds, BUILDERS):
            run.save_weights(name, source.load_weights(name), INITIAL)
        if settings.redescriber == source.settings.redescriber and (source_run := source_run_of(source)):
            keep_copy(run, source_run)
        log.info("Starting from the weights of %s, with %d new words.", name_of(source), len(words) - len(known))
    run.save()
    trained_on.record(run, data, source)
    return run
