"""A judge of images against captions, fitted on real pairs over two frozen networks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import linalg

from mirrorlab.common.errors import InputError
from mirrorlab.eval.images.arrays import as_rows, check_widths
from mirrorlab.eval.images.features import embed_texts
from mirrorlab.eval.images.networks.weights import describe_model, judge_source
from mirrorlab.training.devices import choose_device

SENTENCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
DIMENSIONS = 64
SHRINKAGE = 0.1
LEAST_IMAGES = 10


@dataclass(frozen=True)
class SentenceEncoder:
    protocol: Mapping[str, str]
    encode: Callable[[list[str]], torch.Tensor]
    device: torch.device

    def __call__(self, captions: Sequence[str], cache: bool = False) -> np.ndarray:
        return embed_texts(self.encode, captions, self.device, ["sentences", dict(self.protocol)] if cache else None)


def load_sentence_encoder(device: Any = None) -> SentenceEncoder:
    """MiniLM: the mean of the word vectors, at unit length."""
    from transformers import BertModel

    where = choose_device(device)
    source = judge_source(SENTENCE_MODEL)
    model = source.model(BertModel)
    tokenizer = source.tokenizer(model.config.vocab_size)
    protocol = describe_model(SENTENCE_MODEL, model)
    model.to(where)

    def encode(captions: list[str]) -> torch.Tensor:
        tokens = tokenizer(captions, padding=True, truncation=True, max_length=256, return_tensors="pt").to(where)
        words = model(**tokens).last_hidden_state  # [B, T, D]
        return torch.nn.functional.normalize(torch.einsum("btd,bt->bd", words, tokens["attention_mask"].float()), dim=1)

    return SentenceEncoder(protocol, encode, where)


@dataclass(frozen=True)
class FittedJudge:
    """Two linear maps into one space, where cosines say how well an image fits a caption."""

    protocol: Mapping[str, Any]
    encoder: SentenceEncoder
    image_mean: np.ndarray
    image_map: np.ndarray
    text_mean: np.ndarray
    text_map: np.ndarray

    def images(self, vectors: Any) -> np.ndarray:
        """[N, K], from vectors [N, D] of the image network that the judge was fitted on."""
        rows = as_rows(vectors, "images", "The judge")
        check_widths(rows.shape[1], len(self.image_mean))
        return (rows - self.image_mean) @ self.image_map

    def texts(self, captions: Sequence[str]) -> np.ndarray:
        """[N, K]."""
        return (self.encoder(captions) - self.text_mean) @ self.text_map


def fit_judge(
    image_vectors: Any, captions: Sequence[Sequence[str]], encoder: SentenceEncoder | None = None
) -> FittedJudge:
    """Canonical correlation between real images' vectors [N, D] and MiniLM's of their captions.

    `captions` has those of each image. Fit on pairs other than those to be scored.
    """
    rows = as_rows(image_vectors, "real images with captions", "Fitting a judge", least=LEAST_IMAGES)
    if len(captions) != len(rows) or not all(captions):
        raise InputError(f"Fitting a judge needs captions for each of the {len(rows)} images.")
    encoder = encoder or load_sentence_encoder()
    counts = np.array([len(group) for group in captions])
    texts = encoder([text for group in captions for text in group], cache=True).astype(np.float64)
    image_mean = np.average(rows, axis=0, weights=counts.astype(float))
    text_mean = texts.mean(axis=0)
    images = rows - image_mean
    texts = texts - text_mean
    image_root = _shrunk_root((images.T * counts) @ images)
    text_root = _shrunk_root(texts.T @ texts)
    cross = images.T @ np.add.reduceat(texts, np.cumsum(counts) - counts)
    whitened = linalg.solve_triangular(image_root, linalg.solve_triangular(text_root, cross.T, "T").T, "T")
    left, correlations, right = np.linalg.svd(whitened, full_matrices=False)
    kept = min(DIMENSIONS, len(correlations))
    image_map = linalg.solve_triangular(image_root, left[:, :kept]) * correlations[:kept]
    text_map = linalg.solve_triangular(text_root, right[:kept].T) * correlations[:kept]
    protocol = {
        "judge": "fitted",
        "text_network": encoder.protocol["network"],
        "fitted_on": {"pictures": len(rows), "captions": len(texts)},
    }
    return FittedJudge(protocol, encoder, image_mean, image_map, text_mean, text_map)


def _shrunk_root(scatter: np.ndarray) -> np.ndarray:
    """The upper Cholesky factor, after adding a share of the mean variance so that few pairs do not overfit."""
    ridge = SHRINKAGE * np.trace(scatter) / len(scatter)
    if ridge <= 0:
        raise InputError("A judge cannot be fitted on images, or captions, that are all alike.")
    return linalg.cholesky(scatter + ridge * np.eye(len(scatter)))
