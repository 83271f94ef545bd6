"""Two ways in which a generator can look better than it is: it draws few images, or it repeats training images."""

from collections.abc import Sequence

import numpy as np
import torch

from mirrorlab.corpus.batches import to_tensor
from mirrorlab.eval.images.arrays import blocks, mean_interval, numbered, share_interval
from mirrorlab.eval.images.features import FeatureExtractor, extract
from mirrorlab.eval.images.inputs.scoring_inputs import spread
from mirrorlab.eval.images.metrics.precision_recall import squared_distances
from mirrorlab.eval.images.networks.backbones import network_suffix
from mirrorlab.eval.score import Score, Scores, stating
from mirrorlab.evaluation.networks import network_for_distances
from mirrorlab.evaluation.samples import REPEATED_PROMPTS, NearPair, Samples
from mirrorlab.inference.pipeline import Pipeline
from mirrorlab.runs.conditioning.generator import Pixels
from mirrorlab.runs.data import Data
from mirrorlab.shared_encoders.pooling import adaptive_average

SEARCHED_IMAGES = 256
THUMBNAIL = 16
COPY = 0.5  # of the median distance between a held-out image and its nearest training image


def why_not(pipeline: Pipeline, data: Data) -> str | None:
    return "It is for generators that read nothing but a caption." if pipeline.generation.conditioning.need else None


def _vectors(samples: Samples) -> tuple[FeatureExtractor, np.ndarray, np.ndarray]:
    """The network, and its vectors of the generated and of the real images."""
    assert samples.scorer and samples.reference.images
    network = network_for_distances(samples.scorer, samples.pipeline)
    return network, samples.images.features(network).vectors, samples.reference.images.features(network).vectors


def _named_for(network: FeatureExtractor, samples: Samples, scores: Scores) -> Scores:
    stated = stating(scores, {**network.protocol, **samples.stated})
    return {f"{name}_{network_suffix(network.name)}": score for name, score in stated.items()}


def variety(samples: Samples) -> Scores:
    network, generated, real = _vectors(samples)
    rows = spread(range(len(generated)), REPEATED_PROMPTS)
    again = extract(network, list(samples.generate(rows, "again"))).vectors
    labels = [example.label for example in samples.examples]
    return _named_for(network, samples, variety_scores(generated[rows], again, real, labels))


def copies(samples: Samples) -> Scores:
    network, generated, real = _vectors(samples)
    sets = (samples.generated, generated), ([*map(samples.pixels, samples.examples)], real)
    samples.near_pairs, of_held_out = near_pairs(network, samples.data.prepared.images["train"], *sets)
    return _named_for(network, samples, copy_scores(samples.near_pairs, of_held_out))


def variety_scores(first: np.ndarray, second: np.ndarray, real: np.ndarray, labels: Sequence[str | None]) -> Scores:
    """The mean distance between the vectors [N, D] of each prompt's two images, over that between real images.

    Those are pairs of one class, if the `labels` give any; else all pairs. No score if no two real images differ.
    """
    classes = numbered(labels)
    by_class = np.bincount(classes).max() > 1
    groups = classes if by_class else np.zeros_like(classes)
    sizes = np.bincount(groups)
    total = sum(np.sqrt(part[groups[block, None] == groups]).sum() for block, part in squared_distances(real, real))
    if np.ptp(real, axis=0).max() == 0 or not total:
        return {}
    shares = np.linalg.norm(first - second, axis=1) / (total / (sizes * (sizes - 1)).sum())
    stated = {"prompts": len(first), "real_pairs": "of one class" if by_class else "any two"}
    return {"variety": Score(float(shares.mean()), stated, mean_interval(shares, None, 0), real=1.0)}


def _thumbnails(images: Sequence[Pixels] | np.ndarray) -> np.ndarray:
    """[N, THUMBNAIL, THUMBNAIL, 3]."""
    cpu = torch.device("cpu")
    parts = (to_tensor(np.asarray(images[block]), cpu) for block in blocks(len(images), images[0].size))
    return torch.cat([adaptive_average(part, THUMBNAIL) for part in parts]).movedim(1, -1).numpy()


def _nearest_images(images: Sequence[Pixels], training: np.ndarray, thumbnails: np.ndarray) -> list[Pixels]:
    """For each image, the one of all `training` images and their mirror images whose thumbnail is nearest."""
    small = _thumbnails(images)
    queries = np.concatenate([small, small[:, :, ::-1]]).reshape(2 * len(images), -1)
    distances = np.concatenate([part for _, part in squared_distances(queries, thumbnails)])
    distances = distances.reshape(2, len(images), -1)
    mirrored = distances.min(axis=2).argmin(axis=0)
    rows = distances.min(axis=0).argmin(axis=1)
    return [np.array(training[row][:, :: -1 if flip else 1]) for row, flip in zip(rows, mirrored, strict=True)]


def near_pairs(
    network: FeatureExtractor, training: np.ndarray, *sets: tuple[Sequence[Pixels], np.ndarray]
) -> list[list[NearPair]]:
    """For each set of images and their vectors: a sample of them with their training images, the nearest first."""
    thumbnails = _thumbnails(training).reshape(len(training), -1)
    found = []
    for images, vectors in sets:
        rows = spread(range(len(images)), SEARCHED_IMAGES)
        sample = [images[row] for row in rows]
        nearest = _nearest_images(sample, training, thumbnails)
        distances = np.linalg.norm(vectors[rows] - extract(network, nearest).vectors, axis=1).tolist()
        found.append(sorted(map(NearPair, sample, nearest, distances), key=lambda pair: pair.distance))
    return found


def copy_scores(of_generated: Sequence[NearPair], of_held_out: Sequence[NearPair]) -> Scores:
    generated, held_out = (np.array([pair.distance for pair in pairs]) for pairs in (of_generated, of_held_out))
    limit = COPY * np.median(held_out)
    share = float((generated <= limit).mean())
    stated = {"generated": len(generated), "search": f"all training images and their mirror images, at {THUMBNAIL} px"}
    return {
        "training_distance": Score(float(generated.mean()), stated, mean_interval(generated), float(held_out.mean())),
        "copies": Score(
            100 * share,
            {**stated, "copy": f"at most {COPY} of the held-out images' median distance"},
            share_interval(share, len(generated), 100),
            100 * float((held_out <= limit).mean()),
        ),
    }
