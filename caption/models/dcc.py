"""The Deep Compositional Captioner (Hendricks et al. 2016): a new word takes the weights of the nearest known one."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.caption.autoregressive import Hidden, LossInputs
from mirrorlab.caption.captioner import CaptionerSpec, register_captioner
from mirrorlab.caption.lexical import LexicalCaptioner, LexicalOptions

GAIN = 6.0  # of the concepts' probabilities, whose few weights would otherwise grow too slowly


@register_captioner("dcc")
class Dcc(LexicalCaptioner):
    """Only the linear multimodal unit learns from pairs. The classifier and the language model learn by themselves."""

    own_losses = (*LexicalCaptioner.own_losses, "language")
    no_redescription = "its words pass no gradient back to its classifier"
    trains_backbone = False

    def build_layers(self, settings: LexicalOptions, spec: CaptionerSpec) -> None:
        super().build_layers(settings, spec)
        self.of_language = nn.Linear(settings.width + settings.hidden, len(spec.vocabulary))
        self.of_concepts = nn.Linear(settings.attributes, len(spec.vocabulary), bias=False)

    def transfers(self) -> tuple[Tensor, Tensor]:
        """The concepts that no pair names, and for each the nearest that pairs do name, as positions in `concepts`."""
        known = self.in_pairs[self.concepts]
        novel = (self.is_label & ~known).nonzero()[:, 0]
        vectors = self.table[self.concepts] if self.settings.embedding == "vectors" else self.embed(self.concepts)
        vectors = F.normalize(vectors.float(), dim=1)
        return novel, (vectors[novel] @ vectors.T).masked_fill(~known, -torch.inf).argmax(dim=1)

    def predict(self, outputs: Hidden) -> Tensor:
        features, concepts = outputs[0].detach(), GAIN * outputs[1].detach().sigmoid()
        language = self.of_language(self.dropout(features)).float()
        weights = self.of_concepts.weight * self.in_pairs[self.concepts]
        if not self.training:
            language, weights = self.transferred(language, weights)
        return (language + F.linear(concepts, weights).float()).log_softmax(dim=-1)

    def transferred(self, language: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Direct transfer: a new word and its concept take the weights [V, A] of the nearest known one.

        Among the words that then share weights, each is raised by its own concept only.
        """
        novel, models = self.transfers()
        positions = torch.arange(len(self.concepts), device=novel.device)
        source = positions.index_copy(0, novel, models)
        new, old = self.concepts[novel], self.concepts[models]
        weights = weights.index_copy(0, new, weights[old])[:, source]
        rivals = (source[:, None] == source) & (positions[:, None] != positions)
        weights = weights.index_copy(0, self.concepts, weights[self.concepts] * ~rivals)
        return language.index_copy(1, new, language[:, old]), weights

    def losses(self, inputs: LossInputs) -> dict[str, Tensor]:
        nll = F.nll_loss(self.language_model(inputs.outputs[0]), inputs.targets, reduction="none")
        return super().losses(inputs) | {"language": inputs.mean(nll)}
