# MOVED
# ruff: noqa: F401
from mirrorlab.shared_encoders.image import (
    BACKBONES,
    IMPORTED,
    SMALL,
    Backbone,
    BackboneSettings,
    ImageFeatures,
    SmallBackbone,
    build_backbone,
)
from mirrorlab.shared_encoders.image.bottom_up import FILES
from mirrorlab.shared_encoders.image.pixels import PIXELS
from mirrorlab.shared_encoders.image.small import SMALL_LEVELS
from mirrorlab.shared_encoders.image.timm import TimmBackbone as PretrainedBackbone

DETECTORS = tuple(kind for kind, backbone in BACKBONES.items() if backbone.detects_objects)
BACKBONE_READS = {kind: backbone.reads for kind, backbone in BACKBONES.items()}
_ELSEWHERE = {
    kind: (one.__module__.rpartition(".")[2], one.__name__) for kind, one in BACKBONES.items() if kind != "timm"
}
