"""`evaluate` and `score images` describe the same real images in different entries. This finds what they share."""

from collections.abc import Iterable, Mapping
from typing import Any

from mirrorlab.eval.metric import ImageMetric, Input, Role

Terms = dict[str, Any]
_WHERE_KNOWN = ("examples", "split", "picture_size", "reference_digest", "captions_digest", "paired_by", "judge")
"""Entries that a command states only where it knows them. Two values conflict; a value and silence do not."""
_REFERENCE_DEPARTURES = ("a reference other than", "real images instead of")


def in_common_terms(metric: ImageMetric, systems: Mapping[str, Terms]) -> dict[str, Terms]:
    """Each system's terms, without the differences that do not bear on the number."""
    common = {system: _with_plain_reference(own) for system, own in systems.items()}
    every = list(common.values())
    by_content = _all_state("reference_digest", every) or _all_state("reference_statistics", every)
    against_real = bool(metric.needs & (Input.REAL | Input.STATISTICS))
    if against_real and not (by_content or _all_state("examples", every)):
        return common  # nothing shows that the real images are the same
    if by_content or not (against_real or metric.network is Role.MATCHING):
        for own in every:
            own.pop("real_framing", None)
            _drop_reference_departures(own)
    for key in _WHERE_KNOWN:
        values = [own[key] for own in every if key in own]
        if all(value == values[0] for value in values):
            for own in every:
                own.pop(key, None)
    return common


def _all_state(key: str, every: Iterable[Terms]) -> bool:
    return all(own.get(key) for own in every)


def _with_plain_reference(terms: Terms) -> Terms:
    """A digest stands for the reference, whatever its folder or file is called."""
    own = dict(terms)
    title = str(own.get("reference"))
    if own.get("reference_digest"):
        own.pop("reference", None)
        if title.lower().endswith(".npz"):
            own["reference_statistics"] = own.pop("reference_digest")
    elif title.startswith("statistics "):
        own["reference_statistics"] = own.pop("reference").removeprefix("statistics ")
    return own


def _drop_reference_departures(own: Terms) -> None:
    if isinstance(departures := own.get("departures"), list):
        own["departures"] = [one for one in departures if not any(part in str(one) for part in _REFERENCE_DEPARTURES)]
        if not own["departures"]:
            del own["departures"]
