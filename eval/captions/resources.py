"""What some caption metrics need besides the captions."""

from collections.abc import Iterable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from mirrorlab.eval.captions.frequencies import DocumentFrequencies


def toolkit_folder(name: str) -> Path | None:
    """A folder of an installed pycocoevalcap, found without running any of its code."""
    spec = find_spec("pycocoevalcap")
    folders = [Path(root) / name for root in (spec.submodule_search_locations if spec else None) or ()]
    return next((folder for folder in folders if folder.is_dir()), None)


@dataclass(frozen=True)
class Resources:
    frequencies: DocumentFrequencies | None = None
    training: Iterable[str] | None = None
    meteor_data: str | Path | None = None
    spice_jar: str | Path | None = None

    @property
    def meteor_folder(self) -> Path | None:
        return toolkit_folder("meteor") if self.meteor_data is None else Path(self.meteor_data)
