"""SceneFID, the Fréchet distance between crops of objects: Sylvain et al. 2021."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from PIL import Image

from mirrorlab.common.errors import InputError, log
from mirrorlab.eval.images.features import FeatureExtractor, extract
from mirrorlab.eval.images.inputs.boxes import Box, Layouts
from mirrorlab.eval.images.inputs.pairing import NameIndex
from mirrorlab.eval.images.inputs.scoring_inputs import ScoringInputs
from mirrorlab.eval.images.inputs.sets import ImageSet
from mirrorlab.eval.images.metrics.fid import frechet_distance
from mirrorlab.eval.images.networks.backbones import score_name
from mirrorlab.eval.images.pixels import ImageInput, as_rgb
from mirrorlab.eval.score import Scores

CROP_SIZE = 224


def object_crops(images: Iterable[ImageInput], boxes: Iterable[Sequence[Box]]) -> Iterator[Image.Image]:
    """Every box of every image at 224 px. The Fréchet distance between such crops is SceneFID."""
    for image, layout in zip(images, boxes, strict=True):
        whole = as_rgb(image)
        for box in layout:
            left, top, right, bottom = (np.clip(box, 0, 1) * (whole.size * 2)).tolist()
            if right > left and bottom > top:
                yield whole.resize((CROP_SIZE, CROP_SIZE), Image.Resampling.BILINEAR, box=(left, top, right, bottom))


def _crops(side: str, images: ImageSet, names: Mapping[int, str], layouts: Layouts) -> Iterator[Image.Image]:
    """`names` has, by row, the file name or id under which an image's layout is looked up."""
    by_id = NameIndex(layouts.by_id)
    by_file = NameIndex(layouts.ids)

    def find(name: str) -> str | None:
        return layouts.ids[file] if (file := by_file.find(name)) else by_id.find(name)

    keys = {row: key for row, name in names.items() if (key := find(name)) is not None}
    if not keys:
        raise InputError(f"No {side} image is named like an image of the boxes file.")
    if len(keys) < len(images):
        log.warning("SceneFID leaves out %d %s images that have no layout.", len(images) - len(keys), side)
    return object_crops((images.images[row] for row in keys), (layouts.by_id[key] for key in keys.values()))


def compute(inputs: ScoringInputs, network: FeatureExtractor) -> Scores:
    names = dict(enumerate(inputs.generated.names))
    if inputs.pairing is not None:
        names |= {pair.image: pair.source for pair in inputs.pairing.pairs if pair.source}
    generated = _crops("generated", inputs.generated, names, inputs.layouts)
    real = _crops("real", inputs.real, dict(enumerate(inputs.real.names)), inputs.layouts)
    stated = {**network.protocol, **inputs.reference.protocol(), "of": "object crops at 224 px"}
    score = frechet_distance(
        extract(network, generated).vectors, extract(network, real, cache=network.cacheable).vectors, protocol=stated
    )
    return {score_name("scene_fid", network): score}
