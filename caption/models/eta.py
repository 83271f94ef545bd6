"""The Entangled Transformer (Li et al. 2019): regions and predicted attributes guide the attention to each other."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mirrorlab.caption.attention import mean_over_heads, multi_head, split_heads
from mirrorlab.caption.attributes import AttributeDetector, WithAttributes
from mirrorlab.caption.autoregressive import LossInputs
from mirrorlab.caption.captioner import CaptionerSpec, register_captioner
from mirrorlab.caption.decoding.state import State
from mirrorlab.caption.models.transformer import DecoderLayer, EncoderLayer, Transformer, TransformerOptions
from mirrorlab.caption.packing import Packing
from mirrorlab.shared_encoders.image import ImageFeatures

ATTENDED = 16  # attributes


class EntangledLayer(DecoderLayer):
    def build_combination(self, settings: TransformerOptions) -> None:
        width = settings.width
        self.semantic_key_value = nn.Linear(width, 2 * width)
        self.semantic_out = nn.Linear(width, width)
        self.guided_queries = nn.ModuleList(nn.Linear(width, width) for _ in range(2))
        self.gate = nn.Linear(3 * width, width)

    def cross_attention(
        self, words: Tensor, keys_values: Sequence[Tensor], padding: Tensor, packing: Packing
    ) -> tuple[Tensor, Tensor]:
        """`keys_values` holds those of the regions, and then those of the attributes."""
        keys, values, semantic_keys, semantic_values = keys_values
        padding = padding[:, None, None].to(keys.dtype)
        no_padding = padding.new_zeros(())
        normed = self.norm(words)
        queries = packing.unpack(self.query(normed))
        # Entangled attention: what a word reads in one modality becomes part of its query to the other.
        from_regions, _ = multi_head(queries, keys, values, padding)
        from_attributes, _ = multi_head(queries, semantic_keys, semantic_values, no_padding)
        to_regions, to_attributes = self.guided_queries
        visual, weights = multi_head(queries + to_regions(from_attributes), keys, values, padding)
        semantic, _ = multi_head(queries + to_attributes(from_regions), semantic_keys, semantic_values, no_padding)
        visual, semantic = self.out(packing.pack(visual)), self.semantic_out(packing.pack(semantic))
        # The gated bilateral controller.
        gate = self.gate(torch.cat([visual, semantic, normed], dim=-1)).sigmoid()
        words = words + self.dropout(gate * visual + (1 - gate) * semantic)
        return words + self.dropout(self.feed(words)), mean_over_heads(weights, queries)


@register_captioner("eta")
class EntangledTransformer(Transformer):
    """The detector's output is the last of the state's image tensors."""

    decoder_layer = EntangledLayer
    tensors_per_layer = 4
    own_losses = ("attributes",)

    class Options(TransformerOptions, WithAttributes):
        pass

    def build_layers(self, settings: Options, spec: CaptionerSpec) -> None:
        super().build_layers(settings, spec)
        self.detector = AttributeDetector(settings, spec)
        self.semantic_encoder = nn.ModuleList(EncoderLayer(settings) for _ in range(settings.encoder_layers))
        self.semantic_norm = nn.LayerNorm(settings.width)

    def start(self, image: ImageFeatures) -> State:
        (regions, padding, *visual), memory = super().start(image)
        absent = self.detector(image)
        least_absent, best = absent.topk(min(ATTENDED, absent.shape[1]), dim=1, largest=False)
        attributes = self.embed(self.detector.ids[best]) * -least_absent.expm1()[..., None]  # [P, K, width]
        for layer in self.semantic_encoder:
            attributes = layer(attributes, torch.zeros_like(least_absent))
        attributes = self.semantic_norm(attributes)
        keys_values: list[Tensor] = []
        for layer, *of_regions in zip(self.decoder, visual[::2], visual[1::2], strict=True):
            of_attributes = split_heads(layer.get_submodule("semantic_key_value")(attributes), 2, self.settings.heads)
            keys_values += [*of_regions, *of_attributes]
        return State((regions, padding, *keys_values, absent), memory)

    def losses(self, inputs: LossInputs) -> dict[str, Tensor]:
        return {"attributes": self.detector.loss(inputs.state.image[-1], inputs.captions)}
