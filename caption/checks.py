"""Refuses a captioner, a backbone and a way of training that cannot work together, by what each declares."""

from mirrorlab.caption.captioner import Captioner
from mirrorlab.caption.losses import terms_of
from mirrorlab.caption.models import CAPTIONERS, CaptionSettings
from mirrorlab.caption.settings import SelfCriticalSettings
from mirrorlab.common.errors import InputError
from mirrorlab.shared_encoders.image import BackboneSettings
from mirrorlab.shared_encoders.image.detector import NO_GRADIENT
from mirrorlab.training.options import options_for


def reads_text_encoder(settings: CaptionSettings) -> bool:
    return CAPTIONERS[settings.model].reads_text_encoder(settings)


def check_captioner(settings: CaptionSettings, scst: SelfCriticalSettings, trunk: BackboneSettings) -> None:
    model = CAPTIONERS[settings.model]
    named = f"The {settings.model!r} captioner"
    terms_of(model, settings)
    options_for(model.takes_options(), settings.model, settings.options, "caption")
    _check_backbone(model, trunk, named)
    model.check(settings)
    _check_training(model, settings, scst, named)
    completes = settings.embedding == "vectors" and model.autoregressive and not model.needs
    if model.learns_from_labels and trunk.tune and (settings.labelled or settings.sentences):
        raise InputError("caption.labelled and caption.sentences need a frozen backbone. Set trunk.tune=false.")
    if settings.labelled and not model.learns_from_labels and (trunk.tune or not completes):
        raise InputError(
            "caption.labelled needs caption.embedding=vectors, which tell where a new word belongs, a frozen backbone, "
            "and a captioner that writes word by word from the image alone."
        )
    if model.needs_whole_grid and (trunk.backbone.gives_boxes or trunk.tune or settings.region_dropout or scst.enabled):
        raise InputError(
            f"{named} reads a frozen backbone's whole grid, and learns by cross-entropy alone. It takes no detector, "
            "trunk.tune, caption.region_dropout or scst.enabled."
        )


def _check_backbone(model: type[Captioner], trunk: BackboneSettings, named: str) -> None:
    if model.needs_detector and not trunk.backbone.detects_objects:
        raise InputError(f"{named} names detected objects. Set trunk.name=detr:facebook/detr-resnet-50, or a YOLO.")
    if model.needs_boxes and not trunk.backbone.gives_boxes:
        raise InputError(f"{named} relates regions by their boxes. Set trunk.name=detr:facebook/detr-resnet-50.")
    if model.needs_cells and not (trunk.cells and trunk.backbone.detects_objects):
        raise InputError(f"{named} reads a detector's grid beside its regions. Set trunk.cells=7, with a detector.")
    if trunk.tune and not model.trains_backbone:
        raise InputError(f"{named} passes no gradient to the backbone. Set trunk.tune=false.")


def _check_training(model: type[Captioner], settings: CaptionSettings, scst: SelfCriticalSettings, named: str) -> None:
    if settings.tune and not model.tunable:
        tunable = " or ".join(name for name, other in CAPTIONERS.items() if other.tunable)
        raise InputError(f"caption.tune is for caption.model={tunable}. To fine-tune the backbone, set trunk.tune.")
    for name, asked in (("scst.enabled", scst.enabled), ("caption.sampling_rise", settings.sampling_rise)):
        if asked and not model.autoregressive:
            raise InputError(f"{named} does not write this run's words one by one, which {name} needs.")
    if scst.enabled and scst.baseline == "others" and scst.samples < 2:
        raise InputError("scst.baseline=others needs at least 2 scst.samples.")


def why_not_redescriber(settings: CaptionSettings, trunk: BackboneSettings) -> str | None:
    """A re-describer scores a given caption, and passes that score's gradient back to the image."""
    model = CAPTIONERS.get(settings.model, Captioner)  # `check_captioner` refuses an unknown name
    if reason := model.no_likelihood or model.no_redescription or trunk.backbone.no_gradient:
        return reason
    return NO_GRADIENT if model.needs_detector or model.needs_boxes else None
