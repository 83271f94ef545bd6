"""Chooses the kind of export by the name that it is to have."""

from pathlib import Path

from mirrorlab.common.errors import InputError, log
from mirrorlab.common.outputs import Outputs
from mirrorlab.inference.export.card import model_card
from mirrorlab.inference.export.contents import contents_of
from mirrorlab.inference.export.onnx import as_onnx
from mirrorlab.inference.pipeline import Pipeline
from mirrorlab.runs.exported import pack
from mirrorlab.runs.folder import Run
from mirrorlab.runs.locate import HUB_FILE

CARD = "README.md"
ENDINGS = (".safetensors", ".onnx")


def export(pipeline: Pipeline, target: Path, *, with_captions: bool, with_hashes: bool, overwrite: bool) -> None:
    """With the weights as they are in memory."""
    run = Run.open(pipeline.components.run.path)  # anew, since it may have trained on
    run.index.pretrained |= pipeline.components.run.index.pretrained
    ending = target.suffix.lower()
    is_folder = ending not in ENDINGS
    if is_folder and ending[1:].isalpha() and not target.is_dir():
        raise InputError(f"An export ends in {' or '.join(ENDINGS)}, or is a folder for the Hub; {target} is neither.")
    if not any(map(run.holds, ("generator", "captioner", "damsm"))):
        raise InputError(f"{run.name} has no trained network yet, so there is nothing to export.")
    if ending == ".onnx" and (with_captions or with_hashes):
        raise InputError("An ONNX file holds neither captions nor hashes. Drop --with-captions and --with-hashes.")
    paths = [target / HUB_FILE, target / CARD] if is_folder else [target]
    inputs = [run.path, run.index.opened_from]
    outputs = Outputs(paths, inputs=inputs, overwrite=overwrite, option="FILE")
    if unfinished := [record.name for record in run.index.stages if not record.done]:
        log.warning("The %s stage is unfinished; its best weights so far are exported.", unfinished[0])
    if ending == ".onnx":
        outputs.write(target, as_onnx(pipeline))
        return
    contents = contents_of(run, pipeline.components, with_captions, with_hashes)
    outputs = Outputs(paths, inputs=[*inputs, *contents.local.values()], overwrite=overwrite, option="FILE")
    card = model_card(run, contents, target.resolve().name, with_captions) if is_folder else None
    outputs.write(paths[0], pack(contents))
    if card:
        outputs.write(paths[1], card)
    for name, path in contents.local.items():
        log.info("The export does not hold %s. Another machine needs a copy as %s beside it.", path, name)
