"""DUDA (Park et al. 2019): dual attention finds a change in two images, and a dynamic speaker describes it."""

import torch
from torch import Tensor, nn

from mirrorlab.caption.attention import blank_memory, blend, for_each
from mirrorlab.caption.captioner import Given
from mirrorlab.caption.decoding.state import State
from mirrorlab.caption.settings import CaptionSettings
from mirrorlab.caption.stepwise import Hidden, Recurrent
from mirrorlab.shared_encoders.image import ImageFeatures


class DualAttention(Recurrent):
    """It reads the regions of the earlier image, followed by those of the later."""

    needs = "change"

    def layers(self, settings: CaptionSettings, given: Given) -> None:
        width = settings.width
        hidden = settings.hidden
        self.to_region = nn.Sequential(nn.Linear(given.probe.regions.shape[-1], width), nn.ReLU())
        self.where = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, 1), nn.Sigmoid())
        self.to_latent = nn.Sequential(nn.Linear(3 * width, width), nn.ReLU())
        self.dynamic = nn.LSTMCell(width + hidden, hidden)
        self.to_shares = nn.Linear(hidden, 3)
        self.speaker = nn.LSTMCell(2 * width, hidden)
        self.deep = nn.Linear(hidden, width)

    def start(self, image: ImageFeatures) -> State:
        both = self.to_region(image.regions).unflatten(1, (2, -1))  # [P, 2, R, width]
        difference = (both[:, 1:] - both[:, :1]).expand_as(both)
        looked = self.where(torch.cat([both, difference], dim=-1))  # eq. 1 to 3
        before, after = ((looked * both).sum(dim=2) * both.shape[2] ** -0.5).unbind(dim=1)  # eq. 4 and 5
        found = torch.stack([before, after - before, after], dim=1)
        visual = found, self.to_latent(found.flatten(1)), looked[:, 0, :, 0]
        return State(visual, 2 * blank_memory(before, self.settings.hidden))

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        (found, latent, looked) = state.image
        asking = state.memory[:2]
        speaking = state.memory[2:]
        asking = self.dynamic(torch.cat([for_each(latent, word), speaking[0]], dim=-1), asking)
        chosen = blend(self.to_shares(asking[0]).softmax(dim=-1), found)
        speaking = self.speaker(torch.cat([word, chosen], dim=-1), speaking)
        return (speaking[0],), State(state.image, (*asking, *speaking)), for_each(looked, word)

    def predict(self, found: Hidden) -> Tensor:
        return self.word_log_probs(self.deep(self.dropout(found[0])))
