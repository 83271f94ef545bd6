"""The published formats of extras: COCO's instances, CUB's parts, Visual Genome, VisDial and VQA."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from mirrorlab.common.errors import InputError, log
from mirrorlab.common.text import read_json, read_text
from mirrorlab.corpus.extras.parse import parse_extras
from mirrorlab.corpus.extras.types import NEEDS, Corners, Extras, Region, relation_of
from mirrorlab.corpus.formats.attngan import cub_boxes
from mirrorlab.corpus.formats.entries import as_text
from mirrorlab.corpus.vocabulary import has_words

Size = tuple[float, float]
INSTANCES = r"instances.*\.json"
MODEL_LABELLED = "model-labelled"


@dataclass(frozen=True)
class Noted:
    """Extras as a file has them. Their lengths fit an image of `size`, or without one, the image's own pixels."""

    extras: Extras
    size: Size | None = None


Notes = dict[str, Noted]
"""By image id or name."""


def _corners(left: float, top: float, width: float, height: float) -> Corners:
    return float(left), float(top), float(left) + float(width), float(top) + float(height)


def _tidy(text: object) -> str:
    return " ".join(as_text(text).split())


def read_instances(path: Path) -> Notes:
    """Crowds are left out. Each object is related to the next by their boxes, and is a region under its own name."""
    coco = read_json(path)
    if isinstance(info := coco.get("info"), dict) and info.get("origin") == MODEL_LABELLED:
        log.info("The boxes in %s are %s.", path.name, MODEL_LABELLED)
    found = defaultdict(list)
    names = {as_text(kind["id"]): _tidy(kind["name"]) for kind in coco["categories"]}
    for note in coco["annotations"]:
        if not note.get("iscrowd"):
            polygons = note.get("segmentation") if isinstance(note.get("segmentation"), list) else []
            outline = tuple(tuple(zip(flat[::2], flat[1::2], strict=True)) for flat in polygons if len(flat) >= 6)
            region = Region(names[as_text(note["category_id"])], _corners(*note["bbox"]), outline)
            found[as_text(note["image_id"])].append(region)
    notes = {}
    for image in coco["images"]:
        objects = tuple(sorted(found[as_text(image["id"])], key=lambda region: -region.area))
        boxes = pairwise(region.box for region in objects if region.box)
        relations = tuple((number, relation_of(*pair), number + 1) for number, pair in enumerate(boxes))
        size = (image["width"], image["height"]) if image.get("width") and image.get("height") else None
        notes[as_text(image.get("file_name") or image["id"])] = Noted(Extras(objects, relations, regions=objects), size)
    return notes


def read_cub(path: Path) -> Notes:
    """`path` is bounding_boxes.txt. Hidden parts are left out."""
    points = defaultdict(list)
    parts = path.with_name("parts")
    if (parts / "part_locs.txt").is_file():
        names = dict(line.strip().split(None, 1) for line in read_text(parts / "parts.txt").split("\n") if line.strip())
        for line in filter(str.strip, read_text(parts / "part_locs.txt").split("\n")):
            number, part, x, y, visible = line.replace(",", ".").split()
            if float(visible):
                points[number].append((names[part], float(x), float(y)))
    return {
        name: Noted(Extras((Region("bird", _corners(*box)),), keypoints=tuple(points[number])))
        for number, (name, box) in cub_boxes(path).items()
    }


def _genome(extras_of: Callable[[dict[str, Any]], Extras], path: Path) -> Notes:
    """Each of Visual Genome's files has a record for each image, which `extras_of` reads."""
    listed = read_json(beside) if (beside := path.with_name("image_data.json")).is_file() else []
    sizes = {as_text(one.get("image_id", one.get("id"))): (one["width"], one["height"]) for one in listed}
    images = {as_text(image.get("image_id", image.get("id"))): image for image in read_json(path)}
    return {key: Noted(extras_of(image), sizes.get(key)) for key, image in images.items()}


def _genome_object(note: Mapping[str, Any]) -> Region:
    name = _tidy(note.get("name") or note["names"][0]).lower()
    return Region(name, _corners(note["x"], note["y"], note["w"], note["h"]))


def _objects(image: dict[str, Any]) -> Extras:
    return Extras(tuple(map(_genome_object, image["objects"])))


def _graph(image: dict[str, Any]) -> Extras:
    objects: dict[Region, int] = {}
    relations = []
    for note in image["relationships"]:
        ends = [objects.setdefault(_genome_object(note[end]), len(objects)) for end in ("subject", "object")]
        relations.append((ends[0], _tidy(note["predicate"]).lower(), ends[1]))
    return Extras(tuple(objects), tuple(dict.fromkeys(relations)))


def _phrases(image: dict[str, Any]) -> Extras:
    regions = []
    for note in image["regions"]:
        if has_words(phrase := _tidy(note["phrase"])):
            regions.append(Region(phrase, _corners(note["x"], note["y"], note["width"], note["height"])))
    return Extras(regions=tuple(regions))


def _questions(image: dict[str, Any]) -> Extras:
    return Extras(dialog=tuple((_tidy(note["question"]), _tidy(note["answer"])) for note in image["qas"]))


def read_visdial(path: Path) -> Notes:
    """Questions and answers are numbers in two lists. The test set's unanswered questions are left out."""
    data = read_json(path)["data"]
    notes = {}
    for talk in data["dialogs"]:
        turns = [turn for turn in talk["dialog"] if "answer" in turn]
        said = ((_tidy(data["questions"][turn["question"]]), _tidy(data["answers"][turn["answer"]])) for turn in turns)
        notes[as_text(talk["image_id"])] = Noted(Extras(dialog=tuple(said)))
    return notes


def read_vqa(path: Path) -> Notes:
    """`path` holds the questions. Each gets its commonest answer, from the annotations' file beside it."""
    files = [other for other in sorted(path.parent.glob("*.json")) if "annotations" in other.name.lower()]
    part = next((word for word in ("train", "val") if word in path.name.lower()), "")
    if not (files := [other for other in files if part in other.name.lower()]):
        raise InputError(f"{path} needs VQA's annotations file, with the answers, beside it.")
    answers = {}
    dialogs = defaultdict(list)
    for note in read_json(files[0])["annotations"]:
        said = [_tidy(answer["answer"]) for answer in note["answers"]]
        answers[as_text(note["question_id"])] = max(said, key=said.count)
    for asked in read_json(path)["questions"]:
        if answer := answers.get(as_text(asked["question_id"])):
            dialogs[as_text(asked["image_id"])].append((_tidy(asked["question"]), answer))
    return {key: Noted(Extras(dialog=tuple(dialog))) for key, dialog in dialogs.items()}


def read_own(path: Path) -> Notes:
    if not isinstance(written := read_json(path), dict):
        raise InputError(f"{path} must map each image's name to its extras.")
    return {key: Noted(parse_extras(one, f"{path} ({key})", path.parent), (1, 1)) for key, one in written.items()}


@dataclass(frozen=True)
class Format:
    title: str
    files: str  # a pattern of their names
    read: Callable[[Path], Notes]
    serves: tuple[str, ...]

    def notes(self, path: Path) -> Notes:
        try:
            return self.read(path)
        except InputError:
            raise
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            raise InputError(f"{path} does not hold {self.title}: {cause}.") from error


_BOXES = ("place", "layout", "labels")
_MASKS = ("masks", "sparse masks", "training masks")
_DIALOGS = ("dialog", "questions", "training questions")
_GRAPHS = ("graph", "abstract graph", "pairs")
FORMATS = (
    Format("extras", r"extras\.json", read_own, tuple(name for name, need in NEEDS.items() if need.fields)),
    Format("CUB's boxes and parts", r"bounding_boxes\.txt", read_cub, _BOXES),
    Format("Visual Genome's relationships", r"relationships\.json", partial(_genome, _graph), _GRAPHS),
    Format("Visual Genome's regions", r"region_descriptions\.json", partial(_genome, _phrases), ("regions",)),
    Format("COCO's instances", INSTANCES, read_instances, (*_BOXES, *_MASKS, *_GRAPHS, "regions")),
    Format("Visual Genome's objects", r"objects\.json", partial(_genome, _objects), _BOXES),
    Format("VisDial's dialogs", r"visdial_(?!.*dense).*\.json", read_visdial, _DIALOGS),
    Format("VQA's questions", r"(?!.*test)(?:.*_)?questions\.json", read_vqa, _DIALOGS),
    Format("Visual Genome's questions", r"question_answers\.json", partial(_genome, _questions), _DIALOGS),
)
"""Where several speak of one image, the first counts."""
