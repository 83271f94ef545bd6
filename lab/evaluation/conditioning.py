"""Scores of systems with an extra input: the oracle's, with the input as it is and shuffled; and dense mAP."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch

from mirrorlab.caption.captioner import Caption
from mirrorlab.conditioning.drawing import Told
from mirrorlab.conditioning.judging import SAID, captions_follow, images_follow
from mirrorlab.corpus.errors import InputError, log
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.extras.types import Extras
from mirrorlab.corpus.scenes.extended import FRAMES
from mirrorlab.corpus.scenes.faithfulness import MEASURES, judge_images
from mirrorlab.corpus.scenes.following import MEASURES as FOLLOWED
from mirrorlab.eval.captions import score_each
from mirrorlab.eval.captions.metrics.dense import METEORS, OVERLAPS, dense_map
from mirrorlab.eval.images.arrays import share_interval
from mirrorlab.eval.score import Score
from mirrorlab.pipeline import Pipeline, Pixels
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
    pipeline: Pipeline, examples: Sequence[Example], texts: Sequence[str], told: Sequence[Told], keys: Sequence[object]
) -> dict[str, Score]:
    need = str(pipeline.settings.needs)

    def draw(texts: Sequence[str], told: Sequence[Told]) -> list[Pixels]:
        return list(pipeline.images(pipeline.clean_prompts(texts, warn=False), keys, exact=False, told=told))

    others = np.roll(np.arange(len(told)), 7 * FRAMES).tolist()
    if need == "picture":
        shuffled = draw([texts[other] for other in others], told)
        how = "with another picture's text"
    else:
        shuffled = draw(texts, [told[other] for other in others])
        how = "with another scene's extra input"
    shares = [fmean(images_follow(need, drawn, examples, texts)) for drawn in (draw(texts, told), shuffled)]
    scores = _both(shares, FOLLOWED[need].of, how, len(examples))
    if need == "masks":
        right = fmean(judge_images(draw(texts, [Told(Extras())] * len(told)), texts)["objects"])
        scores["oracle_planned"] = _score(right, f"{MEASURES['objects']}, from the caption alone", len(examples))
    if need == "place":
        for name, hidden in (("box", {"keypoints": ()}), ("keypoints", {"objects": ()})):
            drawn = draw(texts, [Told(replace(one.extras, **hidden)) for one in told])  # type: ignore[arg-type]
            share = fmean(images_follow(need, drawn, examples, texts))
            scores[f"oracle_given_{name}"] = _score(share, f"the same, from the {name} alone", len(examples))
    return scores


def _shuffled(need: str, image: ImageFeatures) -> tuple[ImageFeatures, str]:
    if need == "style" and image.style is not None:
        return replace(image, style=image.style.roll(1)), "asked in another picture's style"
    if need == "relations" and image.boxes is not None and image.mask is not None:
        order = torch.rand(image.mask.shape, generator=torch.Generator().manual_seed(0)).to(image.mask.device)
        order = (order + ~image.mask).argsort(dim=1)
        return replace(image, boxes=image.boxes.take_along_dim(order[..., None], dim=1)), "with the boxes shuffled"
    if need == "change":
        before, after = image.regions.chunk(2, dim=1)
        return replace(image, regions=torch.cat([before, after.roll(1, 0)], dim=1)), "with another later picture"
    return image.each(lambda tensor: tensor.roll(1, 0)), "of another picture"


def score_said(
    pipeline: Pipeline, examples: Sequence[Example], said: Sequence[Caption], features: Sequence[ImageFeatures]
) -> dict[str, Score]:
    need = str(pipeline.settings.needs)
    names = pipeline.components.run.index.names
    styles = [names[number] for image in features if image.style is not None for number in image.style.tolist()]
    shuffled = [_shuffled(need, image) for image in features]
    confused = [caption for image, _ in shuffled for caption in pipeline.caption(image, pipeline.decoding())]
    shares = [captions_follow(need, captions, examples, styles) for captions in (said, confused)]
    return _both(shares, SAID[need], shuffled[0][1], len(examples), interval=need != "regions")


def score_regions(examples: Sequence[Example], said: Sequence[Caption]) -> dict[str, Score]:
    def meteor(phrases: Sequence[str], references: Sequence[Sequence[str]]) -> list[float]:
        return [*score_each(dict(enumerate(phrases)), dict(enumerate(references)), ["meteor"])["meteor"].values()]

    try:
        value = dense_map([one.spots for one in said], [one.extras.regions for one in examples], meteor, METEORS)
    except InputError as error:
        log.warning("dense_map is left out. %s", error)
        return {}
    return {"dense_map": Score(value, {"overlaps": OVERLAPS, "meteor_above": METEORS, "pictures": len(examples)})}
