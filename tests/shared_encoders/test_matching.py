import numpy as np
import torch

from mirrorlab.shared_encoders import matching
from mirrorlab.shared_encoders.matching import caption_vectors, match

COLOURS, ANIMALS = ["red", "green", "blue", "grey"], ["dog", "cat", "bird", "fish", "horse"]


def world(count, noise):
    """Each image is its colour's and its animal's direction, with noise. Caption i describes image i."""
    generator = torch.Generator().manual_seed(0)
    colours, animals = (torch.randint(len(kind), (count,), generator=generator) for kind in (COLOURS, ANIMALS))
    directions = torch.randn(9, 40, generator=generator)
    images = directions[colours] + directions[4 + animals] + noise * torch.randn(count, 40, generator=generator)
    return images, [f"a {COLOURS[colour]} {ANIMALS[animal]}" for colour, animal in zip(colours, animals, strict=True)]


def matched(images, captions, real):
    pairs = torch.arange(real)[:, None].repeat(1, 2)
    return match(images, caption_vectors(captions, None), pairs, 1, np.random.default_rng(0))[:, 0].tolist()


def share_right(images, captions, real):
    return np.mean(
        [captions[found] == own for found, own in zip(matched(images, captions, real), captions, strict=True)]
    )


def test_a_few_pairs_match_the_rest_across_several_blocks(monkeypatch):
    monkeypatch.setattr(matching, "BLOCK", (128, 300))
    assert share_right(*world(500, noise=0.5), real=30) > 0.95


def test_fitting_on_pseudo_pairs_improves_the_matches(monkeypatch):
    images, captions = world(500, noise=1.5)
    refitted = share_right(images, captions, real=20)
    monkeypatch.setattr(matching, "ROUNDS", 0)
    assert refitted > share_right(images, captions, real=20) + 0.1


def test_pretrained_vectors_relate_words_that_share_no_caption():
    meanings = {"dog": [1.0, 0, 0], "puppy": [1.0, 0.1, 0], "boat": [0, 0, 1.0], "ship": [0, 0.1, 1.0]}
    dog, puppy, boat, _ = caption_vectors([*meanings], lambda words: torch.tensor([meanings[word] for word in words]))
    assert dog @ puppy > dog @ boat + 0.5


def test_equal_images_and_equal_captions_still_give_matches():
    found = match(
        torch.ones(6, 4), caption_vectors(["a dog"] * 3, None), torch.zeros(2, 2).long(), 5, np.random.default_rng(0)
    )
    assert found.sort().values.tolist() == [[0, 1, 2]] * 6
