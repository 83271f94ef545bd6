"""Recall at K of the shared encoders, in both directions (Karpathy and Fei-Fei 2015)."""

import numpy as np
import torch

from mirrorlab.corpus.batches import to_tensor
from mirrorlab.corpus.vocabulary import has_words, tokenize
from mirrorlab.eval.images.arrays import blocks, mean_interval, numbered
from mirrorlab.eval.images.features import batches
from mirrorlab.eval.score import Score, Scores, stating
from mirrorlab.evaluation.samples import Samples
from mirrorlab.inference.generation import BATCH

RANKS = (1, 5, 10)


@torch.no_grad()
def compute(samples: Samples) -> Scores:
    pipeline = samples.pipeline
    images = map(samples.pixels, samples.examples)
    pairs = [
        (row, caption) for row, one in enumerate(samples.examples) for caption in one.captions if has_words(caption)
    ]
    texts = [caption for _, caption in pairs]
    size = pipeline.components.trained("trunk").batch_size
    of_images = [pipeline.embed_images(to_tensor(np.stack(part), pipeline.device)) for part in batches(images, size)]
    of_texts = [pipeline.embed_texts(pipeline.prompts.clean(part, warn=False)) for part in batches(texts, 4 * BATCH)]
    found = recalls(
        torch.cat(of_images).cpu().numpy(),
        torch.cat(of_texts).cpu().numpy(),
        np.array([row for row, _ in pairs]),
        numbered([tuple(tokenize(text)) for text in texts]),
    )
    return stating(found, samples.stated)


def recalls(images: np.ndarray, texts: np.ndarray, owners: np.ndarray, wordings: np.ndarray) -> Scores:
    """Of unit vectors. Caption i belongs to image `owners[i]`, and fits every image with a caption of its wording."""
    fitting = [set[int]() for _ in range(wordings.max() + 1)]
    for owner, wording in zip(owners, wordings, strict=True):
        fitting[wording].add(owner)
    pairs = np.array([(image, text) for text, wording in enumerate(wordings) for image in fitting[wording]])
    stated = {"network": "the run's own encoders", "pictures": len(images), "captions": len(texts)}
    directions = {
        "image_to_text": (ranks_of(images, texts, pairs), None),
        "text_to_image": (ranks_of(texts, images, pairs[:, ::-1]), owners),
    }
    scores = {}
    for direction, (ranks, groups) in directions.items():
        for k in RANKS:
            hits = 100.0 * (ranks < k)
            scores[f"{direction}_recall_{k}"] = Score(float(hits.mean()), stated, mean_interval(hits, groups, 0, 100))
    return scores


def ranks_of(queries: np.ndarray, candidates: np.ndarray, fits: np.ndarray) -> np.ndarray:
    """For each query, how many candidates that do not fit it are at least as near as the nearest that does."""
    ranks = np.empty(len(queries), int)
    for block in blocks(len(queries), len(candidates)):
        cosines = queries[block] @ candidates.T
        own = fits[(fits[:, 0] >= block.start) & (fits[:, 0] < block.stop)]
        right = np.zeros(cosines.shape, bool)
        right[own[:, 0] - block.start, own[:, 1]] = True
        nearest = np.where(right, cosines, -np.inf).max(axis=1, keepdims=True)
        ranks[block] = ((cosines >= nearest) & ~right).sum(axis=1)
    return ranks
