"""From an image's detections to the constraints on its caption, by the rules of nocaps (Agrawal et al. 2019)."""

import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

from mirrorlab.caption.decoding.constraints import MOST_PHRASES, MOST_WORDS, Constraints, Phrase
from mirrorlab.caption.words import plural
from mirrorlab.corpus.extras.types import overlap
from mirrorlab.corpus.formats.object_files import Detection
from mirrorlab.corpus.vocabulary import tokenize

OVERLAP = 0.85
NEEDED = 2
_PARTS_OF_PEOPLE = "arm beard body ear eye face foot hair hand head leg mouth nose"
_SELDOM_SAID = """auto_part bathroom_accessory bicycle_wheel building clothing door_handle fashion_accessory footwear
    hiking_equipment land_vehicle mammal personal_care plant plumbing_fixture seat_belt skull sports_equipment tire tree
    vehicle_registration_plate wheel"""
BLACKLIST = frozenset(
    [f"human {part}" for part in _PARTS_OF_PEOPLE.split()]
    + [name.replace("_", " ") for name in _SELDOM_SAID.split()]
    + ["person", "man", "woman", "boy", "girl"]
)
"""The 39 classes that nocaps leaves out: parts, and those that captions name either seldom or anyway."""
SAID_AS = {
    **{"sports ball": "ball", "dining table": "table", "kitchen & dining room table": "table"},
    **{"luggage and bags": "luggage", "power plugs and sockets": "plugs", "salt and pepper shakers": "shakers"},
}


@dataclass(frozen=True)
class ObjectFilter:
    least_score: float = 0.0
    general: Mapping[str, Set[str]] = field(default_factory=dict)  # each class's more general classes
    forms: Mapping[str, Sequence[str]] = field(default_factory=dict)  # otherwise a name's last word may be plural

    def names(self, detections: Sequence[Detection]) -> list[str]:
        """The most confident, without the blacklisted, and without "animal" where "dog" has nearly the same box."""
        able = [one for one in detections if one.score >= self.least_score and one.name not in BLACKLIST]

        def suppressed(one: Detection) -> bool:
            finer = (other for other in able if one.name in self.general.get(other.name, ()))
            return any(overlap(one.box, other.box) >= OVERLAP for other in finer if other.name != one.name)

        kept = sorted((one for one in able if not suppressed(one)), key=lambda one: -one.score)
        return list(dict.fromkeys(one.name for one in kept[:MOST_PHRASES]))

    def _phrase(self, name: str) -> Phrase:
        words = tokenize(re.sub(r"\(.*\)", "", SAID_AS.get(name, name)))[-MOST_WORDS:]
        usual = {word: [plural(word)] for word in words[-1:]}
        return tuple(frozenset([word, *self.forms.get(word, usual.get(word, ()))]) for word in words)

    def constraints(self, detections: Sequence[Detection]) -> Constraints:
        phrases = tuple(dict.fromkeys(filter(None, map(self._phrase, self.names(detections)))))
        return Constraints(phrases, min(NEEDED, len(phrases)))
