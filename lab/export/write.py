"""Chooses the kind of export by the name that it is to have."""

from pathlib import Path

from mirrorlab.corpus.errors import InputError, log
from mirrorlab.corpus.io.outputs import Outputs
from mirrorlab.export.card import model_card
from mirrorlab.export.onnx import as_onnx
from mirrorlab.pipeline import Pipeline
from mirrorlab.runs.exported import pack
from mirrorlab.runs.locate import HUB_FILE
from mirrorlab.training.checkpoints import digest

CARD = "README.md"
ENDINGS = (".safetensors", ".onnx")


def export(pipeline: Pipeline, target: Path, overwrite: bool) -> None:
    """With the weights as they are in memory."""
    run = pipeline.components.run
    ending = target.suffix.lower()
    is_folder = ending not in ENDINGS
    if is_folder and ending[1:].isalpha() and not target.is_dir():
        raise InputError(f"An export ends in {' or '.join(ENDINGS)}, or is a folder for the Hub; {target} is neither.")
    if not any(map(run.holds, ("generator", "captioner", "damsm"))):
        raise InputError(f"{run.path} has no trained network yet, so there is nothing to export.")
    paths = [target / HUB_FILE, target / CARD] if is_folder else [target]
    outputs = Outputs(paths, inputs=[run.path], overwrite=overwrite, option="FILE")
    if unfinished := [record.name for record in run.index.stages if not record.done]:
        log.warning("The %s stage is unfinished; its best weights so far are exported.", unfinished[0])
    if ending == ".onnx":
        outputs.write(target, as_onnx(pipeline))
        return
    weights = {name: network.state_dict() for name, network in pipeline.components.loaded().items()}
    outputs.write(paths[0], pack(run, weights))
    if is_folder:
        changed = any(digest(own) != digest(run.load_weights(name)) for name, own in weights.items())
        outputs.write(paths[1], model_card(run, target.resolve().name, changed))
