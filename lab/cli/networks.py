"""The options that choose a protocol and the metrics' networks, for `evaluate` and `score images`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from mirrorlab.common.errors import InputError

PROTOCOLS = "mirrorlab, oxford-102, dmgan-cub, dmgan-coco, dfgan-cub or dfgan-coco."
NETWORKS = (
    "inception, inception-clean, inception-torchvision, dinov2, resnet50 or timm/MODEL; clip, siglip or the Hub name "
    "of a CLIP-like model; alex or vgg for LPIPS; yolo or detr for SOA. Several may be given."
)
Networks = Annotated[list[str] | None, typer.Option(metavar="NAME", help=NETWORKS)]
Weights = Annotated[
    list[str] | None,
    typer.Option(
        metavar="FILE", help="The network's weights: a file, a folder or a Hub name. With several, NETWORK=FILE."
    ),
]


def by_network(weights: list[str] | None) -> dict[str, str]:
    """NETWORK=FILE entries; a bare file goes under "". A file that exists may have "=" in its name."""
    found: dict[str, str] = {}
    for entry in weights or ():
        named = None if Path(entry).exists() else re.fullmatch(r"([a-z][\w-]*|timm/[\w.-]+)=(.+)", entry)
        name, file = named.groups() if named else ("", entry)
        if found.setdefault(name, file) != file:
            raise InputError(
                f"--weights names two files for {name or 'one network'}: {found[name]} and {file}. Several weights "
                "need different names: --weights NETWORK=FILE."
            )
    return found
