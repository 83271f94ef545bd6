"""The code of a latent generator is fitted to the training images."""

from collections.abc import Iterator

from mirrorlab.common.files import read_rows
from mirrorlab.corpus.batches import Pairs, to_tensor
from mirrorlab.runs.context import StageContext
from mirrorlab.shared_encoders.image import Backbone, ImageFeatures
from mirrorlab.training.job import Components, Job

FITTED_CELLS = 2**14  # the principal components are those of so many cells, of images from all over the data


def code_job(context: StageContext) -> Job:
    """It has no phases: the fit is in closed form. A fine-tuned run keeps the code that its weights were trained on."""
    encoder = context.components.to_train("code_encoder")
    backbone = context.components.trained("trunk")
    figures: dict[str, float] = {}

    def fit(networks: Components) -> None:
        if not encoder.fitted:
            pairs = context.data.pairs("train", context.components.run.vocabulary, 1, context.components.device)
            if not context.settings.unpaired.decoder:
                pairs = context.pairs("train")
            batches = _features(backbone, pairs, FITTED_CELLS // encoder.grid**2)
            figures.update(networks["code_encoder"].fit(batches, context.components.trained("damsm")))

    return Job(
        {"code_encoder": encoder},
        [],
        lambda step: None,
        steps_per_epoch=1,
        ema=["code_encoder"],
        update_statistics=fit,
        validate=lambda networks: figures,
    )


def _features(backbone: Backbone, pairs: Pairs, count: int) -> Iterator[ImageFeatures]:
    """Every other image is mirrored."""
    rows = pairs.spread(count)
    for start in range(0, len(rows), backbone.batch_size):
        images = to_tensor(read_rows(pairs.pixels, rows[start : start + backbone.batch_size]), pairs.device)
        images[1::2] = images[1::2].flip(-1)
        yield backbone(images)
