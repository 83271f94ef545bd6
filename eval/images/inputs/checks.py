"""What can make a score misleading without making it fail. Each check returns messages."""

from collections import Counter

import numpy as np

from mirrorlab.common.errors import some
from mirrorlab.eval.images.arrays import blocks
from mirrorlab.eval.images.inputs.sets import ImageSet

LIKENESS = 0.95
"""The correlation from which two thumbnails count as one image. Different flower photographs stay below 0.85."""
FLAT = 2.0
"""A thumbnail that varies by less than this many grey levels is like nothing."""


def check_generated(generated: ImageSet) -> list[str]:
    messages = []
    sizes = Counter(map(tuple, generated.looks["size"].tolist()))
    if len(sizes) > 1:
        listed = some(f"{count:,} of {width}×{height}" for (width, height), count in sizes.most_common())
        messages.append(f"The generated images differ in size ({listed}); stages or sample sheets may be mixed in.")
    first: dict[bytes, str] = {}
    keys = zip(generated.looks["key"].tolist(), generated.names, strict=True)
    if twice := [f"{name} = {first[key]}" for key, name in keys if first.setdefault(key, name) != name]:
        messages.append(f"{len(twice):,} generated images are identical to another: {some(twice)}.")
    return messages


def check_against_real(generated: ImageSet, real: ImageSet, framed: bool) -> list[str]:
    """`framed`: whether a protocol has set the real images' size."""
    messages = []
    our_size, their_size = (np.median(side.looks["size"], axis=0) for side in (generated, real))
    if not np.allclose(our_size, their_size, rtol=0.02):
        ours, theirs = (f"{width:g}×{height:g}" for width, height in (our_size, their_size))
        advice = "" if framed else "; --protocol mirrorlab brings real images to the generated size"
        messages.append(
            f"The sets differ in size: the median is {ours} px for generated images and {theirs} for real ones. "
            f"Scores then measure resizing too{advice}."
        )
    ours_jpeg, theirs_jpeg = (float(side.looks["jpeg"].mean()) for side in (generated, real))
    if abs(ours_jpeg - theirs_jpeg) > 0.1:
        messages.append(
            f"{ours_jpeg:.0%} of the generated images are JPEG files, and {theirs_jpeg:.0%} of the real ones. "
            "Compression alone moves FID: compare only with scores of images saved the same way."
        )
    if copies := near_copies(generated, real):
        listed = some(f"{generated.names[ours]} ≈ {real.names[theirs]}" for ours, theirs in copies)
        messages.append(
            f"{len(copies):,} of {len(generated):,} generated images are near-copies of real ones: {listed}."
        )
    return messages


def near_copies(generated: ImageSet, real: ImageSet) -> list[tuple[int, int]]:
    """Pairs of indices. Finds copies that were resized, compressed, brightened, mirrored or cut to a square."""
    theirs = _patterns(real.looks["thumbnails"].reshape(-1, *real.looks["thumbnails"].shape[2:]))  # two per image
    found = []
    for block in blocks(len(generated), max(len(theirs), 2000) // 4):
        ours = generated.looks["thumbnails"][block, 0]
        likeness = np.maximum(_patterns(ours) @ theirs.T, _patterns(ours[:, :, ::-1]) @ theirs.T)
        rows = np.flatnonzero(likeness.max(axis=1) >= LIKENESS)
        found += [(block.start + int(row), int(likeness[row].argmax()) // 2) for row in rows]
    return found


def _patterns(thumbnails: np.ndarray) -> np.ndarray:
    """[N, S, S, 3] to unit rows of steps between neighbouring pixels, in which a shared layout counts for little."""
    values = thumbnails.astype(np.float32)
    steps = [np.diff(values, axis=axis).reshape(len(values), -1) for axis in (1, 2)]
    rows = np.concatenate(steps, axis=1)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths < FLAT * np.sqrt(rows.shape[1]), np.inf, lengths).astype(np.float32)
