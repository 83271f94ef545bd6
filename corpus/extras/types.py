"""What may come with an image beside its captions. Lengths are shares of a side; y points down."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from mirrorlab.corpus.io.sources import ImageSource
from mirrorlab.corpus.vocabulary import tokenize

Corners = tuple[float, float, float, float]
"""Left, top, right and bottom."""
Polygon = tuple[tuple[float, float], ...]
SMALLEST = 0.02  # of the frame's side; what shows less of itself is dropped


@dataclass(frozen=True, slots=True)
class Region:
    label: str
    box: Corners | None = None  # only the objects of a scene graph go without
    outline: tuple[Polygon, ...] = ()

    @property
    def area(self) -> float:
        return 0.0 if self.box is None else (self.box[2] - self.box[0]) * (self.box[3] - self.box[1])


class Spot(NamedTuple):
    """A region that a dense captioner found."""

    phrase: str
    box: Corners
    confidence: float


@dataclass(frozen=True, slots=True)
class Extras:
    objects: tuple[Region, ...] = ()
    relations: tuple[tuple[int, str, int], ...] = ()  # subject, predicate and object, by position in `objects`
    keypoints: tuple[tuple[str, float, float], ...] = ()  # name, x and y
    dialog: tuple[tuple[str, str], ...] = ()  # questions with their answers
    captions: tuple[str, ...] = ()  # beside the one that is asked for
    story: tuple[str, ...] = ()  # a sentence for each frame ...
    frame: int = 0  # ... of which this image is one
    regions: tuple[Region, ...] = ()  # labelled with phrases
    styles: tuple[str, ...] = ()  # one for each caption
    after: ImageSource | None = None  # the same view, later
    described: tuple[str, ...] = ()  # what the image shows, where its captions speak of something else

    @property
    def conversation(self) -> str:
        return " ".join(f"{question} {answer}" for question, answer in self.dialog)

    @property
    def story_so_far(self) -> str:
        return " ".join(self.story[: self.frame + 1])

    def sentences(self) -> tuple[str, ...]:
        """Further texts that are true of the whole image, which the shared encoders learn from."""
        return tuple(filter(None, (self.conversation, self.story_so_far, *self.described)))

    def texts(self) -> Iterator[str]:
        """All whose words a vocabulary should know."""
        yield from self.sentences()
        yield from (region.label for region in (*self.objects, *self.regions))
        yield from (predicate for _, predicate, _ in self.relations)

    def keeping(self, kept: list[int]) -> "Extras":
        """With only these objects, in this order, and the relations among them."""
        place = {old: new for new, old in enumerate(kept)}
        relations = tuple((place[a], how, place[b]) for a, how, b in self.relations if a in place and b in place)
        return replace(self, objects=tuple(self.objects[number] for number in kept), relations=relations)

    def largest(self, count: int) -> "Extras":
        by_size = sorted(range(len(self.objects)), key=lambda number: -self.objects[number].area)
        return self if len(by_size) <= count else self.keeping(sorted(by_size[:count]))

    def framed(self, window: Corners) -> "Extras":
        """As seen in a `window`, given in the same units. What lies outside is cut off."""

        def moved(x: float, y: float) -> tuple[float, float]:
            return (x - window[0]) / (window[2] - window[0]), (y - window[1]) / (window[3] - window[1])

        def cut(region: Region) -> Region | None:
            if region.box is None:
                return None
            left, top, right, bottom = (
                min(max(at, 0.0), 1.0) for at in moved(*region.box[:2]) + moved(*region.box[2:])
            )
            outline = tuple(tuple(moved(*point) for point in polygon) for polygon in region.outline)
            shows = min(right - left, bottom - top) >= SMALLEST
            return Region(region.label, (left, top, right, bottom), outline) if shows else None

        objects = [cut(region) for region in self.objects]
        points = [(name, *moved(x, y)) for name, x, y in self.keypoints]
        return replace(
            self.keeping([number for number, region in enumerate(objects) if region]),
            objects=tuple(filter(None, objects)),
            regions=tuple(filter(None, map(cut, self.regions))),
            keypoints=tuple(point for point in points if 0 <= point[1] <= 1 and 0 <= point[2] <= 1),
        )


NONE = Extras()


@dataclass(frozen=True)
class Need:
    """What a system takes beside a caption or an image."""

    what: str
    fields: tuple[str, ...] = ()  # of `Extras`, that it reads
    met: Callable[[Extras], object] = lambda extras: True  # by a training image
    sources: str = ""
    spatial: bool = False  # mirroring or cropping an image would contradict it


_LAYOUT = Need(
    "labelled boxes", ("objects",), lambda extras: extras.objects, "COCO's instances or Visual Genome", spatial=True
)
_MASKS = Need(
    "labelled masks",
    ("objects",),
    lambda extras: any(region.outline for region in extras.objects),
    "COCO's instances",
    spatial=True,
)
_DIALOG = Need("a dialog", ("dialog",), lambda extras: extras.dialog, "VisDial, VQA or Visual Genome")
NEEDS: Mapping[str, Need] = {
    "place": Need(
        "a box or keypoints",
        ("objects", "keypoints"),
        lambda extras: extras.objects or extras.keypoints,
        "CUB's bounding_boxes.txt and parts, or COCO's instances",
        spatial=True,
    ),
    "layout": _LAYOUT,
    "labels": replace(_LAYOUT, what="labelled objects"),
    "masks": _MASKS,
    "sparse masks": _MASKS,
    "training masks": _MASKS,
    "graph": Need(
        "a scene graph",
        ("objects", "relations"),
        lambda extras: extras.objects,
        "Visual Genome or COCO's instances",
        spatial=True,
    ),
    "dialog": _DIALOG,
    "questions": replace(_DIALOG, what="questions with answers"),
    "training questions": replace(_DIALOG, what="questions with answers"),
    "captions": Need("several captions"),
    "story": Need("a story", ("story", "frame"), lambda extras: extras.story, spatial=True),
    "picture": Need("an image to edit"),
    "hole": Need("an image to fill in"),
    "relations": Need("related objects"),
    "regions": Need("regions with phrases", ("regions",), lambda extras: extras.regions, "Visual Genome or COCO"),
    "pairs": Need(
        "relations between boxes", ("objects", "relations"), lambda extras: extras.relations, "Visual Genome or COCO"
    ),
    "abstract graph": Need(
        "an abstract scene graph", ("objects", "relations"), lambda extras: extras.objects, "Visual Genome or COCO"
    ),
    "style": Need("a style", ("styles",), lambda extras: extras.styles, "a table's style column"),
    "change": Need("a later image", ("after",), lambda extras: extras.after, "Spot-the-Diff's ID_2 files"),
}


def overlap(first: Sequence[float], second: Sequence[float]) -> float:
    """Intersection over union."""
    width, height = (max(min(first[n + 2], second[n + 2]) - max(first[n], second[n]), 0) for n in (0, 1))
    areas = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (first, second))
    return width * height / max(areas - width * height, 1e-9)


def name_and_attributes(label: str) -> tuple[str, list[str]]:
    """A label's last word names the object, and each word before it is an attribute."""
    *attributes, name = tokenize(label) or [label]
    return name, attributes


def enclosing(first: Sequence[float], second: Sequence[float]) -> Corners:
    return min(first[0], second[0]), min(first[1], second[1]), max(first[2], second[2]), max(first[3], second[3])


def relation_of(first: Corners, second: Corners) -> str:
    """Johnson et al. 2018's six, from boxes alone: the first is this of the second."""
    if all(first[side] <= second[side] and first[side + 2] >= second[side + 2] for side in (0, 1)):
        return "surrounding"
    if all(first[side] >= second[side] and first[side + 2] <= second[side + 2] for side in (0, 1)):
        return "inside"
    across, down = (first[side] + first[side + 2] - second[side] - second[side + 2] for side in (0, 1))
    if abs(across) >= abs(down):
        return "right of" if across > 0 else "left of"
    return "below" if down > 0 else "above"
