"""The oracle's scores on the built-in scenes, in percent. An extra input is judged as it is, and shuffled."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.scenes import following
from mirrorlab.corpus.scenes.faithfulness import MEASURES, Verdicts, judge_captions, judge_images, things_of
from mirrorlab.eval.images.arrays import share_interval
from mirrorlab.eval.score import Score, Scores
from mirrorlab.evaluation.samples import Samples
from mirrorlab.inference.pipeline import Pipeline
from mirrorlab.runs.conditioning.captioner import CaptionerExtras
from mirrorlab.runs.conditioning.generator import GeneratorExtras
from mirrorlab.runs.data import Data


def _scores(ours: Verdicts, real: Verdicts) -> dict[str, Score]:
    scores = {}
    for name, verdicts in ours.items():
        score = _score(fmean(verdicts), MEASURES[name], len(verdicts))
        scores[f"oracle_{name}"] = replace(score, real=100 * fmean(real[name]) if name in real else None)
    return scores


def _every_wording(examples: Sequence[Example]) -> list[str]:
    return [example.captions[number % len(example.captions)] for number, example in enumerate(examples)]


def why_not(pipeline: Pipeline, data: Data) -> str | None:
    return None if data.is_scenes else "It reads only the built-in scenes, and this data is not those."


def of_images(samples: Samples) -> Scores:
    if samples.extra_inputs:
        return _images_following_input(samples)
    captions = _every_wording(samples.examples)
    images = samples.pipeline.generation.for_scoring(captions, [("oracle", example.id) for example in samples.examples])
    return _scores(judge_images(images, captions), judge_images([*map(samples.pixels, samples.examples)], captions))


def of_captions(samples: Samples) -> Scores:
    if samples.pipeline.captioning.conditioning.need:
        return _captions_following_input(samples)
    if samples.pipeline.settings.needs:
        return {}
    scenes = [things_of(example) for example in samples.examples]
    return _scores(judge_captions(samples.captions, scenes), judge_captions(_every_wording(samples.examples), scenes))


def _score(share: float, of: str, cases: int, interval: bool = True) -> Score:
    protocol = {"judge": "oracle", "percent_of": of, "cases": cases, "split": "test"}
    return Score(100 * share, protocol, share_interval(share, cases, 100) if interval else None)


def _both(shares: Sequence[float], of: str, shuffled: str, cases: int, interval: bool = True) -> Scores:
    return {
        "oracle_given": _score(shares[0], of, cases, interval),
        "oracle_given_shuffled": _score(shares[1], f"the same, {shuffled}", cases, interval),
    }


def _images_following_input(samples: Samples) -> Scores:
    conditioning = samples.pipeline.generation.conditioning
    assert isinstance(conditioning, GeneratorExtras)
    examples, texts = zip(*samples.prompts, strict=True)
    generate = partial(samples.pipeline.generation.for_scoring, keys=[*map(samples.noise_key, range(len(texts)))])
    other_texts, other_inputs, how = conditioning.shuffled(texts, samples.extra_inputs)
    both = generate(texts, inputs=samples.extra_inputs), generate(other_texts, inputs=other_inputs)
    shares = [fmean(conditioning.follows(images, examples, texts)) for images in both]
    scores = _both(shares, following.MEASURES[conditioning.need].of, how, len(examples))
    for ablation in conditioning.ablations(samples.extra_inputs):
        share = fmean(ablation.judge(generate(texts, inputs=ablation.inputs), examples, texts))
        scores[ablation.score] = _score(share, ablation.percent_of, len(examples))
    return scores


def _captions_following_input(samples: Samples) -> Scores:
    captioning, examples = samples.pipeline.captioning, samples.examples
    conditioning = captioning.conditioning
    assert isinstance(conditioning, CaptionerExtras)
    shuffled = [conditioning.shuffled(image) for image in samples.features(captioning.components.trained("trunk"))]
    confused = [caption for image, _ in shuffled for caption in captioning.caption(image, captioning.decoding())]
    rows = [samples.row_of(example) for example in examples]
    shares = [conditioning.follows(captions, examples, rows) for captions in (samples.described, confused)]
    return _both(shares, conditioning.percent_of, shuffled[0][1], len(examples), not conditioning.finds_regions)
