"""Chooses a run's conditioning, by what its networks declare as their `needs`."""

from mirrorlab.caption.models import CAPTIONERS
from mirrorlab.runs.components import Components
from mirrorlab.runs.conditioning.abstract_graph import AbstractGraph
from mirrorlab.runs.conditioning.captioner import CaptionerConditioning
from mirrorlab.runs.conditioning.change import Change
from mirrorlab.runs.conditioning.edit import Edit
from mirrorlab.runs.conditioning.generator import GeneratorConditioning
from mirrorlab.runs.conditioning.inpaint import Inpaint
from mirrorlab.runs.conditioning.layout import Graph, Labels, Layout, Masks, Place, SparseMasks, TrainingMasks
from mirrorlab.runs.conditioning.regions import Pairs, Regions, Relations
from mirrorlab.runs.conditioning.story import Story
from mirrorlab.runs.conditioning.style import Style
from mirrorlab.runs.conditioning.texts import Captions, Dialog, Questions, TrainingQuestions

OF_GENERATORS: dict[str | None, type[GeneratorConditioning]] = {
    kind.need: kind
    for kind in (
        GeneratorConditioning,
        *(Place, Layout, Labels, Masks, SparseMasks, TrainingMasks, Graph),
        *(Dialog, Questions, TrainingQuestions, Captions, Story),
        *(Edit, Inpaint),
    )
}
OF_CAPTIONERS: dict[str | None, type[CaptionerConditioning]] = {
    kind.need: kind for kind in (CaptionerConditioning, Relations, Regions, Pairs, AbstractGraph, Style, Change)
}


def generator_conditioning(components: Components) -> GeneratorConditioning:
    settings = components.run.settings
    return OF_GENERATORS[settings.needs if settings.task == "t2i" else None](components)


def captioner_conditioning(components: Components) -> CaptionerConditioning:
    return OF_CAPTIONERS[CAPTIONERS[components.run.settings.caption.model].needs](components)
