"""Fine-tunes the built-in model on a few hundred captioned images, and exports it as one file.

python fine_tune.py my-folder mine.safetensors
"""

import sys
from pathlib import Path

import mirrorlab


def fine_tune(data: Path, file: Path, steps: int = 500) -> Path:
    """So few captions would only spoil the encoders and the captioner, so those stay frozen."""
    settings = {"encoders.frozen": True, "caption.frozen": True, "report.write": False}
    run = mirrorlab.run(data, file.with_suffix(""), start_from="builtin", steps=steps, settings=settings)
    return mirrorlab.load(run).export(file)


if __name__ == "__main__":
    exported = fine_tune(Path(sys.argv[1]), Path(sys.argv[2]))
    model = mirrorlab.load(exported)  # on any machine: it needs neither the run nor the data
    image = model.generate("a pink flower with a yellow center")
    image.save(exported.with_suffix(".png"))
    print(model.caption(image))
