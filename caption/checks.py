"""Refuses a captioner, a backbone and a way of training that cannot work together."""

from mirrorlab.caption.losses import terms_of
from mirrorlab.caption.models import CAPTIONERS
from mirrorlab.caption.models.aoa import AttentionOnAttention
from mirrorlab.caption.models.transformer import MeshedMemory, Transformer
from mirrorlab.caption.settings import CaptionSettings, SelfCriticalSettings
from mirrorlab.caption.stepwise import Stepwise
from mirrorlab.corpus.errors import InputError, unknown
from mirrorlab.corpus.extras.types import NEEDS
from mirrorlab.shared_encoders.image.backbones import DETECTORS, FILES, BackboneSettings


def reads_text_encoder(settings: CaptionSettings) -> bool:
    wired = settings.embedding == "shared" or settings.losses.get("sentence", 0) > 0
    return wired and issubclass(CAPTIONERS[settings.model], Stepwise)


def check_captioner(settings: CaptionSettings, scst: SelfCriticalSettings, backbone: BackboneSettings) -> None:
    if settings.model not in CAPTIONERS:
        raise unknown("caption.model", settings.model, CAPTIONERS)
    model = CAPTIONERS[settings.model]
    named = f"The {settings.model!r} captioner"
    terms_of(model, settings)
    if model.needs_detector and backbone.kind not in DETECTORS:
        raise InputError(f"{named} names detected objects. Set trunk.name=detr:facebook/detr-resnet-50, or a YOLO.")
    if model.needs_detector and issubclass(model, Stepwise) and settings.embedding == "shared":
        raise InputError(f"{named} adds the detector's names to its words. Set caption.embedding=vectors, or tied.")
    if issubclass(model, Transformer | AttentionOnAttention) and settings.width % settings.heads:
        raise InputError(f"caption.width, {settings.width}, must be a multiple of caption.heads, {settings.heads}.")
    if issubclass(model, MeshedMemory) and not settings.encoder_layers:
        raise InputError(f"{named} keeps its memory in the encoder, so caption.encoder_layers must be at least 1.")
    if settings.tune and not model.reads_images:
        raise InputError("caption.tune is for caption.model=pretrained. To fine-tune the backbone, set trunk.tune.")
    if backbone.tune and (model.reads_images or settings.model == "retrieval"):
        raise InputError(f"{named} passes no gradient to the backbone. Set trunk.tune=false.")
    for name, asked in (("scst.enabled", scst.enabled), ("caption.sampling_rise", settings.sampling_rise)):
        if asked and not issubclass(model, Stepwise):
            raise InputError(f"{named} does not draw this run's words one by one, which {name} needs.")
    _check_needs(settings, scst, backbone, named)
    if scst.enabled and scst.baseline == "others" and scst.samples < 2:
        raise InputError("scst.baseline=others needs at least 2 scst.samples.")


def _check_needs(settings: CaptionSettings, scst: SelfCriticalSettings, backbone: BackboneSettings, named: str) -> None:
    model = CAPTIONERS[settings.model]
    boxed = backbone.kind in (*DETECTORS, FILES)
    if model.needs_boxes and not boxed:
        raise InputError(f"{named} relates regions by their boxes. Set trunk.name=detr:facebook/detr-resnet-50.")
    if model.needs not in ("regions", "style", "change"):
        return
    if boxed or backbone.tune or settings.region_dropout or scst.enabled:
        raise InputError(
            f"{named} reads a frozen backbone's whole grid, and learns by cross-entropy alone. It takes no detector, "
            "trunk.tune, caption.region_dropout or scst.enabled."
        )
    if model.needs == "style" and settings.captions > 1:
        raise InputError(f"{named} writes in one style for each image of a batch. Set caption.captions=1.")
    if model.needs == "regions" and settings.embedding not in ("own", "tied"):
        raise InputError(f"{named} learns its own words. Set caption.embedding=own, or tied.")


def why_not_redescriber(settings: CaptionSettings, backbone: BackboneSettings) -> str | None:
    """A re-describer scores a given caption, and passes that score's gradient back to the image."""
    model = CAPTIONERS.get(settings.model)
    if model and model.no_likelihood:
        return model.no_likelihood
    if model and model.needs in ("style", "change"):
        return f"it needs {NEEDS[model.needs].what} beside the image"
    if backbone.kind == FILES:
        return "it reads precomputed features, which a generated image does not have"
    if backbone.kind in DETECTORS or (model and (model.needs_detector or model.needs_boxes)):
        return "it reads a detector's choice of boxes, and no gradient leads through that choice to the image"
    return None
