import numpy as np
import pytest
import torch
from scipy.stats import kstest, truncnorm

import mirrorlab
from mirrorlab.eval.images.protocols import Truncation
from mirrorlab.inference.generation import truncated

TEXTS = ["a red circle", "two blue squares"]


@pytest.fixture
def model(latent):
    return mirrorlab.load(latent, device="cpu")


def levels_apart(batch, images):
    return abs(255 * batch.movedim(1, -1).numpy() - np.stack(images)).max()


def test_samples_are_the_images_of_generate(model):
    assert levels_apart(model.sample(TEXTS, seed=3), model.generate(TEXTS, seed=3)) < 0.6
    each = [model.generate(text, seed=seed) for text, seed in zip(TEXTS, (5, 7), strict=True)]
    assert levels_apart(model.sample(TEXTS, seed=[5, 7]), each) < 0.6
    assert model.sample(TEXTS, noise=model.noise([5, 7])).equal(model.sample(TEXTS, seed=[5, 7]))


def test_the_modules_chain_as_sample_does(model):
    generated = model.generator(model.encode(TEXTS), model.noise([1, 2])).images[-1]
    torch.testing.assert_close(generated, 2 * model.sample(TEXTS, seed=[1, 2]) - 1)
    nll = model.captioner.nll(model.backbone(generated), model.tokenize(TEXTS))
    torch.testing.assert_close(nll.mean(), model.redescription_loss((generated + 1) / 2, TEXTS))
    scores = model.damsm.sentence_scores(model.backbone(generated), model.encode(TEXTS))
    torch.testing.assert_close(scores, model.embed_images((generated + 1) / 2) @ model.embed_texts(TEXTS).T)
    assert len(model.discriminator.heads) > 1
    assert model.vocabulary[model.tokenize("red").ids[0, 0]] == "red"


@pytest.mark.parametrize("loss", ["damsm_loss", "redescription_loss"])
def test_a_loss_reaches_the_noise_and_only_the_unfrozen_weights(model, loss):
    noise = model.noise([0, 1]).requires_grad_()
    model.generator.prior.requires_grad_()
    getattr(model, loss)(model.sample(TEXTS, noise=noise, truncation=2), TEXTS).backward()
    assert noise.grad.any()
    assert model.generator.prior.to_cells.weight.grad.any()
    assert all(weight.grad is None for weight in (*model.generator.decoder.parameters(), *model.captioner.parameters()))


def test_truncated_noise_is_a_cut_normal():
    noise = torch.randn(4000, generator=torch.Generator().manual_seed(0))
    assert (
        kstest(truncated(noise[None], len(noise), Truncation(bound=0.7, scale=1))[0], truncnorm(-0.7, 0.7).cdf).pvalue
        > 0.01
    )
    assert truncated(torch.tensor([[9.0]]), 1, Truncation(bound=100, scale=1)).isfinite()


def test_an_image_gives_the_same_in_every_form(model, tmp_path):
    image = model.generate(TEXTS[0])
    image.save(tmp_path / "a.png")
    array = np.array(image)
    floats = torch.tensor(array).movedim(-1, 0) / 255
    for form in (tmp_path / "a.png", array, array / 255, floats, torch.tensor(array).movedim(-1, 0)):
        assert model.caption(form) == model.caption(image)
        torch.testing.assert_close(model.embed_images(form), model.embed_images(image), atol=1e-4, rtol=0)
    assert model.caption(floats[None]) == model.caption(array[None]) == [model.caption(image)]
    wide = torch.cat([torch.zeros(3, 16, 4), floats, torch.zeros(3, 16, 4)], dim=2)
    torch.testing.assert_close(model.embed_images(wide), model.embed_images(floats))


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda model: model.sample(TEXTS, seed=[1]), "as many seeds"),
        (lambda model: model.sample(TEXTS, seed=1, noise=model.noise([1, 2])), "not both"),
        (lambda model: model.sample([]), "at least one text"),
        (lambda model: model.sample(TEXTS, truncation=0), "above 0"),
        (lambda model: model.embed_images(-torch.ones(2, 3, 16, 16)), r"pass \(pixels \+ 1\) / 2"),
        (lambda model: model.caption(-torch.ones(3, 16, 16)), r"pass \(pixels \+ 1\) / 2"),
        (lambda model: model.redescription_loss(torch.ones(3, 3, 16, 16), TEXTS), "3 images, but 2 texts"),
        (lambda model: model.damsm_loss(torch.ones(3, 16, 16), "red"), "at least two pairs"),
    ],
)
def test_bad_input_is_named(model, call, said):
    with pytest.raises(mirrorlab.InputError, match=said):
        call(model)


def test_the_version_is_printed(cli):
    assert cli("--version").out == f"mirrorlab {mirrorlab.__version__}\n"
