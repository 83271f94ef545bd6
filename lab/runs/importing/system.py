"""Which system a set of official files is, and the settings that describe it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mirrorlab.common.errors import InputError
from mirrorlab.runs.importing import dfgan, trees
from mirrorlab.runs.importing.files import BODY, GENERATOR, HEADS, IMAGE, TEXT, VERDICT, Network
from mirrorlab.shared_encoders.image import IMPORTED
from mirrorlab.shared_encoders.text import PRECOMPUTED

ATTENDING = ("attngan", "dmgan", "mirrorgan")
COCO_WORDS = 27_297


@dataclass(frozen=True)
class System:
    recipe: str
    preset: str
    settings: dict[str, Any]  # by dotted name, on top of those two
    judges: tuple[str, ...]  # the roles of the files that make up its discriminator; none if it was not given


def recognise(networks: Mapping[str, Network], vectors: Path | None) -> System:
    generator = networks.get(GENERATOR)
    recipe = "attngan"
    settings = {}
    if generator and generator.has("GBlocks."):
        recipe = "dfgan"
        settings = dfgan.measure(generator)
    elif generator:
        recipe = trees.recognise(generator, TEXT in networks)
        settings = trees.measure(generator)
    if recipe == "stackgan++":
        settings |= _precomputed(networks, vectors)
    else:
        settings |= _damsm(networks, vectors, settings.get("text.width"))
    coco = TEXT in networks and networks[TEXT].size("encoder.weight", 0) == COCO_WORDS
    judges = _judges(networks, recipe, len(settings.get("t2i.generator.widths", ())))
    if judges:
        first = networks[judges[0]]
        width = first.size("conv_img.weight", 0) if recipe == "dfgan" else trees.head_width(first, recipe)
        settings["t2i.discriminator.width"] = width
    return System(recipe, "paper-coco" if coco else "paper", settings, judges)


def _precomputed(networks: Mapping[str, Network], vectors: Path | None) -> dict[str, Any]:
    for role in networks.keys() & {TEXT, IMAGE}:
        raise InputError(f"StackGAN++ reads sentence vectors and has no DAMSM. Leave out {networks[role].path}.")
    if vectors is None:
        raise InputError(
            f"{networks[GENERATOR].path} is a StackGAN++, which reads precomputed sentence vectors. "
            "Add --vectors DATA/train/char-CNN-RNN-embeddings.pickle."
        )
    losses = {"words": 0.0, "sentence": 1.0}
    return {"text.encoder": PRECOMPUTED, "text.vectors": str(vectors), "encoders.losses": losses}


def _damsm(networks: Mapping[str, Network], vectors: Path | None, read: int | None) -> dict[str, Any]:
    """`read` is the width of text that the generator takes."""
    if vectors is not None:
        raise InputError("--vectors goes with a generator of StackGAN++, and none was given.")
    if TEXT not in networks:
        raise InputError("DAMSM's text encoder is missing. Add its file, such as text_encoder200.pth.")
    text = networks[TEXT]
    width = 2 * text.size("rnn.weight_hh_l0", 1)
    if read not in (None, width):
        raise InputError(f"{networks[GENERATOR].path} reads text of width {read}, but {text.path} gives {width}.")
    if GENERATOR not in networks and IMAGE not in networks:
        raise InputError("A text encoder alone makes no run. Add DAMSM's image encoder, a generator, or both.")
    settings = {"text.encoder": "bilstm", "text.width": width, "text.embedding": text.size("encoder.weight", 1)}
    return settings | ({"trunk.name": IMPORTED} if IMAGE in networks else {})


def _judges(networks: Mapping[str, Network], recipe: str, stages: int) -> tuple[str, ...]:
    needed = (BODY, VERDICT) if recipe == "dfgan" else HEADS[:stages]
    given = [role for role in networks if role in (*HEADS, BODY, VERDICT)]
    for role in given:
        if role not in needed or stages > len(HEADS):
            raise InputError(f"{networks[role].path} holds a {role}, but no generator that it belongs to was given.")
    if given and (lacking := [role for role in needed if role not in given]):
        raise InputError(f"The {lacking[0]} is missing. Give all of the discriminator's files, or none.")
    return needed if given else ()
