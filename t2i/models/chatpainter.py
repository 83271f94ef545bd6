"""ChatPainter (Sharma et al. 2018): a whole dialog is read as one text, and its embedding joins the caption's."""

from collections.abc import Sequence

from torch import Tensor, nn

from mirrorlab.common.errors import InputError
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.extra_input import Prompt, PromptInputs, together
from mirrorlab.t2i.base.generator import Generated, register_generator
from mirrorlab.t2i.layers import unit
from mirrorlab.t2i.models.modulated import ConditionalStackedGenerator, ModulatedOptions


@register_generator("dialog")
class ChatPainterGenerator(ConditionalStackedGenerator[Tensor]):
    needs = "dialog"

    def __init__(self, settings: ModulatedOptions, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        self.join = nn.Linear(2 * text, text)

    def prompt(self, inputs: PromptInputs) -> Prompt[Tensor]:
        if not all(extras.dialog for extras in inputs.extras):
            raise InputError('This generator needs a "dialog", such as [["what colour", "red"]].')
        pairs = zip(inputs.captions, inputs.extras, strict=True)
        both = inputs.read([text for caption, extras in pairs for text in (caption, extras.conversation)])
        return inputs.prompt(unit(both.sentence).reshape(len(inputs.captions), -1), together(both, 2))

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        return super().generate(TextFeatures(self.join(self.extra(text)), text.words, text.mask), latent, noises)
