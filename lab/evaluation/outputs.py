"""The prompts and images of a scoring as files, so that another system can take the same test."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from mirrorlab.common.errors import InputError
from mirrorlab.common.outputs import Outputs
from mirrorlab.corpus.io.sources import OnDisk
from mirrorlab.eval.images.pixels import as_rgb
from mirrorlab.evaluation.samples import Samples


class ScoredFiles:
    """Made before the scoring, it refuses a folder in which a file of the user's would be lost."""

    def __init__(self, samples: Samples, folder: Path, overwrite: bool) -> None:
        real = samples.reference.images
        if real is None:
            raise InputError("--out writes generated images, and this scoring generates none.")
        self.samples = samples
        self.listing = folder / "generated" / "captions.txt"
        self.generated = [folder / "generated" / f"{row:05d}.png" for row in range(len(samples.prompts))]
        self.real = {folder / "real" / f"{row:05d}.png": image for row, image in enumerate(real.images)}
        paths = {self.listing, *self.generated, *self.real}
        images = (example.image for split in samples.data.corpus.splits.values() for example in split)
        inputs = [image.path for image in images if isinstance(image, OnDisk)]
        self.outputs = Outputs(sorted(paths), inputs=inputs, overwrite=overwrite)
        self.earlier = sorted(
            {path for part in ("generated", "real") for path in (folder / part).glob("*.png")} - paths
        )
        if others := [path for path in self.earlier if not self.outputs.is_own(path)]:
            raise InputError(f"{others[0]} is not of this test, and would be scored with it. Name another --out.")

    def write(self) -> None:
        self.outputs.remove_earlier([*self.earlier, *self.generated])
        self.outputs.write(self.listing, "".join(f"{caption}\n" for _, caption in self.samples.prompts))
        for path, pixels in zip(self.generated, self.samples.generated, strict=True):
            self._write_image(path, Image.fromarray(np.asarray(pixels)))
        for path, image in self.real.items():
            self._write_image(path, as_rgb(image))

    def _write_image(self, path: Path, image: Image.Image) -> None:
        image.save(buffer := io.BytesIO(), "PNG")
        self.outputs.write(path, buffer.getvalue())
