"""A sentence for each frame of a story (StoryGAN)."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.batches import Batch, Pairs
from mirrorlab.corpus.extras.types import Extras
from mirrorlab.runs.conditioning.generator import GeneratorExtras, ImageRequest
from mirrorlab.training import distributed
from mirrorlab.training.randomness import numpy_rng, rows_at


class Story(GeneratorExtras):
    need = "story"
    in_sequences = True

    def batches(self, stage: str, pairs: Pairs, size: int) -> Callable[[int], Batch]:
        """Each holds the first frames of several stories, one story after another."""
        frames = self.settings.t2i.generator.frames
        stories = size // frames
        seed = self.settings.seed_for(stage)
        listed = [(example.extras.story, example.extras.frame) for example in pairs.examples]
        starts = [
            row
            for row, (story, _) in enumerate(listed)
            if listed[row : row + frames] == [(story, frame) for frame in range(frames)]
        ]
        if len(starts) < stories:
            raise InputError(
                f"A batch takes {stories} stories of {frames} frames, and the training data has {len(starts)}. "
                "Lower t2i.generator.frames or t2i.batch."
            )
        if stories % distributed.world_size():
            raise InputError(f"{distributed.world_size()} processes cannot share {stories} stories. Change t2i.batch.")

        def batch_at(step: int) -> Batch:
            first = np.array(starts)[rows_at(step, len(starts), stories, seed, stage)]
            rows = (first[:, None] + np.arange(frames)).ravel()
            return pairs.batch(rows, numpy_rng(seed, stage, "captions", step), distributed.local_slice(size))

        return batch_at

    def from_user(self, texts: Sequence[str], given: Sequence[Extras]) -> list[ImageRequest]:
        """A story becomes its frames."""
        if texts and given:
            raise InputError("Give a story's sentences either as texts or with --given, not both.")
        return [
            ImageRequest(text, replace(extras, frame=frame), number)
            for number, extras in enumerate(given or [Extras(story=tuple(texts))])
            for frame, text in enumerate(extras.story)
        ]
