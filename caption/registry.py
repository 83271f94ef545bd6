"""The table that captioners register in. Import it from `caption.models`, which fills it."""

from mirrorlab.caption.captioner import Captioner
from mirrorlab.training.registry import Registry

CAPTIONERS: Registry[type[Captioner]] = Registry("caption.model", Captioner)
register_captioner = CAPTIONERS.register
