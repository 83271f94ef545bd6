"""The oracle's scores on the built-in scenes, in percent."""

from collections.abc import Sequence
from statistics import fmean

from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.scenes.faithfulness import MEASURES, Verdicts, judge_captions, judge_images, things_of
from mirrorlab.eval.images.arrays import share_interval
from mirrorlab.eval.score import Score
from mirrorlab.inference.pipeline import Pipeline, Pixels


def _scores(ours: Verdicts, real: Verdicts) -> dict[str, Score]:
    return {
        f"oracle_{name}": Score(
            100 * fmean(verdicts),
            {"judge": "oracle", "percent_of": MEASURES[name], "cases": len(verdicts), "split": "test"},
            share_interval(fmean(verdicts), len(verdicts), 100),
            100 * fmean(real[name]) if name in real else None,
        )
        for name, verdicts in ours.items()
    }


def _every_wording(examples: Sequence[Example]) -> list[str]:
    return [example.captions[number % len(example.captions)] for number, example in enumerate(examples)]


def score_drawn(pipeline: Pipeline, examples: Sequence[Example], real: Sequence[Pixels]) -> dict[str, Score]:
    captions = _every_wording(examples)
    keys = [("oracle", example.id) for example in examples]
    images = pipeline.images(pipeline.clean_prompts(captions, warn=False), keys, exact=False)
    return _scores(judge_images(images, captions), judge_images(real, captions))


def score_said(captions: Sequence[str], examples: Sequence[Example]) -> dict[str, Score]:
    scenes = [things_of(example) for example in examples]
    return _scores(judge_captions(captions, scenes), judge_captions(_every_wording(examples), scenes))
