"""BabyTalk (Kulkarni et al. 2011): detected objects, their attributes and their layout, filled into a sentence."""

from collections.abc import Sequence
from statistics import geometric_mean

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.caption.attention import per_caption, projection
from mirrorlab.caption.captioner import Caption, Captioner, CaptionerOutput, CaptionerSpec, Decoding, register_captioner
from mirrorlab.caption.settings import CaptionOptions
from mirrorlab.caption.words import content_words, is_plural, plural
from mirrorlab.corpus.batches import Text
from mirrorlab.corpus.vocabulary import PAD
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.training.settings import Fraction, Width

CONFIDENCE = 0.7
MOST_OBJECTS = 3
NONE = PAD  # the attribute of an object that is named without one


def preposition(first: Sequence[float], second: Sequence[float]) -> str:
    """From two boxes: how the first lies to the second."""
    across = min(first[2], second[2]) - max(first[0], second[0])  # negative where there is a gap
    down = min(first[3], second[3]) - max(first[1], second[1])
    if min(across, down) > 0:
        return "with" if across * down > 0.8 * (second[2] - second[0]) * (second[3] - second[1]) else "by"
    if down < across:
        return "above" if first[1] < second[1] else "below"
    return "left of" if first[0] < second[0] else "right of"


@register_captioner("template")
class BabyTalk(Captioner):
    """It learns which word people put before an object's name: from the region, and from a prior for its kind."""

    needs_detector = True
    decodes = False
    no_likelihood = "it fills a fixed sentence, and so gives no likelihood of other captions"
    names: Tensor  # [kinds, V]; True where the word names the kind
    content: Tensor  # [V]; True where the word can be an attribute

    class Options(CaptionOptions):
        width: Width = 512
        dropout: Fraction = 0.5

    def __init__(self, settings: Options, spec: CaptionerSpec) -> None:
        super().__init__(settings, spec)
        words = spec.vocabulary.words
        self.kinds = [names[0] for names in spec.object_names]
        forms = [{form for name in names for form in (name, plural(name))} for names in spec.object_names]
        naming = [[word in own for word in words] for own in forms]
        content = content_words(spec.vocabulary)
        self.register_buffer("names", torch.tensor(naming), persistent=False)
        self.register_buffer("content", torch.tensor([word in content for word in words]), persistent=False)
        self.to_region = projection(spec.probe.regions, settings.width)
        self.prior = nn.Embedding(len(forms), settings.width)
        self.dropout = nn.Dropout(settings.dropout)
        self.output = nn.Linear(settings.width, len(words))

    def _attributes(self, image: ImageFeatures) -> Tensor:
        """Log-probabilities [P, R, V]."""
        hidden = self.dropout(self.to_region(image.regions)) + self.prior(image.kinds)
        return self.output(hidden).float().log_softmax(-1)

    def forward(self, image: ImageFeatures, text: Text) -> CaptionerOutput:
        """Each mention of a detected kind is a case; any one of that kind's regions may be the one meant."""
        assert image.kinds is not None and image.scores is not None
        kinds = per_caption(image.kinds, text.ids)  # [N, R]
        sure = per_caption(image.scores >= CONFIDENCE, text.ids)  # [N, R]
        meant = self.names[kinds[..., None], text.ids[:, None]] & sure[..., None]  # [N, R, T]
        before = F.pad(text.ids[:, :-1], (1, 0), value=NONE)
        attribute = before.where(self.content[before], NONE)[:, None].expand_as(meant)
        probabilities = per_caption(self._attributes(image), text.ids).gather(2, attribute).exp()
        mask = meant.any(dim=1)
        nll = -((probabilities * meant).sum(dim=1) / meant.sum(dim=1).clamp(min=1)).clamp(min=1e-20).log() * mask
        return CaptionerOutput(nll, nll, mask)

    @torch.no_grad()
    def describe(self, image: ImageFeatures, decoding: Decoding) -> list[Caption]:
        assert image.kinds is not None and image.scores is not None and image.boxes is not None
        allowed = self.content.index_fill(0, torch.tensor(NONE, device=self.content.device), True)
        attributes = self._attributes(image).masked_fill(~allowed, -torch.inf).argmax(dim=-1)
        columns = (tensor.tolist() for tensor in (image.kinds, attributes, image.scores, image.boxes))
        return [self._sentence(*row) for row in zip(*columns, strict=True)]

    def _sentence(
        self, kinds: list[int], attributes: list[int], scores: list[float], boxes: list[list[float]]
    ) -> Caption:
        """As in "a brown dog left of a frisbee and a bench". With no sure detection it names the likeliest, if any."""
        sure = [region for region, score in enumerate(scores[:MOST_OBJECTS]) if score >= CONFIDENCE or not region]
        if not scores[0]:
            return Caption(["a", "picture"], 0.0)
        said: list[tuple[str, int]] = []
        for number, region in enumerate(sure):
            link = ["", preposition(boxes[sure[0]], boxes[region]), "and"][number]
            name = self.kinds[kinds[region]]
            phrase = name if attributes[region] == NONE else f"{self.vocabulary.words[attributes[region]]} {name}"
            article = "" if is_plural(name) else "an" if phrase[0] in "aeiou" else "a"
            said += [(word, region) for word in f"{link} {article} {phrase}".split()]
        attention = F.one_hot(torch.tensor([region for _, region in said]), len(scores)).float()
        return Caption([word for word, _ in said], geometric_mean(scores[region] for region in sure), attention)
