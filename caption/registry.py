"""The table that captioners register in. Import it from `caption.models`, which fills it."""

from collections.abc import Callable
from typing import TypeVar

from mirrorlab.caption.captioner import Captioner

CaptionerClass = TypeVar("CaptionerClass", bound=type[Captioner])
CAPTIONERS: dict[str, type[Captioner]] = {}


def register_captioner(name: str) -> Callable[[CaptionerClass], CaptionerClass]:
    """Decorates a captioner, which recipes can then name in `caption.model`."""

    def register(captioner: CaptionerClass) -> CaptionerClass:
        if name in CAPTIONERS:
            raise ValueError(f"The captioner name {name!r} is taken by {CAPTIONERS[name].__module__}.")
        CAPTIONERS[name] = captioner
        return captioner

    return register
