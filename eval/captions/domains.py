"""nocaps' tables: each score on the images whose objects training covered fully, partly, or not at all."""

from collections.abc import Mapping
from pathlib import Path

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.formats.object_files import read_image_list

DOMAINS = ("in-domain", "near-domain", "out-domain")


def read_domains(path: Path) -> dict[str, str]:
    """Each image's domain, by id, from the `images` of a nocaps file."""
    domains = {}
    for image in read_image_list(path):
        name = str(image.domain).lower().replace("_", "-").replace("-of-", "-")
        if name not in DOMAINS:
            raise InputError(
                f"{path}: image {image.id} has the domain {image.domain!r}, not one of {', '.join(DOMAINS)}. "
                "nocaps gives the domains in its file of validation captions."
            )
        domains[str(image.id)] = name
    return domains


def domain_table(values: Mapping[str, float]) -> str:
    """Of scores named METRIC and METRIC/DOMAIN; × 100, as nocaps prints them."""
    metrics = [name for name in values if any(f"{name}/{domain}" in values for domain in DOMAINS)]
    rows = [["× 100", *metrics]]
    for domain in (*DOMAINS, ""):
        cells = [values.get(f"{metric}/{domain}".rstrip("/")) for metric in metrics]
        rows.append([domain or "entire", *("-" if cell is None else f"{100 * cell:.1f}" for cell in cells)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows)
