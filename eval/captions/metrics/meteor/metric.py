"""From alignments to METEOR's statistics and score."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from mirrorlab.common.collector import collector_paused
from mirrorlab.common.errors import log
from mirrorlab.eval.captions.metrics.meteor.alignment import align
from mirrorlab.eval.captions.metrics.meteor.arrays import spread
from mirrorlab.eval.captions.metrics.meteor.language import Language, load_language
from mirrorlab.eval.captions.metrics.meteor.matching import Batch, find_matches
from mirrorlab.eval.captions.metrics.meteor.normalise import normalise
from mirrorlab.eval.captions.ngrams import Tokens
from mirrorlab.eval.captions.pairing import PairedCaptions
from mirrorlab.eval.captions.resources import Resources
from mirrorlab.eval.captions.statistics import SentenceStatistics, divide

_ALPHA = 0.85
_BETA = 0.2
_GAMMA = 0.6
_DELTA = 0.75
_STAGE_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])
_BATCH_CELLS = 400_000  # candidate words times reference words, which bounds the matches held at a time
_THREADS = 2  # half of the work is Python's, and runs in one at a time


def _formula(sums: np.ndarray) -> np.ndarray:
    """Columns: matched weight, whole weight and matched words of the candidate, the same of the reference, chunks."""
    precision = divide(sums[..., 0], sums[..., 1])
    recall = divide(sums[..., 3], sums[..., 4])
    mean = divide(precision * recall, _ALPHA * precision + (1 - _ALPHA) * recall)
    return mean * (1 - _GAMMA * divide(sums[..., 6], (sums[..., 2] + sums[..., 5]) / 2) ** _BETA)


def _best_rows(batch: Batch, language: Language) -> np.ndarray:
    """[N, 7] the statistics of each image's best reference."""
    chosen, chunks = align(batch, find_matches(batch, language))
    ours = batch.ours
    theirs = batch.theirs
    pairs = len(chunks)
    weight = np.where([word in language.function_words for word in batch.vocabulary], 1 - _DELTA, _DELTA)
    columns = []
    complete = chunks == 1
    for side, sentence, starts, lengths in (
        (ours, theirs.owner, chosen.our_start, chosen.our_length),
        (theirs, np.arange(pairs), chosen.their_start, chosen.their_length),
    ):
        match, word = spread(starts, lengths)
        pair = theirs.sentence[chosen.their_start[match]]
        matched = np.bincount(pair, minlength=pairs)
        columns += [
            np.bincount(pair, weight[side.words[word]] * _STAGE_WEIGHTS[chosen.stage[match]], pairs),
            np.bincount(side.sentence, weight[side.words], len(side.lengths))[sentence],
            matched,
        ]
        complete &= matched == side.lengths[sentence]
    rows = np.column_stack([*columns, np.where(complete, 0, chunks)]).astype(np.float64)
    best_first = np.lexsort((-_formula(rows).round(12), theirs.owner))
    return rows[best_first[np.searchsorted(theirs.owner, ours.owner)]]


def _batches(candidates: Sequence[Tokens], references: Sequence[Sequence[Tokens]]) -> Iterator[Batch]:
    start = cells = 0
    for end, (candidate, group) in enumerate(zip(candidates, references, strict=True), 1):
        cells += (len(candidate) + 1) * sum(map(len, group))
        if cells >= _BATCH_CELLS or end == len(candidates):
            yield Batch(candidates[start:end], references[start:end])
            start = end
            cells = 0


@collector_paused()
def meteor(
    candidates: Sequence[Tokens], references: Sequence[Sequence[Tokens]], language: Language
) -> SentenceStatistics:
    if language.english:
        candidates = [normalise(tokens, language.abbreviations) for tokens in candidates]
        references = [[normalise(tokens, language.abbreviations) for tokens in group] for group in references]
    protocol = {
        "variant": "METEOR 1.5, English parameters" + (", normalised" if language.english else ""),
        "stages": language.stages,
        "function_words": len(language.function_words),
        "language_data": language.key,
    }
    with ThreadPoolExecutor(_THREADS) as pool:
        rows = np.vstack(list(pool.map(partial(_best_rows, language=language), _batches(candidates, references))))
    return SentenceStatistics(rows, _formula, protocol)


def prepare(pairs: PairedCaptions, resources: Resources) -> dict[str, Language]:
    if not pairs.is_english:
        return {"language": Language(english=False)}
    folder = resources.meteor_folder
    language = load_language(folder) if folder else Language()
    if language.metric_name != "meteor":
        log.warning(
            "METEOR lacks language data, so it is reported as %s, which does not compare with published scores. "
            "For METEOR 1.5: pip install 'mirrorlab[meteor]'",
            language.metric_name,
        )
    return {"language": language}


def compute(pairs: PairedCaptions, language: Language) -> dict[str, SentenceStatistics]:
    return {language.metric_name: meteor(pairs.candidates, pairs.references, language)}
