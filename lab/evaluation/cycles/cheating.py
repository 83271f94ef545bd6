"""The cheating gap: how much better a generator does under its own captioner than under an independent one."""

import io
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from mirrorlab.evaluation.cycles.context import CycleContext, CycleResults
from mirrorlab.inference.figures import encoded
from mirrorlab.runs.conditioning.generator import Pixels
from mirrorlab.training.randomness import numpy_rng

QUALITY = 75
DEVIATION = 4


def after_jpeg(images: Sequence[Pixels]) -> list[Pixels]:
    """Colour keeps its resolution: halving it would change what small images show."""
    files = (encoded(pixels, "JPEG", quality=QUALITY, subsampling=0) for pixels in images)
    return [np.array(Image.open(io.BytesIO(file))) for file in files]


def after_noise(images: Sequence[Pixels]) -> list[Pixels]:
    rng = numpy_rng("slight noise")
    return [
        (pixels + rng.normal(0, DEVIATION, pixels.shape)).round().clip(0, 255).astype(np.uint8) for pixels in images
    ]


DISTORTIONS: dict[str, tuple[str, Callable[[Sequence[Pixels]], Sequence[Pixels]]]] = {
    "": ("", list),
    "_jpeg": (f", after JPEG of quality {QUALITY}", after_jpeg),
    "_noise": (f", after Gaussian noise of {DEVIATION}/255", after_noise),
}


def cheating(context: CycleContext) -> CycleResults:
    """Two captioners differ on real images too, so only a gap above theirs speaks of cheating."""
    captioners = context.teacher, context.independent
    teacher = context.teacher.protocol(True) | {"trained_the_generator": context.pipeline.settings.redescribes}
    independent = context.independent_protocol
    both = teacher | {"against": independent["network"], "independent": independent["captioner"]}
    scores = {}
    for ending, (after, distort) in DISTORTIONS.items():
        generated = distort(context.generated)
        own, other = (one.nll(generated, context.texts) for one in captioners)
        own_real, other_real = (one.nll(distort(context.real_for(one)), context.texts) for one in captioners)
        loss = f"re-description loss in nats per token{after}; lower is better"
        gap = f"the independent captioner's loss minus the generator's own captioner's{after}"
        scores[f"redescription_own{ending}"] = context.score(own, loss, teacher, own_real)
        scores[f"redescription_independent{ending}"] = context.score(other, loss, independent, other_real)
        scores[f"cheating_gap{ending}"] = context.score(other - own, gap, both, other_real - own_real)
    return CycleResults(scores)
