"""The Novel Object Captioner (Venugopalan et al. 2017): the sum of a language model and a classifier of words."""

from torch import Tensor

from mirrorlab.caption.autoregressive import Hidden
from mirrorlab.caption.captioner import register_captioner
from mirrorlab.caption.lexical import LexicalCaptioner


@register_captioner("noc")
class Noc(LexicalCaptioner):
    """Both keep learning their own task beside the captions, so neither forgets the words that no pair has."""

    def predict(self, outputs: Hidden) -> Tensor:
        features, concepts = outputs
        language = self.language_model(features)
        return (language + self.on_words(concepts, language)).log_softmax(dim=-1)
