"""Scores of systems with an extra input: the oracle's, with the input as it is and shuffled; and dense mAP."""

from collections.abc import Sequence
from statistics import fmean

from mirrorlab.caption.captioner import Caption
from mirrorlab.common.errors import InputError, log
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.scenes.following import MEASURES
from mirrorlab.eval.captions import score_each
from mirrorlab.eval.captions.metrics.dense import METEORS, OVERLAPS, dense_map
from mirrorlab.eval.images.arrays import share_interval
from mirrorlab.eval.score import Score
from mirrorlab.inference.pipeline import Pipeline, Pixels
from mirrorlab.runs.conditioning.captioner import CaptionerExtras
from mirrorlab.runs.conditioning.generator import ExtraInput, GeneratorExtras
from mirrorlab.shared_encoders.image import ImageFeatures


def _score(share: float, of: str, cases: int, interval: bool = True) -> Score:
    protocol = {"judge": "oracle", "percent_of": of, "cases": cases, "split": "test"}
    return Score(100 * share, protocol, share_interval(share, cases, 100) if interval else None)


def _both(shares: Sequence[float], of: str, shuffled: str, cases: int, interval: bool = True) -> dict[str, Score]:
    return {
        "oracle_given": _score(shares[0], of, cases, interval),
        "oracle_given_shuffled": _score(shares[1], f"the same, {shuffled}", cases, interval),
    }


def score_drawn(
    pipeline: Pipeline,
    examples: Sequence[Example],
    texts: Sequence[str],
    inputs: Sequence[ExtraInput],
    keys: Sequence[object],
) -> dict[str, Score]:
    conditioning = pipeline.generator_conditioning
    assert isinstance(conditioning, GeneratorExtras)

    def draw(texts: Sequence[str], inputs: Sequence[ExtraInput]) -> list[Pixels]:
        return list(pipeline.images(pipeline.clean_prompts(texts, warn=False), keys, exact=False, extra_inputs=inputs))

    other_texts, other_inputs, how = conditioning.shuffled(texts, inputs)
    both = draw(texts, inputs), draw(other_texts, other_inputs)
    shares = [fmean(conditioning.follows(images, examples, texts)) for images in both]
    scores = _both(shares, MEASURES[conditioning.need].of, how, len(examples))
    for ablation in conditioning.ablations(inputs):
        share = fmean(ablation.judge(draw(texts, ablation.inputs), examples, texts))
        scores[ablation.score] = _score(share, ablation.percent_of, len(examples))
    return scores


def score_said(
    pipeline: Pipeline,
    examples: Sequence[Example],
    rows: Sequence[int],
    said: Sequence[Caption],
    features: Sequence[ImageFeatures],
) -> dict[str, Score]:
    """`rows` are the examples' positions in their split."""
    conditioning = pipeline.captioner_conditioning
    assert isinstance(conditioning, CaptionerExtras)
    shuffled = [conditioning.shuffled(image) for image in features]
    confused = [caption for image, _ in shuffled for caption in pipeline.caption(image, pipeline.decoding())]
    shares = [conditioning.follows(captions, examples, rows) for captions in (said, confused)]
    return _both(shares, conditioning.percent_of, shuffled[0][1], len(examples), not conditioning.finds_regions)


def score_regions(examples: Sequence[Example], said: Sequence[Caption]) -> dict[str, Score]:
    def meteor(phrases: Sequence[str], references: Sequence[Sequence[str]]) -> list[float]:
        return [*score_each(dict(enumerate(phrases)), dict(enumerate(references)), ["meteor"])["meteor"].values()]

    try:
        value = dense_map([one.spots for one in said], [one.extras.regions for one in examples], meteor, METEORS)
    except InputError as error:
        log.warning("dense_map is left out. %s", error)
        return {}
    return {"dense_map": Score(value, {"overlaps": OVERLAPS, "meteor_above": METEORS, "pictures": len(examples)})}
