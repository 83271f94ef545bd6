"""DUDA (Park et al. 2019): dual attention finds a change in two images, and a dynamic speaker describes it."""

import torch
from torch import Tensor, nn

from mirrorlab.caption.attention import per_caption, projection, weighted_sum, zero_state
from mirrorlab.caption.autoregressive import DeepOutputCaptioner, Hidden, RecurrentOptions
from mirrorlab.caption.captioner import CaptionerSpec, register_captioner
from mirrorlab.caption.decoding.state import State
from mirrorlab.corpus.extras.types import NEEDS
from mirrorlab.shared_encoders.image import ImageFeatures


@register_captioner("change")
class Duda(DeepOutputCaptioner):
    """It reads the regions of the earlier image, followed by those of the later."""

    needs = "change"
    needs_whole_grid = True
    no_redescription = f"it needs {NEEDS[needs].what} beside the image"

    def build_layers(self, settings: RecurrentOptions, spec: CaptionerSpec) -> None:
        width = settings.width
        hidden = settings.hidden
        self.to_region = projection(spec.probe.regions, width)
        self.where = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, 1), nn.Sigmoid())
        self.to_latent = nn.Sequential(nn.Linear(3 * width, width), nn.ReLU())
        self.dynamic = nn.LSTMCell(width + hidden, hidden)
        self.to_shares = nn.Linear(hidden, 3)
        self.speaker = nn.LSTMCell(2 * width, hidden)
        self.deep = nn.Linear(hidden, width)

    def start(self, image: ImageFeatures) -> State:
        both = self.to_region(image.regions).unflatten(1, (2, -1))  # [P, 2, R, width]
        difference = (both[:, 1:] - both[:, :1]).expand_as(both)
        attention = self.where(torch.cat([both, difference], dim=-1))  # eq. 1 to 3
        before, after = ((attention * both).sum(dim=2) * both.shape[2] ** -0.5).unbind(dim=1)  # eq. 4 and 5
        features = torch.stack([before, after - before, after], dim=1)
        visual = features, self.to_latent(features.flatten(1)), attention[:, 0, :, 0]
        return State(visual, 2 * zero_state(before, self.settings.hidden))

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        features, latent, attention = state.image
        dynamic = state.memory[:2]
        speaker = state.memory[2:]
        dynamic = self.dynamic(torch.cat([per_caption(latent, word), speaker[0]], dim=-1), dynamic)
        chosen = weighted_sum(self.to_shares(dynamic[0]).softmax(dim=-1), features)
        speaker = self.speaker(torch.cat([word, chosen], dim=-1), speaker)
        return (speaker[0],), State(state.image, (*dynamic, *speaker)), per_caption(attention, word)
