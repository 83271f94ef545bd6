"""Ranks image files by their nearness to a text or an image. One that cannot be read is named and skipped."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from mirrorlab.common.errors import InputError, log
from mirrorlab.corpus.batches import to_tensor
from mirrorlab.eval.images.features import batches
from mirrorlab.inference.pipeline import Pipeline
from mirrorlab.runs.conditioning.generator import Pixels
from mirrorlab.training.progress import meter


@torch.no_grad()
def ranked(pipeline: Pipeline, query: str | Path, files: Sequence[Path]) -> list[tuple[Path, float]]:
    """With their cosines, the nearest first."""
    if isinstance(query, Path):
        wanted = pipeline.embed_images(to_tensor(pipeline.pixels(query)[None], pipeline.device))[0]
    elif not pipeline.prompts.knows_a_word(query):
        raise InputError(f"This model knows no word of {query!r:.80}, so it cannot search for that.")
    else:
        wanted = pipeline.embed_texts(pipeline.prompts.clean([query], warn=True))[0]
    found: list[tuple[Path, float]] = []
    with meter("images", False) as progress:
        for batch in batches(_readable(pipeline, files), pipeline.components.trained("trunk").batch_size):
            names, pixels = zip(*batch, strict=True)
            cosines = pipeline.embed_images(to_tensor(np.stack(pixels), pipeline.device)) @ wanted
            found += zip(names, cosines.tolist(), strict=True)
            progress.show(len(found), len(files))
    if not found:
        raise InputError("None of the images can be read.")
    return sorted(found, key=lambda entry: -entry[1])


def _readable(pipeline: Pipeline, files: Sequence[Path]) -> Iterator[tuple[Path, Pixels]]:
    for file in files:
        try:
            yield file, pipeline.pixels(file)
        except InputError as error:
            log.warning("%s", error)
