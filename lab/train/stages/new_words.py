"""What a captioner can learn new words from: images that have only a label, and sentences without images."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from mirrorlab.caption.lexical import LexicalCaptioner
from mirrorlab.common.errors import InputError, some_quoted
from mirrorlab.corpus.batches import Text
from mirrorlab.corpus.vocabulary import tokenize
from mirrorlab.runs import trained_on
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.data import Data, decode_again, labels_in, sentences_in
from mirrorlab.train.stages.unpaired import own_images
from mirrorlab.training import distributed
from mirrorlab.training.job import Job
from mirrorlab.training.randomness import numpy_rng

LossAt = Callable[[int], Tensor]


def labelled_images(context: StageContext) -> tuple[StageContext, list[str]]:
    """A context whose training split they are, and each one's label."""
    folder = Path(context.settings.caption.labelled or "")
    labels = labels_in(folder)
    examples, _ = own_images(context, folder, "caption.labelled")
    if loose := [one.id for one in examples if "/" not in one.id]:
        raise InputError(
            f"Each image in {folder} must lie in a folder that is named for it, unlike {some_quoted(loose)}."
        )
    if unknown := sorted({*tokenize(" ".join(labels.values()))} - {*context.components.run.vocabulary.words}):
        raise InputError(f"This run began without the labels {some_quoted(unknown)}. Name a new folder with --out.")
    framing = context.settings.caption_framing
    corpus = replace(context.data.corpus, splits={"train": examples})
    data = Data(decode_again(corpus, context.settings.size, context.quiet, framing), framing)
    if distributed.is_main_process():
        trained_on.record_further(context.components.run, data.prepared.images["train"], framing)
    return replace(context, data=data, pooled=True), [labels[one.id.partition("/")[0]] for one in examples]


def with_term(job: Job, name: str, weight: float, loss_at: LossAt) -> Job:
    """The captioner's job with a further loss, which has a batch of its own."""
    (phase,) = job.phases
    term = weight, lambda step: loss_at(step.number)
    return replace(job, phases=[replace(phase, terms={**phase.terms, name: term})])


def _image_loss(context: StageContext, captioner: LexicalCaptioner) -> LossAt:
    labelled, labels = labelled_images(context)
    pairs = labelled.pairs("train")
    features = labelled.features(context.components.built("trunk"), "train")
    captioner.add_labels(sorted({pairs.vocabulary.words.index(word) for word in tokenize(" ".join({*labels}))}))

    def loss_at(step: int) -> Tensor:
        rows = labelled.rows_at("labelled", pairs, context.settings.caption.labelled_batch, step)
        rows = rows[distributed.local_slice(len(rows))]
        text = Text.encode([labels[row] for row in rows], pairs.vocabulary, pairs.max_words, pairs.device)
        return captioner.image_loss(features.at(rows), text)

    return loss_at


def _text_loss(context: StageContext, captioner: LexicalCaptioner) -> LossAt:
    settings = context.settings
    sentences = sentences_in(settings)
    pairs = context.pairs("train")

    def loss_at(step: int) -> Tensor:
        rows = numpy_rng(settings.seed, "sentences", step).integers(len(sentences), size=settings.caption.batch)
        chosen = [sentences[row] for row in rows[distributed.local_slice(len(rows))]]
        return captioner.text_loss(Text.encode(chosen, pairs.vocabulary, pairs.max_words, pairs.device))

    return loss_at


def with_auxiliary_losses(job: Job, context: StageContext) -> Job:
    """For a captioner whose classifier and language model also learn alone."""
    settings = context.settings.caption
    if settings.labelled:
        job = with_term(job, "labelled", 1.0, _image_loss(context, job.components["captioner"]))
    if settings.sentences:
        job = with_term(job, "sentences", 1.0, _text_loss(context, job.components["captioner"]))
    return job
