"""The weights of each of a run's components, from the official networks."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from mirrorlab.common.errors import InputError
from mirrorlab.runs.components import BUILDERS
from mirrorlab.runs.folder import Run
from mirrorlab.runs.importing import dfgan, encoders, trees
from mirrorlab.runs.importing.files import BODY, GENERATOR, IMAGE, TEXT, VERDICT, Network
from mirrorlab.runs.importing.moving import Move
from mirrorlab.runs.importing.system import System
from mirrorlab.runs.importing.words import Words
from mirrorlab.shared_encoders.image import IMPORTED, BackboneSettings

Movers = Mapping[str, Callable[[Move], None]]
"""By the role of the network that each reads."""


def convert(
    run: Run, system: System, networks: Mapping[str, Network], words: Words | None, align_corners: bool
) -> dict[str, dict[str, Tensor]]:
    """Each component is complete, and has the shapes that the run's settings call for."""
    plan: dict[str, Movers] = {}
    if words:
        text = partial(encoders.move_text_encoder, official=words.by_id, ours=run.vocabulary.words)
        plan["text_encoder"] = {TEXT: text}
    if IMAGE in networks:
        plan["trunk"] = {IMAGE: partial(encoders.move_backbone, align_corners=align_corners)}
        plan["damsm"] = {IMAGE: encoders.move_projections}
    if GENERATOR in networks:
        plan["generator"], judges = _gan_movers(system)
        plan |= {"discriminator": judges} if system.judges else {}
    outline = _outliner(run)
    components = {}
    for name, movers in plan.items():
        wanted = outline(name).state_dict()
        weights: dict[str, Tensor] = {}
        for role, mover in movers.items():
            move = Move(networks[role], wanted)
            mover(move)
            weights |= move.done()
        if wanted.keys() - weights.keys():
            paths = ", ".join(dict.fromkeys(str(networks[role].path) for role in movers))
            raise InputError(f"The {name} in {paths} has too few layers for the other files.")
        components[name] = weights
    return components


def _gan_movers(system: System) -> tuple[Movers, Movers]:
    if system.recipe == "dfgan":
        return {GENERATOR: dfgan.move_generator}, {BODY: dfgan.move_body, VERDICT: dfgan.move_verdict}
    heads = {role: partial(trees.move_head, system=system.recipe, stage=n) for n, role in enumerate(system.judges)}
    return {GENERATOR: partial(trees.move_generator, system=system.recipe)}, heads


def _outliner(run: Run) -> Callable[[str], Any]:
    """Builds components with shapes but no values. No imported discriminator reads a backbone, so none is fetched."""
    settings = run.settings
    if settings.trunk.name != IMPORTED:
        settings = settings.model_copy(update={"trunk": BackboneSettings()})

    @cache
    def outline(name: str) -> Any:
        with torch.device("meta"):
            return BUILDERS[name](settings, run.vocabulary, outline)

    return outline
