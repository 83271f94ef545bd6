"""What must hold for every captioner that writes word by word."""

from dataclasses import replace

import pytest
import torch

from mirrorlab.caption.captioner import Decoding, shifted
from mirrorlab.caption.decoding.sampling import scheduled_inputs
from mirrorlab.caption.losses import CaptionStep, terms_of
from mirrorlab.caption.models import CAPTIONERS
from mirrorlab.corpus.vocabulary import END, PAD, START

AUTOREGRESSIVE = [name for name, model in CAPTIONERS.items() if model.autoregressive and not model.needs]


@pytest.mark.parametrize("model", AUTOREGRESSIVE)
def test_teacher_forcing_equals_stepping_so_no_word_is_seen_ahead(model, build, image, text):
    captioner, captions = build(model), text(*["a red cat a cat red", "cat"] * 5)  # two for each image
    state, stepped = captioner.start(image).repeated(2), []
    for token, target in zip(*(tensor.T for tensor in shifted(captions)), strict=True):
        log_probs, state, _ = captioner.step(state, token)
        torch.testing.assert_close(log_probs.exp().sum(dim=1), torch.ones(10))
        stepped.append(-log_probs[range(10), target] * (target != PAD))
    torch.testing.assert_close(captioner(image, captions).nll, torch.stack(stepped, dim=1), atol=1e-4, rtol=1e-4)


def test_leaving_padding_out_changes_no_loss(build, image, text):
    captioner, captions = build("m2"), text(*["a red cat a cat red", *["cat"] * 7] * 5)
    packed = captioner(image, captions).nll
    torch.testing.assert_close(packed, captioner.requires_grad_(False)(image, captions).nll)


@pytest.mark.parametrize("model", AUTOREGRESSIVE)
def test_a_batch_equals_single_calls_and_padded_regions_are_ignored(model, build, image):
    captioner, decoding = build(model), Decoding(beam=3, max_words=5)
    spoilt = replace(image, regions=image.regions.where(image.mask[..., None], 9.0))
    for row, together in enumerate(captioner.describe(image, decoding)):
        (alone,) = captioner.describe(spoilt[[row]], decoding)
        assert (together.words, together.confidence) == (alone.words, pytest.approx(alone.confidence, rel=1e-3))
        torch.testing.assert_close(together.attention, alone.attention, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("model", AUTOREGRESSIVE)
def test_the_losses_reach_every_weight(model, build, image, text):
    captioner = build(model, sharpness=1, dropout=0.0).train()
    step = CaptionStep(image, None, captioner(image, text(*["a red cat", "cat a"] * 5)), None, None)
    sum(term(step) for _, term in terms_of(type(captioner), captioner.settings).values()).backward()
    assert [name for name, weight in captioner.named_parameters() if weight.grad is None] == []
    assert all(weight.grad.isfinite().all() for weight in captioner.parameters())


@pytest.mark.parametrize(
    ("model", "settings"),
    [(model, {}) for model in AUTOREGRESSIVE if model not in ("nbt", "dcc")]
    + [("lstm-a", {"injection": way}) for way in (1, 2, 3, 4)],
)
def test_redescription_passes_gradient_to_its_own_image_and_ignores_padding(model, settings, build, image, text):
    captioner, regions = build(model, 1, **settings).requires_grad_(False), image.regions[:2].requires_grad_()
    image = replace(image[:2], regions=regions, pooled=regions.mean(dim=1))
    nll = captioner.nll(image, text("a", "a red cat a"))
    assert torch.autograd.grad(nll[0], regions)[0].flatten(1).any(dim=1).tolist() == [True, False]
    torch.testing.assert_close(nll[:1], captioner.nll(image[:1], text("a")))


def test_the_five_injections_differ(build, image, text):
    weights = build("lstm-a").state_dict()
    models = [build("lstm-a", injection=way) for way in range(1, 6)]
    for model in models:
        model.load_state_dict(weights)
    assert len({model(image, text(*["a cat"] * 5)).nll.sum().item() for model in models}) == 5


def test_hard_attention_looks_at_one_region(build, image):
    for caption in build("sat-hard").describe(image, Decoding(beam=2, max_words=3)):
        assert (caption.attention.count_nonzero(dim=1) == 1).all()


def test_baby_talk_can_point_only_at_what_was_detected(build, image):
    captioner = build("nbt")
    captioner.output.bias.data[len(["pad", "start", "end", "unknown", "a", "red", "cat"]) :] = -torch.inf
    only_cats = replace(image, kinds=torch.zeros_like(image.kinds))
    puppies = captioner.vocabulary.words.index("puppies")  # no training caption has that word
    for features, possible in [(replace(image, kinds=only_cats.kinds + 1), True), (only_cats, False)]:
        log_probs = captioner.step(captioner.start(features), torch.full((5,), START))[0]
        assert ((log_probs[:, puppies] > -60) == possible).all()


def test_a_caption_that_was_cut_is_not_taught_to_end(text):
    assert shifted(text("a", "a cat cat", max_words=2))[1].tolist() == [[4, END, PAD], [4, 6, PAD]]


def test_label_smoothing_is_torchs_and_applies_only_in_training(build, image, text):
    captioner, captions = build(smoothing=0.2, dropout=0.0), text(*["cat"] * 5)
    logits = captioner.step(captioner.start(image), torch.full((5,), START))[0]
    assert torch.equal(captioner(image, captions).loss, captioner(image, captions).nll)
    expected = torch.nn.functional.cross_entropy(logits, captions.ids[:, 0], reduction="none", label_smoothing=0.2)
    torch.testing.assert_close(captioner.train()(image, captions).loss[:, 0], expected)


def test_scheduled_sampling_replaces_its_share_of_words_by_the_models_own(build, image, text):
    captioner, inputs = build(), shifted(text(*["a a a a a a", "a"] * 50))[0]
    captioner.output.bias.data[6] = 100  # it always says "cat"
    mixed = scheduled_inputs(captioner, image, inputs, 0.3)
    assert torch.equal(mixed[inputs != 4], inputs[inputs != 4])
    assert (mixed[inputs == 4] == 6).float().mean() == pytest.approx(0.3, abs=0.07)
