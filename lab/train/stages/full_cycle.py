"""Both cycles with a gradient to both of their ends, as in ITIT (Li et al. 2023). Neither needs a pair."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from mirrorlab.caption.autoregressive import AutoregressiveCaptioner
from mirrorlab.caption.decoding.sampling import draw_tokens
from mirrorlab.caption.discriminative import read_straight_through
from mirrorlab.corpus.batches import Text
from mirrorlab.corpus.vocabulary import has_words
from mirrorlab.runs.context import StageContext
from mirrorlab.t2i.models.latent.code_stage import codes_at, real_codes
from mirrorlab.t2i.models.latent.step import ReconstructionStep
from mirrorlab.train.stages.unpaired import gather, with_uncaptioned
from mirrorlab.training import distributed
from mirrorlab.training.randomness import numpy_rng


class FullCycle:
    """Its losses join the prior's, and leave their gradient for the captioner's update, which follows."""

    def __init__(self, context: StageContext, captioner: AutoregressiveCaptioner, number: Callable[[], int]) -> None:
        self.number = number  # of the batch that the loop is at
        matched = context.training_examples is not None  # then the training split holds all images and captions
        self.context = context if matched or not context.settings.unpaired.has_images else with_uncaptioned(context)
        self.captioner = captioner
        self.settings = context.settings.mutual
        self.images = self.context.pairs("train")
        self.captions = [text for example in self.images.examples for text in example.captions if has_words(text)]
        self.captions += [] if matched else gather(context).captions
        self.features = self.context.features_for_captioner(context.components.trained("trunk"), "train")
        self.codes = real_codes(self.context)

    def _rows(self, among: int, kind: str) -> np.ndarray:
        rng = numpy_rng(self.context.settings.seed_for("t2i"), "cycle", kind, self.number())
        return rng.integers(among, size=self.settings.batch)[distributed.local_slice(self.settings.batch)]

    def image(self, step: ReconstructionStep) -> Tensor:
        """Image → text → image: the prior's flow loss of an image's code, under the caption written for it."""
        rows = self._rows(len(self.images), "image")
        features = self.features.at(rows)
        self.captioner.eval()
        tokens = draw_tokens(self.captioner, features, 1, self.images.max_words, self.settings.temperature)[0]
        text = read_straight_through(self.captioner, features, tokens, step.networks.text_encoder)
        self.captioner.train()
        return step.generator.prior.flow_loss(codes_at(self.codes, rows), text)

    def text(self, step: ReconstructionStep) -> Tensor:
        """Text → image → text: the captioner's loss of a caption, on the image generated for it."""
        captions = [self.captions[row] for row in self._rows(len(self.captions), "text")]
        text = Text.encode(captions, self.images.vocabulary, self.images.max_words, self.images.device)
        with torch.no_grad():
            encoded = step.networks.text_encoder(text)
        generated = step.generator.sample_for_training(encoded).images[-1]
        return self.captioner.nll(step.networks.backbone(generated.float()), text).mean()
