"""Chooses a run's conditioning, by what its networks declare as their `needs`."""

from mirrorlab.caption.models import CAPTIONERS
from mirrorlab.conditioning.captioner import CaptionerConditioning
from mirrorlab.conditioning.change import Change
from mirrorlab.conditioning.edit import Edit
from mirrorlab.conditioning.generator import GeneratorConditioning
from mirrorlab.conditioning.inpaint import Inpaint
from mirrorlab.conditioning.layout import Graph, Layout, Masks, Place
from mirrorlab.conditioning.regions import Regions, Relations
from mirrorlab.conditioning.story import Story
from mirrorlab.conditioning.style import Style
from mirrorlab.conditioning.texts import Captions, Dialog
from mirrorlab.runs.components import Components

OF_GENERATORS: dict[str | None, type[GeneratorConditioning]] = {
    kind.need: kind
    for kind in (GeneratorConditioning, Place, Layout, Masks, Graph, Dialog, Captions, Story, Edit, Inpaint)
}
OF_CAPTIONERS: dict[str | None, type[CaptionerConditioning]] = {
    kind.need: kind for kind in (CaptionerConditioning, Relations, Regions, Style, Change)
}


def generator_conditioning(components: Components) -> GeneratorConditioning:
    settings = components.run.settings
    return OF_GENERATORS[settings.needs if settings.task == "t2i" else None](components)


def captioner_conditioning(components: Components) -> CaptionerConditioning:
    return OF_CAPTIONERS[CAPTIONERS[components.run.settings.caption.model].needs](components)
