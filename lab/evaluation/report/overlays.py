"""Extra inputs as the report shows them: shapes to lay over an image, in hundredths of its side, and lines of text."""

import math
from collections.abc import Sequence
from typing import Any

from mirrorlab.corpus.extras.types import Extras, Region, Spot
from mirrorlab.runs.conditioning.generator import Overlay

CONFIDENT = 0.5
MOST_SPOTS = 8


def _shape(region: Region) -> dict[str, Any]:
    left, top, right, bottom = (round(100 * at, 1) for at in region.box or (0, 0, 1, 1))
    outlines = [" ".join(f"{100 * x:.1f},{100 * y:.1f}" for x, y in polygon) for polygon in region.outline]
    return {
        "label": region.label,
        "x": left,
        "y": top,
        "width": right - left,
        "height": bottom - top,
        "masks": outlines,
    }


def _graph(extras: Extras) -> dict[str, Any]:
    """Nodes on a circle, so that the drawing gives no place away."""
    turns = [2 * math.pi * number / len(extras.objects) for number in range(len(extras.objects))]
    places = [(round(50 - 30 * math.sin(turn), 1), round(52 - 38 * math.cos(turn), 1)) for turn in turns]
    edges: dict[tuple[int, int], list[str]] = {}
    for first, how, second in extras.relations:
        edges.setdefault((first, second), []).append(how)
    return {
        "nodes": [(region.label, *place) for region, place in zip(extras.objects, places, strict=True)],
        "edges": [(", ".join(words), *places[first], *places[second]) for (first, second), words in edges.items()],
    }


def shown(overlay: Overlay) -> dict[str, Any]:
    extras = overlay.extras
    return {
        "shapes": [] if overlay.as_graph else [_shape(region) for region in extras.objects if region.box],
        "with_masks": overlay.as_masks,
        "points": [(name, round(100 * x, 1), round(100 * y, 1)) for name, x, y in extras.keypoints],
        "graph": _graph(extras) if overlay.as_graph else None,
        "lines": [*(f"{question}: {answer}" for question, answer in extras.dialog[:10]), *extras.captions[:4]],
    }


def found(spots: Sequence[Spot]) -> dict[str, Any]:
    sure = [*spots[:1], *(spot for spot in spots[1:MOST_SPOTS] if spot.confidence >= CONFIDENT)]
    return shown(Overlay(Extras(tuple(Region(spot.phrase, spot.box) for spot in sure))))
