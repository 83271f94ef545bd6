"""What some caption metrics need besides the captions."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from mirrorlab.eval.captions.frequencies import DocumentFrequencies
from mirrorlab.eval.captions.toolkit import toolkit_folder


@dataclass(frozen=True)
class Resources:
    frequencies: DocumentFrequencies | None = None
    training: Iterable[str] | None = None
    meteor_data: str | Path | None = None
    spice_jar: str | Path | None = None

    @property
    def meteor_folder(self) -> Path | None:
        return toolkit_folder("meteor") if self.meteor_data is None else Path(self.meteor_data)
