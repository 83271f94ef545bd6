import pytest
import torch

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.models.latent.editing import edit_code
from mirrorlab.t2i.models.latent.options import CodeSettings, PriorSettings
from mirrorlab.t2i.models.latent.prior import Prior

CODE = CodeSettings(summary=1, semantic=0, grid=2, channels=1)
WORDS = torch.eye(4)


def text_of(words):
    """Captions of one word, which only attention can read."""
    return TextFeatures(torch.ones(len(words), 4), WORDS[words, None], torch.ones(len(words), 1, dtype=torch.bool))


@pytest.fixture(scope="module", params=[0, 16])
def prior(request):
    """Word 0 puts +1 in the first cell and word 1 puts -1 there; the last cell is either, whatever the word."""
    torch.manual_seed(0)
    prior = Prior(PriorSettings(width=32, layers=2, mlp_width=request.param), CODE, 4)
    optimiser = torch.optim.Adam(prior.parameters(), 5e-3)
    for _ in range(250):
        words = torch.randint(2, (64,))
        code = torch.zeros(64, CODE.width)
        code[:, 1] = 1 - 2 * words
        code[:, 4] = 1 - 2 * torch.randint(2, (64,))
        optimiser.zero_grad()
        prior.flow_loss(code, text_of(words)).backward()
        optimiser.step()
    return prior.requires_grad_(False)


def sampled(prior, word, guidance):
    noises = torch.randn(200, 16, CODE.width, generator=torch.Generator().manual_seed(0))
    return prior.sample(text_of(torch.full((200,), word)), noises, guidance)[0]


def test_a_limit_holds_back_strong_guidance_and_leaves_unguided_codes_alone(prior):
    limited = Prior(prior.settings.model_copy(update={"limit": 0.5}), CODE, 4).requires_grad_(False)
    limited.load_state_dict(prior.state_dict())
    torch.testing.assert_close(sampled(limited, 0, guidance=1), sampled(prior, 0, guidance=1))
    caption = prior.read(text_of(torch.tensor([0]))).then_without_text()
    free, held = (one.guided(torch.zeros(1, CODE.width), 0.0, caption, 20)[0][0, 1:] for one in (prior, limited))
    assert free.square().mean().sqrt() > 2
    torch.testing.assert_close(held / held.norm(), free / free.norm())
    assert 0.499 < held.square().mean().sqrt() < 0.7


@pytest.mark.parametrize(("word", "sign"), [(0, 1), (1, -1)])
def test_it_follows_the_word_and_draws_both_modes_of_what_is_left_open(prior, word, sign):
    code = sampled(prior, word, guidance=1)
    assert (sign * code[:, 1] > 0.5).float().mean() > 0.95
    assert 0.25 < (code[:, 4] > 0).float().mean() < 0.75
    assert (code[:, 4].abs() > 0.5).float().mean() > 0.9


def edited(prior, new_word, strength):
    """Codes of word 0, half in each mode of the last cell, before and after."""
    code = torch.zeros(100, CODE.width)
    code[:, 1] = 1
    code[:, 4] = torch.tensor([1, -1]).repeat(50)
    noises = torch.randn(100, 8, 4, CODE.width, generator=torch.Generator().manual_seed(0))
    old, new = (text_of(torch.full((100,), word)) for word in (0, new_word))
    return code, edit_code(prior, code, old, new, noises, strength, guidances=(1, 1))


def test_an_edit_changes_what_the_word_decides_and_keeps_the_rest(prior):
    before, after = edited(prior, new_word=1, strength=0.9)
    assert (after[:, 1] < -0.5).float().mean() > 0.9
    assert (after[:, 4] * before[:, 4] > 0.5).float().mean() > 0.9


def test_the_same_caption_edits_nothing(prior):
    torch.testing.assert_close(*edited(prior, new_word=0, strength=0.9), atol=1e-4, rtol=0)


def test_guidance_zero_ignores_the_text(prior):
    torch.testing.assert_close(sampled(prior, 0, guidance=0), sampled(prior, 1, guidance=0))
    assert 0.2 < (sampled(prior, 0, guidance=0)[:, 1] > 0).float().mean() < 0.8


def test_padding_changes_nothing_and_gets_no_attention(prior):
    torch.manual_seed(0)
    noises = torch.randn(1, 4, CODE.width)
    padded = TextFeatures(torch.ones(1, 4), WORDS[None, :3], torch.tensor([[True, False, False]]))
    code, maps = prior.sample(padded, noises, 2)
    torch.testing.assert_close(code, prior.sample(text_of([0]), noises, 2)[0])
    torch.testing.assert_close(maps[0], torch.tensor([1.0, 0, 0])[:, None, None].expand(3, 2, 2))
