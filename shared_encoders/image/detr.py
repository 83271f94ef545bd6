"""DETR (Carion et al. 2020) as a backbone."""

import math
from typing import Any

from torch import Tensor

from mirrorlab.shared_encoders.hub import Source
from mirrorlab.shared_encoders.image.base import HubBackbone, register_backbone
from mirrorlab.shared_encoders.image.detector import Detecting, Detector
from mirrorlab.shared_encoders.image.features import ImageFeatures, standardise
from mirrorlab.shared_encoders.image.transformers import IMAGENET, WAY_OUT


def load_detr(source: Source) -> Any:
    from transformers import DetrForObjectDetection

    config = source.config()
    if config.model_type != "detr":
        raise source.refusal(f"is a {config.model_type} model, not a DETR detector.")
    config.use_pretrained_backbone = False  # transformers 4 would fetch one from timm, only to overwrite it
    return source.model(DetrForObjectDetection, config)


@register_backbone("detr")
class Detr(Detector, HubBackbone):
    """A region is the decoder's state for one of the most confident queries."""

    needs_source = True
    Options = Detecting

    def __init__(self, settings: Detecting, image_size: int) -> None:
        super().__init__(settings, image_size)
        network = load_detr(Source(settings.source, WAY_OUT))
        self.kinds = [network.config.id2label[kind] for kind in range(network.config.num_labels)]
        self.count = min(settings.count, network.config.num_queries)
        self.adopt(settings, network, *IMAGENET)

    def features(self, images: Tensor) -> ImageFeatures:
        from torchvision.ops import box_convert

        output = self.network(pixel_values=self.normalised(images))
        scores, kinds = output.logits.float().softmax(dim=-1)[..., :-1].max(dim=-1)  # the last class is "nothing"
        scores, best = scores.topk(self.count, dim=1)
        regions = ImageFeatures(
            [],
            standardise(output.last_hidden_state.take_along_dim(best[..., None], dim=1)),
            standardise(output.encoder_last_hidden_state.mean(dim=1)),
            boxes=box_convert(output.pred_boxes.take_along_dim(best[..., None], dim=1), "cxcywh", "xyxy").clamp(0, 1),
            kinds=kinds.gather(1, best),
            scores=scores,
        )
        encoded = output.encoder_last_hidden_state  # [B, side side, C]
        return self.with_cells(regions, encoded.mT.unflatten(2, (math.isqrt(encoded.shape[1]), -1)))
