"""Matches images without captions to captions without images, from a few real pairs.

Canonical correlation on the real pairs gives a first common space. It is then fitted again on soft pseudo-pairs too,
which optimal transport balances so that every caption is used about as often.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mirrorlab.corpus.vocabulary import tokenize

COUNTED_WORDS = 1024  # the commonest ones
COMPONENTS = 256  # principal components of each kind of vector
DIMENSIONS = 64  # of the common space
SHRINKAGE = 1.0  # of the covariances, as a share of the mean variance
ROUNDS = 4
PSEUDO_SHARE = 0.8  # of the cross-covariance
TEMPERATURE = 0.03
SINKHORN_STEPS = 5
BLOCK = 1024, 4096  # so many images are matched at once, with so many captions


def _reduced(vectors: Tensor) -> Tensor:
    """Their principal components, at unit length."""
    centred = vectors - vectors.mean(dim=0)
    axes = torch.linalg.eigh((centred.T @ centred).double()).eigenvectors[:, -COMPONENTS:]
    return F.normalize(centred @ axes.to(centred.dtype))


def caption_vectors(captions: Sequence[str], word_vectors: Callable[[Sequence[str]], Tensor] | None) -> Tensor:
    """[M, D]: the captions' tf-idf vectors, and the means of their pretrained `word_vectors` if there are such."""
    bags = [sorted(set(tokenize(caption))) for caption in captions]
    words, counts = zip(*Counter(word for bag in bags for word in bag).most_common(), strict=True)
    numbers = {word: number for number, word in enumerate(words)}
    ids = torch.tensor([numbers[word] for bag in bags for word in bag])
    starts = torch.tensor([0, *map(len, bags)]).cumsum(dim=0)[:-1]
    rarity = (len(bags) / torch.tensor(counts)).log()
    tables = [torch.eye(len(words), min(len(words), COUNTED_WORDS)) * rarity[:, None]]
    if word_vectors:
        tables.append(F.normalize(word_vectors(words)) * rarity[:, None].sqrt())
    return F.normalize(torch.cat([_reduced(F.normalize(F.embedding_bag(ids, table, starts))) for table in tables], 1))


def _whitening(vectors: Tensor) -> Tensor:
    variances, axes = torch.linalg.eigh((vectors.T @ vectors / len(vectors)).double())
    return (axes * (variances + SHRINKAGE * variances.mean() + 1e-12).rsqrt()).to(vectors.dtype)


def _transport(similarity: Tensor) -> Tensor:
    """Sinkhorn's algorithm (Cuturi 2013): each row sums to 1, and all columns have about the same sum."""
    plan = ((similarity - 1) / TEMPERATURE).exp()
    for _ in range(SINKHORN_STEPS):
        plan /= plan.sum(dim=0)
        plan /= plan.sum(dim=1, keepdim=True)
    return plan


def match(images: Tensor, captions: Tensor, pairs: Tensor, each: int, rng: np.random.Generator) -> Tensor:
    """[N, each]: for each of the `images` [N, C], the rows of the `captions` [M, D] that suit it best.

    `pairs` [P, 2] holds the row of the image and of the caption of each real pair.
    """
    images = _reduced(images)
    images, captions = images @ _whitening(images), captions @ _whitening(captions)
    real = images[pairs[:, 0]].T @ captions[pairs[:, 1]] / len(pairs)

    def plans(cross_covariance: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """For each block: its images' rows, its captions' rows, and the transport between them."""
        left, correlations, right = torch.linalg.svd(cross_covariance, full_matrices=False)
        gains = correlations[:DIMENSIONS].sqrt()
        of_images = F.normalize(images @ (left[:, :DIMENSIONS] * gains))
        of_captions = F.normalize(captions @ (right[:DIMENSIONS].T * gains))
        for rows in torch.from_numpy(rng.permutation(len(images))).tensor_split(-(-len(images) // BLOCK[0])):
            columns = torch.from_numpy(rng.permutation(len(captions))[: BLOCK[1]])
            yield rows, columns, _transport(of_images[rows] @ of_captions[columns].T)

    cross_covariance = real
    for _ in range(ROUNDS):
        soft = [images[rows].T @ plan @ captions[columns] for rows, columns, plan in plans(cross_covariance)]
        cross_covariance = torch.lerp(real, torch.stack(soft).sum(dim=0) / len(images), PSEUDO_SHARE)
    found = torch.empty(len(images), min(each, len(captions)), dtype=torch.long)
    for rows, columns, plan in plans(cross_covariance):
        found[rows] = columns[plan.topk(found.shape[1]).indices]
    return found
