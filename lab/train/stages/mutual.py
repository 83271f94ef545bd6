"""The two branches teach each other: the captioner names uncaptioned images, and learns beside the generator."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from mirrorlab.caption.autoregressive import AutoregressiveCaptioner
from mirrorlab.caption.captioner import Captioner, Decoding
from mirrorlab.caption.losses import mean_loss
from mirrorlab.corpus.batches import Batch, Pairs, Text, to_tensor
from mirrorlab.corpus.vocabulary import SPECIALS, UNKNOWN, has_words
from mirrorlab.runs.components import JOINT_CAPTIONER
from mirrorlab.runs.context import StageContext
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.t2i.step import GanStep
from mirrorlab.train.stages.caption import caption_validation
from mirrorlab.train.stages.full_cycle import FullCycle
from mirrorlab.train.stages.unpaired import gather
from mirrorlab.training import distributed
from mirrorlab.training.job import Components, Job, Phase, Term, Updates, weighted
from mirrorlab.training.randomness import numpy_rng


@contextmanager
def _without_dropout(network: nn.Module) -> Iterator[None]:
    was = network.training
    try:
        network.eval()
        yield
    finally:
        network.train(was)


@dataclass(frozen=True)
class JointRedescriber:
    """A captioner in training, as a re-describer."""

    captioner: Captioner

    def nll(self, image: ImageFeatures, text: Text) -> Tensor:
        with _without_dropout(self.captioner):
            return self.captioner.nll(image, text)


def mixed_batches(
    context: StageContext, stage: str, size: int, paired: Pairs, bare: Pairs, captioner: Captioner
) -> Callable[[int], Batch]:
    """Batches in which a share of the images are `bare` ones, under the captions that the captioner gives them."""
    settings = context.settings.mutual
    backbone = context.components.trained("trunk")
    seed = context.settings.seed_for(stage)
    decoding = Decoding(1, paired.max_words, temperature=settings.temperature or None)
    borrowed = min(max(round(settings.pictures * size), 1), size - 1)

    def batch_at(step: int) -> Batch:
        rng = numpy_rng(seed, stage, "mixed", step)
        rows, others = (
            rng.choice(len(pool), count, replace=len(pool) < count)
            for pool, count in ((paired, size - borrowed), (bare, borrowed))
        )
        uncaptioned = bare.pixels_at(others, rng)
        with torch.no_grad(), _without_dropout(captioner):
            said = captioner.describe(backbone(to_tensor(uncaptioned, bare.device)), decoding)
        texts = [caption.text if has_words(caption.text) else SPECIALS[UNKNOWN] for caption in said]
        named = [replace(bare.examples[row], captions=(text,)) for row, text in zip(others, texts, strict=True)]
        both = replace(
            paired,
            examples=[*(paired.examples[row] for row in rows), *named],
            pixels=np.concatenate([paired.pixels_at(rows, rng), uncaptioned]),
            crops=None,
        )
        return both.batch(np.arange(size), rng, distributed.local_slice(size))

    return batch_at


class CaptionerLosses:
    """The captioner's loss terms in the GAN's stage. No gradient of theirs reaches the generator."""

    def __init__(self, context: StageContext, captioner: Captioner, loose: Sequence[str]) -> None:
        self.context = context
        self.captioner = captioner
        self.loose = loose
        self.settings = context.settings.mutual
        self.train = context.pairs("train")
        self.features = context.features_for_captioner(context.components.trained("trunk"), "train")
        self.number = 0  # of the batch that the loop is at

    def real(self, step: GanStep) -> Tensor:
        batch = self.context.batch_at(JOINT_CAPTIONER, self.train, self.settings.batch, self.number)
        return mean_loss(self.captioner(self.features(batch), batch.text))

    def generated(self, step: GanStep) -> Tensor:
        """The cycle loss, which so trains both of its ends."""
        step = step.from_text
        return mean_loss(self.captioner(step.fake.features.detach(), step.batch.text))

    def captions(self, step: GanStep) -> Tensor:
        rng = numpy_rng(self.context.settings.seed_for(JOINT_CAPTIONER), "loose captions", self.number)
        chosen = [self.loose[row] for row in rng.integers(len(self.loose), size=self.settings.batch)]
        train = self.train
        networks = step.networks
        text = Text.encode(chosen, train.vocabulary, train.max_words, train.device)[
            distributed.local_slice(len(chosen))
        ]
        with torch.no_grad():
            image = networks.backbone(networks.generator.sample(networks.text_encoder(text)).images[-1].float())
        return mean_loss(self.captioner(image, text))

    def delayed(self, term: Term) -> Term:
        first = self.settings.after * self.context.settings.t2i.accumulate
        return lambda step: term(step) if self.number >= first else step.batch.images.new_zeros(())

    def phase(self) -> Phase:
        terms: dict[str, tuple[float, Term]] = {"real": (1.0, self.real)}
        for term in (self.generated, self.captions):
            if weight := getattr(self.settings, term.__name__):
                terms[term.__name__] = weight, self.delayed(term)
        return Phase("captioner", [JOINT_CAPTIONER], terms, self.settings.optimiser)


def with_captioner(job: Job, context: StageContext, captioner: Captioner) -> Job:
    """The GAN's job with a third phase."""
    loose = gather(context).captions if context.settings.mutual.captions else ()  # captions that have no image
    losses = CaptionerLosses(context, captioner, loose)
    own = {JOINT_CAPTIONER: captioner}
    validate_captioner = caption_validation(context, own)

    *phases, last = job.phases
    if any((weights := context.settings.mutual.cycles).values()):
        assert isinstance(captioner, AutoregressiveCaptioner)
        cycle = FullCycle(context, captioner, lambda: losses.number)
        terms = weighted("mutual.cycles", weights, {"image": cycle.image, "text": losses.delayed(cycle.text)})
        cycles = {f"{name}_cycle": term for name, term in terms.items()}
        last = replace(last, terms={**last.terms, **cycles}, also_reaches=[JOINT_CAPTIONER])

    def context_at(number: int) -> GanStep:
        losses.number = number
        return job.context_at(number)

    def train_step(step: GanStep, updates: Updates) -> None:
        if updates.due != ["captioner"]:  # where batches accumulate, each phase gets them by itself
            job.train_step(step, updates)
        updates.update("captioner")

    def validate(ema: Components) -> dict[str, float]:
        figures = job.validate(ema)
        return figures | {f"captioner_{name}": value for name, value in validate_captioner(ema).items()}

    return replace(
        job,
        components={**job.components, **own},
        phases=[*phases, last, losses.phase()],
        context_at=context_at,
        train_step=train_step,
        ema=[*job.ema, JOINT_CAPTIONER],
        validate=validate,
    )
