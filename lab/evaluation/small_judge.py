"""A judge that needs no download: small encoders fitted on real training pairs, apart from any run.

Its seed, size and length are fixed, so every run on the same data meets the same judge. No generator trains on it.
"""

import warnings
from collections.abc import Callable
from contextlib import suppress

import torch
import torch.nn.functional as F
from PIL import Image
from scipy.cluster.vq import kmeans2
from torch import Tensor, nn

from mirrorlab.common.errors import InputError
from mirrorlab.common.files import cache_dir, key_of
from mirrorlab.corpus.batches import Pairs, Text, to_tensor
from mirrorlab.corpus.io.images import square
from mirrorlab.corpus.vocabulary import Vocabulary
from mirrorlab.eval.images import FeatureExtractor
from mirrorlab.runs.data import Data
from mirrorlab.shared_encoders.damsm import TERMS, Damsm, MatchingStep
from mirrorlab.shared_encoders.image import BackboneSettings, SmallBackbone
from mirrorlab.shared_encoders.text import BiLSTM
from mirrorlab.shared_encoders.text.encoder import Embedded
from mirrorlab.t2i.base.stages import StepAt
from mirrorlab.training.checkpoints import load_tensors, save_tensors
from mirrorlab.training.devices import memory_format
from mirrorlab.training.distributed import main_process_first
from mirrorlab.training.job import Job, Phase, Term
from mirrorlab.training.progress import meter
from mirrorlab.training.randomness import numpy_rng, rows_at, seeded, steps_per_epoch
from mirrorlab.training.settings import LoopSettings, OptimiserSettings
from mirrorlab.training.trainer import Trainer

NAME = "small_judge"
VERSION = 1
SIZE = 32
BATCH = 48
STEPS = 240
EPOCHS = 10
CLUSTERS = 32
TEXT = Embedded(embedding=48, width=64, dropout=0.1, max_words=24, min_count=1)
GAMMAS = (4.0, 5.0, 10.0)
CPU = torch.device("cpu")


class SmallJudge(nn.Module):
    """Its classes, for the Inception Score's stand-in, are clusters of training captions."""

    centres: Tensor

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.text_encoder = BiLSTM(TEXT, vocabulary)
        self.trunk = SmallBackbone(BackboneSettings.model_validate({"width": 24}), SIZE)
        self.damsm = Damsm(self.trunk.probe(), TEXT.width, GAMMAS)
        self.register_buffer("centres", torch.zeros(CLUSTERS, TEXT.width))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        vectors = self.damsm.to_whole(self.trunk(images).pooled)
        return vectors, GAMMAS[2] * F.normalize(vectors, dim=-1) @ self.centres.T


def fit(judge: nn.Module, name: str, context_at: StepAt, loss: Term, images: int, most_steps: int, quiet: bool) -> None:
    phase = Phase(name, [name], {"loss": (1.0, loss)}, OptimiserSettings(rate=3e-3, betas=(0.9, 0.99), warm_up=10))
    epoch = steps_per_epoch(images, BATCH)
    trainer = Trainer(Job({name: judge}, [phase], context_at, epoch, [], lambda _: {}), LoopSettings(), CPU, (name,))
    steps = min(most_steps, EPOCHS * epoch)
    with meter("judge", quiet) as progress:
        for step in range(steps):
            trainer.step(step)
            progress.show(step + 1, steps)


def load_or_fit(judge: nn.Module, data: Data, kind: object, fit_it: Callable[[], None]) -> str:
    """Its weights are cached for this data, under the key that is returned."""
    key = key_of(VERSION, data.prepared.fingerprint, data.prepared.images["train"].shape, kind)
    path = cache_dir("judges") / f"{key}.safetensors"
    weights = None
    with main_process_first():
        with suppress(InputError):
            weights, _ = load_tensors(path)
        if weights:
            judge.load_state_dict(weights)
        else:
            fit_it()
            save_tensors(path, judge.state_dict())
    judge.eval()
    return key


def _fit(judge: SmallJudge, pairs: Pairs, quiet: bool) -> None:
    def context_at(step: int) -> MatchingStep:
        batch = pairs.batch(rows_at(step, len(pairs), BATCH, NAME), numpy_rng(NAME, step))
        return MatchingStep(judge.damsm, judge.trunk(batch.images), judge.text_encoder(batch.text), batch.alike)

    fit(judge, NAME, context_at, TERMS["sentence"], len(pairs), STEPS, quiet)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):  # few captions leave clusters empty
        text = pairs.batch(pairs.spread(2000), numpy_rng(NAME)).text
        sentences = F.normalize(judge.eval().text_encoder(text).sentence, dim=-1).numpy()
        centres, _ = kmeans2(sentences, sentences[numpy_rng(NAME).integers(len(sentences), size=CLUSTERS)])
    judge.centres = F.normalize(torch.from_numpy(centres), dim=-1)


def small_judge(data: Data, quiet: bool) -> FeatureExtractor:
    vocabulary = Vocabulary.build(data.training_captions(), TEXT.min_count)
    with seeded(CPU, NAME):
        judge = SmallJudge(vocabulary).to(memory_format=memory_format(CPU))
    pairs = data.pairs("train", vocabulary, TEXT.max_words, CPU)
    key = load_or_fit(judge, data, len(vocabulary), lambda: _fit(judge, pairs, quiet))

    def prepare(image: Image.Image) -> Tensor:
        return to_tensor(square(image, SIZE)[None], CPU)[0]

    def texts(captions: list[str]) -> Tensor:
        return judge.text_encoder(Text.encode(captions, vocabulary, TEXT.max_words, CPU)).sentence

    protocol = {"network": "small judge, fitted on the real training pairs", "weights": key, "size": SIZE}
    return FeatureExtractor(NAME, protocol, prepare, judge, CPU, has_logits=True, cpu_batch=64, texts=texts)
