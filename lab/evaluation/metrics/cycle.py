"""Captions of generated images, against the captions of the real image that the prompt came from."""

from dataclasses import replace

from mirrorlab.eval.score import Scores, stating
from mirrorlab.evaluation.samples import Samples
from mirrorlab.inference.pipeline import Pipeline
from mirrorlab.runs.data import Data
from mirrorlab.training.checkpoints import digest

CYCLE_METRICS = ("bleu_4", "cider_d")


def why_not(pipeline: Pipeline, data: Data) -> str | None:
    edits = pipeline.generation.conditioning.edits
    return "It is for generators that start from a caption, and this one edits images." if edits else None


def compute(samples: Samples) -> Scores:
    captioner = samples.second or samples.pipeline
    count = min(len(samples.examples), len(samples.prompts))
    samples.redescribed = captioner.captioning.captions(map(captioner.pixels, samples.generated[:count]))
    if samples.second:
        seen = (samples.captioned_pixels(example, captioner) for example in samples.examples[:count])
        of_real = captioner.captioning.captions(map(captioner.pixels, seen))
    else:
        of_real = samples.captions[:count]
    real = samples.against_references(of_real, CYCLE_METRICS, intervals=False)
    stated = {
        **samples.stated,
        "captioner": digest(captioner.components.trained("captioner").state_dict())[:16],
        "judge_in_training": share_a_network(samples.pipeline, captioner),
    }
    scores = stating(samples.against_references(samples.redescribed, CYCLE_METRICS), stated)
    return {f"cycle_{name}": replace(score, real=real[name].value) for name, score in scores.items()}


def share_a_network(first: Pipeline, second: Pipeline) -> bool:
    """A captioner is independent of a generator only if it sees through another backbone."""
    name, weights = second.settings.trunk.name, digest(second.components.run.load_weights("trunk"))
    return any(
        run.settings.trunk.name == name and digest(run.load_weights("trunk")) == weights for run in first.shaped_by
    )
