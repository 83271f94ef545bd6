"""The settings of a captioner, and of its self-critical stage."""

from typing import Annotated, Literal

from pydantic import Field

from mirrorlab.corpus.framing import Framing
from mirrorlab.training.settings import (
    Depth,
    Few,
    Fraction,
    Limit,
    LoopSettings,
    OptimiserSettings,
    PositiveCount,
    PositiveDepth,
    PositiveFactor,
    Weights,
    Width,
)


class CaptionSettings(LoopSettings):
    model: str = "sat"
    width: Width = 512  # of regions, words and the output layer
    hidden: Width = 512  # of an LSTM, or of a transformer's feed-forward layer
    layers: PositiveDepth = 3  # of a transformer's or a convolutional decoder
    encoder_layers: Depth = 3  # of self-attention among the regions
    heads: Few = 8
    slots: Width = 40  # of the Meshed-Memory encoder
    attributes: Width = 1000  # how many of the commonest content words are predicted from the image
    injection: Annotated[int, Field(ge=1, le=5)] = 5  # LSTM-A1 to A5
    neighbours: Annotated[int, Field(gt=0), Limit(10_000)] = 30  # of retrieval
    styles: Few = 4  # the most that the data may have
    regions: Annotated[int, Field(gt=0), Limit(10_000)] = 32  # that a dense captioner proposes for an image
    context: bool = False  # it also reads the whole image
    pretrained: str = "Salesforce/blip-image-captioning-base"  # a transformers image-to-text model ...
    tune: bool = False  # ... and whether it trains on

    embedding: Literal["shared", "own", "tied", "vectors"] = "shared"
    vectors: str = "google-bert/bert-base-uncased"  # a GloVe file, or a BERT-like model

    framing: Framing = "centre"  # it sees an image's central square, or the whole image squashed
    captions: Few = 1  # of each image in a batch
    dropout: Fraction = 0.5
    input_dropout: Fraction = 0.0  # of "aoa": on its word embeddings, its regions and the context that it feeds back
    gate_dropout: Fraction = 0.0  # of "aoa": on what its refiner's gates read
    word_dropout: Fraction = 0.0  # share of previous words hidden in training, so that the image must be read
    region_dropout: Fraction = 0.0  # share of regions left out in training
    smoothing: Fraction = 0.0
    sampling_rise: Fraction = 0.0  # per epoch, of the share of previous words that the model itself supplies ...
    sampling_most: Fraction = 0.25  # ... up to this
    losses: Weights = {"words": 1.0, "coverage": 1.0, "sentence": 1.0}  # noqa: RUF012
    optimiser: OptimiserSettings = OptimiserSettings(rate=4e-4, betas=(0.9, 0.999), clip=5.0)
    trunk_rate: PositiveFactor = 0.05  # of a tuned backbone, as a share of the optimiser's
    validation_pictures: PositiveCount = 256
    patience: PositiveCount | None = None  # epochs without a new best, after which the stage ends

    beam: Few = 3
    length_penalty: Annotated[float, Field(ge=0), Limit(10)] = (
        0.0  # beams are ranked by log-probability / length ** this
    )


class GentleOptimiser(OptimiserSettings):
    """Its defaults hold also where only some of its keys are given."""

    rate: PositiveFactor = 5e-5
    betas: tuple[Fraction, Fraction] = (0.9, 0.999)
    clip: PositiveFactor | None = 5.0


class SelfCriticalSettings(LoopSettings):
    enabled: bool = False
    samples: Few = 5  # of each image
    baseline: Literal["greedy", "others"] = "greedy"  # the greedy caption's reward, or the other samples' mean
    optimiser: GentleOptimiser = GentleOptimiser()
