"""SCA-CNN (Chen et al. 2017): attention over channels, and then over places."""

import torch
from torch import Tensor, nn

from mirrorlab.caption.attention import (
    AdditiveAttention,
    additive_scores,
    mean_region,
    padding_mask,
    per_caption,
    projection,
    weighted_sum,
)
from mirrorlab.caption.autoregressive import Hidden, RecurrentCaptioner, RecurrentOptions
from mirrorlab.caption.captioner import CaptionerSpec, register_captioner
from mirrorlab.caption.decoding.state import State
from mirrorlab.shared_encoders.image import ImageFeatures

CHANNEL_KEY = 16


@register_captioner("sca-cnn")
class ScaCnn(RecurrentCaptioner):
    def build_layers(self, settings: RecurrentOptions, spec: CaptionerSpec) -> None:
        width = settings.width
        hidden = settings.hidden
        self.to_region = projection(spec.probe.regions, width)
        self.channel_key = nn.Linear(1, CHANNEL_KEY)
        self.channel_query = nn.Linear(hidden, CHANNEL_KEY)
        self.channel_energy = nn.Linear(CHANNEL_KEY, 1, bias=False)
        self.spatial = AdditiveAttention(width, hidden)
        self.to_memory = nn.Linear(width, 2 * hidden)
        self.cell = nn.LSTMCell(2 * width, hidden)
        self.deep = nn.Linear(hidden + width, width)

    def start(self, image: ImageFeatures) -> State:
        regions = self.to_region(image.regions)
        padding = padding_mask(image)
        means = mean_region(regions, padding)  # [P, C]: one number for each channel
        channel_keys = self.channel_key(means[..., None])
        return State((regions, channel_keys, padding), self.to_memory(means).tanh().chunk(2, dim=-1))

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        (regions, channel_keys, padding), (hidden, cell) = state
        no_padding = torch.zeros_like(channel_keys[..., 0])
        channels = additive_scores(channel_keys, self.channel_query(hidden), self.channel_energy, no_padding)
        scales = (channels.softmax(dim=1) * channels.shape[1]).to(regions.dtype)  # 1 on average
        modulated = (regions[:, None] * scales.view(len(regions), -1, 1, regions.shape[-1])).flatten(0, 1)  # [N, R, C]
        attention = self.spatial(self.spatial.key(modulated), hidden, per_caption(padding, word)).softmax(dim=1)
        context = weighted_sum(attention, regions) * scales
        hidden, cell = self.cell(torch.cat([word, context], dim=-1), (hidden, cell))
        return (hidden, word), State(state.image, (hidden, cell)), attention

    def predict(self, outputs: Hidden) -> Tensor:
        return self.word_log_probs(self.dropout(self.deep(torch.cat(outputs, dim=-1)).tanh()))
