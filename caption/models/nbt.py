"""Neural Baby Talk (Lu et al. 2018): a word either comes from the language model or points at a detection."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from mirrorlab.caption.attention import AdditiveAttention, VisualSentinel, padding_mask, per_caption
from mirrorlab.caption.autoregressive import Hidden, LossInputs, RecurrentOptions
from mirrorlab.caption.captioner import CaptionerSpec, register_captioner
from mirrorlab.caption.decoding.state import State
from mirrorlab.caption.models.updown import UpDown
from mirrorlab.caption.packing import Packing
from mirrorlab.caption.words import is_plural, plural
from mirrorlab.common.errors import InputError
from mirrorlab.corpus.vocabulary import PAD, Vocabulary
from mirrorlab.shared_encoders.image import ImageFeatures

CONFIDENCE = 0.5  # less confident detections are looked at, but not pointed at
NEVER = -1e4  # a log-probability; finite, so that a row of them has a gradient


@register_captioner("nbt")
class NeuralBabyTalk(UpDown):
    """Summing over the slot's region, finer name and number leaves a distribution over words, which search can use.

    Its vocabulary also holds each of the detector's names, so it can say those that no training caption does.
    """

    own_losses = ("pointing",)
    needs_detector = True
    forms: Tensor  # [kinds, F, 2]: the ids of each finer name, singular and plural; PAD where a kind has fewer

    def __init__(self, settings: RecurrentOptions, spec: CaptionerSpec) -> None:
        names = [[name for name in names if not is_plural(name)] or list(names) for names in spec.object_names]
        words = [*spec.vocabulary.words, *(form for own in names for name in own for form in (name, plural(name)))]
        vocabulary = Vocabulary(dict.fromkeys(words))
        super().__init__(settings, replace(spec, vocabulary=vocabulary))
        ids = {word: number for number, word in enumerate(vocabulary.words)}
        most = max(map(len, names))
        forms = [[[ids[name], ids[plural(name)]] for name in own] + [[PAD, PAD]] * (most - len(own)) for own in names]
        self.register_buffer("forms", torch.tensor(forms), persistent=False)

    @classmethod
    def check(cls, caption: RecurrentOptions) -> None:
        if caption.embedding == "shared":
            raise InputError(
                f"The {caption.model!r} captioner adds the detector's names to its words. "
                "Set caption.embedding=vectors, or tied."
            )

    def build_layers(self, settings: RecurrentOptions, spec: CaptionerSpec) -> None:
        super().build_layers(settings, spec)
        width = settings.width
        hidden = settings.hidden
        self.to_kind = nn.Linear(width, width)
        self.point = AdditiveAttention(width, hidden)
        self.sentinel = VisualSentinel(width + hidden, hidden, width)
        self.slot_region = nn.Linear(width, width)
        self.slot_hidden = nn.Linear(hidden, width)
        self.to_number = nn.Linear(width, 2)
        self.to_name = nn.Linear(width, width)

    def start(self, image: ImageFeatures) -> State:
        assert image.kinds is not None and image.scores is not None
        forms = self.forms[image.kinds]  # [P, R, F, 2]
        padding = padding_mask(image)
        names = self.embed(forms[..., 0])  # [P, R, F, width]
        regions = self.to_region(image.regions) + self.to_kind(names[:, :, 0])
        visual, memory = self.start_on(regions, padding)
        unsure = padding.masked_fill(image.scores < CONFIDENCE, -torch.inf)
        slots = self.point.key(regions), unsure, self.slot_region(regions), self.to_name(names), forms
        return State((*visual, *slots), memory)

    def step_outputs(self, hidden: Tensor, inputs: Tensor, hidden_before: Tensor, cell: Tensor) -> Hidden:
        return hidden, self.sentinel(inputs, hidden_before, cell)

    def run(self, state: State, words: Tensor, packing: Packing) -> tuple[Hidden, State, Tensor]:
        """Outputs the LSTM's output, the sentinel's log-probability, and each visual word's probability and id."""
        (hidden, sentinel), state, attention = self.unrolled(state, words)
        keys, unsure, regions, names, forms = state.image[4:]
        queries = hidden.flatten(0, 1)  # [N T, hidden]: an image's captions, and so their words, lie side by side
        pointer = self.point.with_sentinel(keys, queries, unsure, sentinel.flatten(0, 1)).float().log_softmax(dim=1)
        slot = (regions[:, :, None] + self.slot_hidden(queries).unflatten(0, (len(keys), 1, -1))).relu()  # [P, R, ·, W]
        name = (slot @ names.mT * slot.shape[-1] ** -0.5).masked_fill(forms[:, :, None, :, 0] == PAD, NEVER)
        filling = name.float().softmax(dim=-1)[..., None] * self.to_number(slot).float().softmax(dim=-1)[..., None, :]
        visual = filling.transpose(1, 2).flatten(0, 1) * pointer[:, :-1, None, None].exp()  # [N T, R, F, 2]
        outputs = queries, pointer[:, -1], visual.flatten(1), per_caption(forms.flatten(1), queries)
        return tuple(packing.pack(part.unflatten(0, packing.shape)) for part in outputs), state, attention

    def predict(self, outputs: Hidden) -> Tensor:
        _, textual, visual, ids = outputs
        probabilities = (super().predict(outputs) + textual[:, None]).exp().scatter_add(1, ids, visual)
        return probabilities.clamp(min=1e-30).log()

    def losses(self, inputs: LossInputs) -> dict[str, Tensor]:
        """With the words loss this is the paper's: a word that names a detection must come from pointing at one."""
        _, _, visual, ids = inputs.outputs
        pointed = (visual * (ids == inputs.targets[:, None])).sum(dim=1)
        return {"pointing": inputs.mean((-pointed.clamp(min=1e-30).log() - inputs.nll) * (pointed > 0))}
