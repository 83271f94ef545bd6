"""Telling the user what was read, what may have been misread, and which options had no effect."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from mirrorlab.corpus.errors import log, some, some_quoted
from mirrorlab.corpus.formats.entries import Annotations, repeated_caption
from mirrorlab.corpus.io.text import warn_of_guess
from mirrorlab.corpus.options import ReadOptions, ResultOptions


def announce(files: Sequence[Annotations], options: ReadOptions, used: Collection[str] = ()) -> list[str]:
    """Returns the doubts that it warned of. `used` are the options that the caller has acted on."""
    _say_what_was_taken(files, options)
    for found in files:
        for guess, name in () if options.encoding else found.encodings.items():
            warn_of_guess(name, guess, f"{options.prefix}.encoding")
    effective = {*used, *(name for found in files for name in found.used)}
    effective |= {"encoding"} if any(found.encodings for found in files) else set()
    for name in options.model_dump(exclude_defaults=True):
        if name not in effective:
            meaning = ReadOptions.model_fields[name].description
            log.warning("%s.%s has no effect on %s. (%s)", options.prefix, name, files[0].path, meaning)
    doubts = [doubt for found in files for doubt in _doubts(found, options)]
    for doubt in doubts:
        log.warning("%s", doubt)
    return doubts


def _say_what_was_taken(files: Sequence[Annotations], options: ReadOptions) -> None:
    setting = f"--set {options.prefix}"
    alike = defaultdict(list)
    for found in files:
        alike[found.format, found.taken].append(found)
    for (kind, taken), group in alike.items():
        notes = [f"Read {some(str(found.path) for found in group)} ({kind}): {taken}."]
        if rivals := dict.fromkeys(name for found in group for name in found.rivals):
            notes.append(f"There is also text in {some_quoted(rivals)}; {setting}.caption_column=NAME takes that.")
        if flagged := sum(found.flagged for found in group):
            notes.append(
                f"{flagged:,} rejected or pre-canned captions are left out; {setting}.keep_flagged=true keeps them."
            )
        if later := sum(found.later_answers for found in group):
            notes.append(f"A conversation's first answer is its caption; {later:,} later answers are not used.")
        log.info("%s", " ".join(notes))
    if passed_over := [str(path) for found in files for path in found.passed_over]:
        log.info("Not used: %s. %s.files=PATTERN chooses the files to read.", some(passed_over), setting)


def _doubts(found: Annotations, options: ReadOptions) -> list[str]:
    doubts = []
    if 10 * len(found.fragmented) > len(found.entries):
        doubts.append(
            f"{found.path}: the captions of {len(set(found.fragmented)):,} images, such as {found.fragmented[0]}, "
            "look like one text in paragraphs, or a list of tags, yet each line or item is taken as a caption. "
            f"--set {options.prefix}.one_caption=true reads each as one caption; =false keeps them apart."
        )
    repeated = repeated_caption([entry.captions for entry in found.entries])
    if repeated and not isinstance(options, ResultOptions):
        doubts.append(f"{found.path}: nearly every image has the same caption, {repeated!r:.60}.")
    return doubts
