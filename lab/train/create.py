"""Making a new run's folder: from nothing, from another run's weights, or on another run's encoders."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mirrorlab.common.errors import InputError, log, some_quoted
from mirrorlab.corpus.examples import Corpus
from mirrorlab.corpus.io.sources import refuse_almost_black
from mirrorlab.corpus.vocabulary import SPECIALS, Vocabulary, tokenize
from mirrorlab.runs import trained_on
from mirrorlab.runs.caption_length import words_past_the_cut
from mirrorlab.runs.components import BUILDERS, INITIAL
from mirrorlab.runs.data import Data, example_captions, labels_in, sentences_in, training_texts, worded_lines
from mirrorlab.runs.folder import VECTORS, DataRecord, Index, Origin, Run
from mirrorlab.runs.locate import name_of
from mirrorlab.runs.redescriber import keep_copy, source_run_of
from mirrorlab.runs.settings import RunSettings
from mirrorlab.shared_encoders.image import IMPORTED
from mirrorlab.shared_encoders.text import TextSettings
from mirrorlab.shared_encoders.text.vectors import SentenceVectors, read_vectors
from mirrorlab.train.request import LENT
from mirrorlab.train.stages.graph import stage_graph
from mirrorlab.training.trainer import under


@dataclass(frozen=True)
class NewRun:
    recipe: str
    preset: str
    settings: RunSettings
    origin: Origin | None
    start_from: Path | None = None
    encoders: Path | None = None

    @cached_property
    def parent(self) -> Run | None:
        place = self.encoders or self.start_from
        return None if place is None else Run.open(place)

    def check(self) -> None:
        """Refuses what can be refused before any data is read."""
        parent = self.parent
        if parent and self.encoders:
            if not ((record := parent.stage("encoders")) and record.done):
                raise InputError(f"{parent.name} has not finished training its encoders.")
            if self.settings.model_dump(include=LENT) != parent.settings.model_dump(include=LENT):
                names = ", ".join(sorted(LENT))
                raise InputError(f"The settings {names} come with the encoders of {parent.name}; leave them.")
        if self.settings.trunk.name == IMPORTED and not (parent and parent.settings.trunk.name == IMPORTED):
            raise InputError(
                f"The backbone {IMPORTED!r} gets its weights from `mirrorlab import`. Name that run with --encoders."
            )

    def create(self, path: Path, place: Path | None, data: Data, words: list[str] | None = None) -> Run:
        """On the `data` read from `place`. `words` replace those that it would learn from the data."""
        self.check()
        refuse_almost_black([example.image for example in data.corpus.splits["train"]])
        if parent := self.parent:
            _refuse_learned_pairs(self.settings, data, parent)
        index = Index(
            recipe=self.recipe,
            preset=self.preset,
            settings=self.settings,
            origin=self.origin,
            data=data_record(place, data),
            examples=example_captions(data.corpus),
            vocabulary=words or self._words(data.corpus),
        )
        if parent:
            index.tokenizer = parent.index.tokenizer
            index.pretrained = dict(parent.index.pretrained)
            index.encoders_from = name_of(parent) if self.encoders else None
            index.started_from = None if self.encoders else name_of(parent)
        run = Run(path, index)
        vectors = vectors_for(data, self.settings, parent)
        run.save()  # first, so that a folder with half the weights is still known as a run
        if vectors:
            vectors.save(path / VECTORS)
        trained_on.record(run, data, parent)
        if parent:
            (_take_encoders if self.encoders else _take_weights)(run, parent)
        return run

    def _words(self, corpus: Corpus) -> list[str]:
        """Its parent's, and then those that training will read."""
        settings = self.settings
        known = self.parent.vocabulary if self.parent else Vocabulary(SPECIALS)
        if self.encoders:
            return [*known.words]
        labels = [*labels_in(Path(settings.caption.labelled)).values()] if settings.caption.labelled else []
        sentences = sentences_in(settings)
        if settings.has_pseudo_pairs and settings.unpaired.captions:
            sentences += worded_lines(Path(settings.unpaired.captions))
        vocabulary = learn_words(known, [*training_texts(corpus), *sentences], settings.text).extended(labels)
        if self.parent and any(stage.settings.frozen for stage in stage_graph(settings).values()):
            if unknown := vocabulary.words[len(known) :]:
                log.warning("Frozen networks learn no words, so %s stay unknown.", some_quoted(unknown))
            vocabulary = known
        unseen = words_past_the_cut(corpus, settings) - {*known.words, *tokenize(" ".join([*labels, *sentences]))}
        return [word for word in vocabulary.words if word not in unseen]


def _take_encoders(run: Run, parent: Run) -> None:
    for name in stage_graph(run.settings)["encoders"].makes:
        run.save_weights(name, parent.load_weights(name))
    run.index.stages += [record for record in parent.index.stages if record.name == "encoders"]


def _take_weights(run: Run, parent: Run) -> None:
    run.index.names = list(parent.index.names) if parent.settings.needs == run.settings.needs else []
    for name in filter(parent.holds, BUILDERS):
        run.save_weights(name, parent.load_weights(name), INITIAL)
    for stage in parent.settings.generator.pre_stages:
        if stage.in_generator and parent.holds("generator"):
            later = under(f"{stage.component}.", parent.load_weights("generator"))
            run.save_weights(stage.component, later, INITIAL)
    if run.settings.redescriber == parent.settings.redescriber and (redescriber := source_run_of(parent)):
        keep_copy(run, redescriber)
    log.info(
        "Starting from the weights of %s, with %d new words.",
        name_of(parent),
        len(run.vocabulary) - len(parent.vocabulary),
    )
    run.save()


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


def vectors_for(data: Data, settings: RunSettings, earlier: Run | None) -> SentenceVectors | None:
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
