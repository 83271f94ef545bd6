"""How results find their references and their images."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from mirrorlab.common.errors import InputError, log, some_quoted
from mirrorlab.corpus.formats.locate import Names
from mirrorlab.corpus.io.images import find_images
from mirrorlab.corpus.loading.annotations import Annotated
from mirrorlab.corpus.loading.keys import check_column, file_names, keys_of
from mirrorlab.corpus.options import ReadOptions


def with_reference_ids(
    results: Mapping[str, str], references: Annotated, options: ReadOptions, pair_by: str | None
) -> dict[str, str]:
    """The results under the references' keys. A result may name an image's id, its file, or its number."""
    way, fitting = keys_of(list(results), references, pair_by)
    if pair_by != "file":
        check_column(list(results), fitting, references, options)
    if shared := [name for name in fitting if len(fitting[name]) > 1]:
        raise _fits_several(shared, fitting[shared[0]], references)
    keys = {name: key for name, (key,) in fitting.items()}
    if lacking := [name for name in results if name not in keys]:
        raise InputError(
            f"{references.path} has no references for {len(lacking)} of the {len(results)} results: "
            f"{some_quoted(lacking)}. Its ids look like {next(iter(references.captions))!r}."
        )
    uses = Counter(keys.values())
    if doubled := [name for name in results if uses[keys[name]] > 1]:
        raise InputError(f"More than one result names the same image: {some_quoted(doubled)}.")
    if bare := [name for name in results if keys[name] not in references.captions]:
        finding = f"{references.path} has no references for {len(bare)} of the {len(results)} results"
        if len(bare) == len(results) or not any(found.flagged for found in references.files):
            raise InputError(f"{finding}: {some_quoted(bare)}.")
        log.warning("%s but flagged ones, so these are not scored: %s.", finding, some_quoted(bare))
    for name in list(keys)[:1]:
        log.info("Results are paired with references by %s (%s is %s).", way, name, references.images[keys[name]])
    return {keys[name]: caption for name, caption in results.items() if keys[name] in references.captions}


def _fits_several(names: Sequence[str], keys: Sequence[str], references: Annotated) -> InputError:
    splits = sorted({references.splits[key] for key in keys})
    images = [references.images[key] for key in keys]
    if len(splits) > 1:
        choices = f"one in each of {', '.join(splits)}. Choose with --split NAME"
    else:
        choices = f"as {some_quoted(images)}. Give more of their paths in the results, or one annotation file"
    return InputError(f"The results for {some_quoted(names)} fit several images of {references.path}, {choices}.")


def images_of(ids: Sequence[str], folder: Path, references: Annotated | None) -> list[Path]:
    """Each id's image in `folder`, by the file name that the references give, or else by the id."""
    present = Names((path.relative_to(folder).as_posix(), path) for path in find_images(folder))

    def first(names: Sequence[str]) -> Path | None:
        return next((paths[0] for paths in map(present.fitting, names) if len(paths) == 1), None)

    by_file = {key: first(file_names(key, references)) for key in references.images} if references else {}
    taken = set(by_file.values())
    paths = [by_file.get(name) or (None if first([name]) in taken else first([name])) for name in ids]
    if lacking := [name for name, path in zip(ids, paths, strict=True) if path is None]:
        raise InputError(
            f"{folder} has no single image for {len(lacking)} of {len(ids)} results: {some_quoted(lacking)}."
        )
    return [path for path in paths if path]
