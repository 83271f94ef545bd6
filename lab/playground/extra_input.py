"""The field in which a visitor gives a generator its extra input."""

import json
from dataclasses import dataclass

from mirrorlab.corpus.extras.types import NEEDS
from mirrorlab.runs.conditioning.generator import GeneratorConditioning

_BOX = "A box is [left, top, right, bottom], in fractions of the image's side from its top left corner."
_OBJECTS = '{"objects": [{"label": "red circle", "box": [0.1, 0.1, 0.4, 0.4]}]}'
SAMPLES_AND_HINTS = {
    "place": ('{"box": [0.1, 0.1, 0.5, 0.5]}', f"It says where the object goes. {_BOX}"),
    "layout": (_OBJECTS, f"Each object has a label and a box. {_BOX}"),
    "masks": (
        _OBJECTS,
        f'Each object has a label and a box, and may have a "mask", which is a list of [x, y] points. {_BOX} '
        "If you leave the field empty, the model plans the layout.",
    ),
    "labels": (
        '{"objects": [{"label": "red circle"}, {"label": "blue square"}]}',
        f"Each object has a label. The model places those that have no box. {_BOX}",
    ),
    "sparse masks": (
        _OBJECTS,
        f'Each object has a label and a box, and may have a "mask", which is a list of [x, y] points. {_BOX}',
    ),
    "questions": (
        '{"dialog": [["what colour", "red"], ["which shape", "circle"]]}',
        "Each pair is a question about the image and its answer. They take the place of the caption.",
    ),
    "graph": (
        '{"objects": [{"label": "red circle"}, {"label": "blue square"}], "relations": [[0, "above", 1]]}',
        "Each object has a label. A relation is [subject, predicate, object], and counts the objects from 0.",
    ),
    "dialog": ('{"dialog": [["what colour", "red"]]}', "Each pair is a question about the image and its answer."),
    "captions": (
        '{"captions": ["something red", "it is in the top left"]}',
        "These are further captions of the same image.",
    ),
    "story": (
        '{"story": ["a red square starts top left", "it moves top right"]}',
        "Each sentence gives one frame. The story takes the place of the caption.",
    ),
}


@dataclass(frozen=True)
class ExtraInputField:
    what: str
    sample: str
    hint: str
    suffices: bool  # images can be generated from it without a caption
    in_sequences: bool


def field_of(conditioning: GeneratorConditioning) -> ExtraInputField | None:
    """None for a generator that takes nothing as JSON."""
    if not (conditioning.need and conditioning.given_fields):
        return None
    sample, hint = SAMPLES_AND_HINTS.get(conditioning.need, ("{}", "It is written as for `generate --given`."))
    if "keypoints" in conditioning.given_fields and (names := conditioning.run.index.names):
        points = json.dumps({names[0]: [0.2, 0.3]}, ensure_ascii=False)
        hint += f' You may add "keypoints": {points}, each as [x, y]. This model knows {", ".join(names)}.'
    suffices = bool(conditioning.from_user([], conditioning.read_given(json.loads(sample))))
    return ExtraInputField(NEEDS[conditioning.need].what, sample, hint, suffices, conditioning.in_sequences)
