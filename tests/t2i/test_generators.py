import pytest
import torch
import torch.nn.functional as F

from mirrorlab.runs.recipes import load_recipe
from mirrorlab.runs.settings import parse_settings
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i import augment
from mirrorlab.t2i.attention import REFINERS
from mirrorlab.t2i.base.generator import GENERATORS, generator_class
from mirrorlab.t2i.layers import attend, glu
from mirrorlab.t2i.models import GeneratorSettings
from mirrorlab.t2i.models.modulated import ModulatedGenerator
from mirrorlab.t2i.models.stacked import StackedGenerator, StackedHead


def millions(*networks):
    return round(sum(weight.numel() for network in networks for weight in network.parameters()) / 1e6, 1)


@pytest.mark.parametrize("refiner", REFINERS)
def test_no_pixel_attends_to_padding_or_to_another_caption(refiner):
    generator = StackedGenerator(GeneratorSettings(widths=(4, 4, 4), refiner=refiner), 32, 6).eval()
    mask = torch.arange(9) < torch.tensor([9, 2, 5])[:, None]
    sentence, words, noise = torch.randn(3, 6), torch.randn(3, 9, 6), torch.randn(3, generator.noise_width)
    together = generator(TextFeatures(sentence, words, mask), noise)
    alone = generator(TextFeatures(sentence[1:2], words[1:2, :2], mask[1:2, :2]), noise[1:2])
    assert [pictures.shape[-1] for pictures in together.images] == [8, 16, 32]
    assert all(not attention[~mask].any() and attention[mask].any() for attention in together.attention)
    torch.testing.assert_close(together.images[-1][1:2], alone.images[-1])


@pytest.mark.parametrize("refiner", ["word-attention", "global-local-attention"])
def test_the_default_sizes_are_the_published_ones(refiner):
    with torch.device("meta"):
        assert millions(StackedGenerator(GeneratorSettings(refiner=refiner), 256, 256)) == 7.1
        assert round(millions(*(StackedHead(size, 64, 256) for size in (64, 128, 256)))) == 98


def test_an_image_is_never_mirrored_if_its_caption_names_a_side(text):
    pictures = torch.randn(40, 3, 4, 4)
    mirrored = (augment.flip(pictures, text(*["a left"] * 20, *["a c"] * 20)) != pictures).flatten(1).any(dim=1)
    assert not mirrored[:20].any()
    assert 0 < mirrored[20:].sum() < 20


def test_a_shift_moves_pixels_and_passes_gradient():
    pictures = torch.zeros(30, 3, 10, 10)
    pictures[..., 5, 5] = 1
    shifted = augment.shift(pictures.requires_grad_(), 0.2)
    assert set(shifted[:, 0].nonzero()[:, 1:].flatten().tolist()) == {3, 4, 5, 6, 7}
    assert torch.autograd.grad(shifted.sum(), pictures)[0][..., 5, 5].all()


def test_the_gate_is_the_same_in_bf16():
    features = torch.randn(2, 6, 4, 4).bfloat16()
    torch.testing.assert_close(glu(features), F.glu(features.float(), dim=1).bfloat16())


def test_a_tiled_mask_gives_pixels_the_padding_of_their_batch_mates():
    words, mask = torch.randn(2, 3, 4), torch.tensor([[True, True, True], [True, False, False]])
    _, attention = attend(torch.randn(2, 4, 2, 2), words, words, mask, tiled=True)
    assert (attention > 0).sum(dim=1).flatten(1).tolist() == [[3, 1, 3, 1]] * 2


@pytest.mark.parametrize("kind", [name for name, kind in GENERATORS.items() if not (kind.takes or kind.needs)])
def test_every_generator_draws_a_caption_alone_as_in_a_batch_and_reads_words_only_if_it_says_so(kind):
    settings = GeneratorSettings(kind=kind, widths=(4, 4), noise=5, word_cues=kind == "stacked")
    generator, mask = generator_class(settings)(settings, 32, 6).eval(), torch.arange(9) < torch.tensor([[9], [2]])
    sentence, words, noise = torch.randn(2, 6), torch.randn(2, 9, 6), torch.randn(2, generator.noise_width)
    together = generator(TextFeatures(sentence, words, mask), noise).images
    alone = generator(TextFeatures(sentence[1:], words[1:, :2], mask[1:, :2]), noise[1:]).images
    assert [pictures.shape[-1] for pictures in together] == generator.sizes(settings, 32)
    torch.testing.assert_close(together[-1][1:], alone[-1], atol=1e-4, rtol=1e-3)
    reworded = generator(TextFeatures(sentence, -words, mask), noise).images
    assert torch.equal(reworded[-1], together[-1]) != generator.reads_words(settings)


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        *((recipe, StackedGenerator) for recipe in ("stackgan++", "attngan", "dmgan", "mirrorgan")),
        *((recipe, ModulatedGenerator) for recipe in ("sdgan", "mirrorgan-fast")),
    ],
)
def test_the_switches_choose_between_the_two_stacked_generators(recipe, expected):
    assert generator_class(parse_settings(load_recipe(recipe).values("paper")).t2i.generator) is expected


def test_the_modulated_generator_with_every_switch_off_is_the_papers():
    settings = GeneratorSettings(widths=(4, 4), max_width=8)
    text = TextFeatures(torch.randn(2, 6), torch.randn(2, 3, 6), torch.ones(2, 3, dtype=torch.bool))
    found = []
    for kind in (StackedGenerator, ModulatedGenerator):
        torch.manual_seed(0)
        generator = kind(settings, 16, 6)
        found.append((generator.state_dict(), generator.sample(text).images))
    torch.testing.assert_close(*found, atol=0, rtol=0)
