"""The cheating gap: how much better a generator does under its own captioner than under an independent one."""

import io
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from mirrorlab.cycles.trial import Findings, Trial
from mirrorlab.pipeline import Pixels
from mirrorlab.training.randomness import numpy_rng

QUALITY = 75
DEVIATION = 4


def after_jpeg(images: Sequence[Pixels]) -> list[Pixels]:
    """Colour keeps its resolution: halving it would change what small images show."""

    def stored(pixels: Pixels) -> Pixels:
        buffer = io.BytesIO()
        Image.fromarray(np.asarray(pixels)).save(buffer, "JPEG", quality=QUALITY, subsampling=0)
        return np.array(Image.open(buffer))

    return [stored(pixels) for pixels in images]


def after_noise(images: Sequence[Pixels]) -> list[Pixels]:
    rng = numpy_rng("slight noise")
    return [
        (pixels + rng.normal(0, DEVIATION, pixels.shape)).round().clip(0, 255).astype(np.uint8) for pixels in images
    ]


TREATMENTS: dict[str, tuple[str, Callable[[Sequence[Pixels]], Sequence[Pixels]]]] = {
    "": ("", list),
    "_jpeg": (f", after JPEG of quality {QUALITY}", after_jpeg),
    "_noise": (f", after Gaussian noise of {DEVIATION}/255", after_noise),
}


def cheating(trial: Trial) -> Findings:
    """Two captioners differ on real images too, so only a gap above theirs speaks of cheating."""
    by_teacher = trial.teacher.stated(True) | {"trained_the_generator": trial.pipeline.settings.redescribes}
    by_both = {**by_teacher, "against": trial.by_judge["network"], "independent": trial.by_judge["captioner"]}
    scores = {}
    for ending, (after, treat) in TREATMENTS.items():
        generated = treat(trial.generated)
        own, other = (reader.nll(generated, trial.texts) for reader in (trial.teacher, trial.judge))
        own_real, other_real = (
            reader.nll(treat(trial.real_for(reader)), trial.texts) for reader in (trial.teacher, trial.judge)
        )
        loss = f"re-description loss in nats per token{after}; lower is better"
        gap = f"the independent captioner's loss minus the generator's own captioner's{after}"
        scores[f"redescription_own{ending}"] = trial.score(own, loss, by_teacher, own_real)
        scores[f"redescription_independent{ending}"] = trial.score(other, loss, trial.by_judge, other_real)
        scores[f"cheating_gap{ending}"] = trial.score(other - own, gap, by_both, other_real - own_real)
    return Findings(scores)
