"""The generators by name."""

from dataclasses import dataclass
from typing import Any

from mirrorlab.t2i.conditional.manigan import Editor
from mirrorlab.t2i.conditional.objgan import ObjectDriven
from mirrorlab.t2i.conditional.pathways import ObjectPathways, WhatWhere
from mirrorlab.t2i.conditional.sg2im import SceneGraphGenerator
from mirrorlab.t2i.conditional.storygan import StoryGenerator
from mirrorlab.t2i.conditional.texts import ChatPainter, RichFeatures
from mirrorlab.t2i.generators.dcgan import TransposedGenerator, WideTransposedGenerator
from mirrorlab.t2i.generators.dfgan import DeepFusionGenerator
from mirrorlab.t2i.generators.hdgan import NestedGenerator
from mirrorlab.t2i.generators.stacked import StackedGenerator
from mirrorlab.t2i.generators.stackgan import Redrawer, Sketcher
from mirrorlab.t2i.generators.xmcgan import SelfModulatedGenerator


@dataclass(frozen=True)
class Kind:
    """Each class takes the settings, the image size and the text width. With a `sketcher`, `main` takes that too."""

    main: Any
    sketcher: Any = None  # trained first, in a stage of its own
    planned: bool = False  # a planner, trained in a stage of its own, makes the layouts that are not given


GENERATORS = {
    "stacked": Kind(StackedGenerator),
    "two-stage": Kind(Redrawer, sketcher=Sketcher),
    "deep-fusion": Kind(DeepFusionGenerator),
    "transposed": Kind(TransposedGenerator),
    "wide-transposed": Kind(WideTransposedGenerator),
    "nested": Kind(NestedGenerator),
    "self-modulated": Kind(SelfModulatedGenerator),
    "what-where": Kind(WhatWhere),
    "object-pathways": Kind(ObjectPathways),
    "object-driven": Kind(ObjectDriven, planned=True),
    "scene-graph": Kind(SceneGraphGenerator),
    "dialog": Kind(ChatPainter),
    "several-captions": Kind(RichFeatures),
    "story": Kind(StoryGenerator),
    "editing": Kind(Editor),
}
