"""What defines each paper gets gradient, and changes the images."""

from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from itertools import pairwise
from types import SimpleNamespace

import pytest
import torch

from mirrorlab.runs.data import load_data
from mirrorlab.runs.recipes import load_recipe, merged, nested
from mirrorlab.runs.settings import parse_settings
from mirrorlab.t2i.base.extra_input import Prompt
from mirrorlab.t2i.models import aligndraw, segan, text_segan
from mirrorlab.train.doctor.gradients import untrained_job
from mirrorlab.train.stages.graph import stage_graph
from mirrorlab.training.randomness import seeded
from mirrorlab.training.trainer import Trainer

CPU = torch.device("cpu")


@contextmanager
def training(recipe, stage="t2i", **changes):
    small = {"scenes": 24, "t2i.batch": 6, "encoders.batch": 6} | changes
    settings = parse_settings(merged(load_recipe(recipe).values("tiny"), nested(small)))
    own = stage_graph(settings)[stage]
    with untrained_job(settings, own, load_data(None, settings, quiet=True), CPU) as job:
        yield Trainer(job, own.settings, CPU, ())


def images_of(trainer):
    with seeded(CPU, "images"), torch.no_grad():
        return trainer.job.context_at(0).generated.images[-1]


@pytest.mark.parametrize(
    ("recipe", "layers"),
    [
        ("dae-gan", "later.0.refiner.choose later.1.refiner.choose later.1.refiner.to_local"),
        ("ppan", "lateral.0 lateral.1"),
        ("hfgan", "weighted.0 weighted.1 shortcut"),
        ("textstylegan", "mapping.0 blocks.0.0.affine to_words.0 to_words.1"),
        ("bridge-gan", "mapping.0 first.0.affine"),
        ("aligndraw", "word_energy to_writing to_prior"),
        ("tagan", "change.0.0 conditioning.linear"),
        ("tdanet", "to_query to_prior"),
        ("lafite", "first.from_text.0 blocks.2.1.from_text.0 to_rgb.3.from_text.1 mapping.0"),
        ("sdgan", "first.blocks.0.cues.to_moves"),
        ("controlgan", "later.0.refiner.to_maps"),
    ],
)
def test_its_layers_get_gradient_and_change_the_images(recipe, layers):
    with training(recipe) as trainer:
        trainer.backward(trainer.job.phases[-1], trainer.job.context_at(0))
        for name in layers.split():
            weight = trainer.live.generator.get_submodule(name).weight
            assert weight.grad.abs().max() > 0, name
            before = images_of(trainer)
            weight.data += torch.randn_like(weight)
            assert (images_of(trainer) - before).abs().max() > 1e-4, name


@pytest.mark.parametrize(
    ("recipe", "weights"),
    [
        ("rat-gan", "lstm.weight_hh lstm.weight_ih to_state.weight"),
        ("galip", "to_prompts.weight bridge.0.narrow.weight to_patches.weight"),
    ],
)
def test_what_lies_behind_layers_that_start_at_zero_gets_gradient_and_changes_the_images(recipe, weights, on_clip):
    with training(recipe, **(on_clip | {"t2i.precision": "fp32"} if recipe == "galip" else {})) as trainer:
        trainer.step(0)
        trainer.backward(trainer.job.phases[-1], trainer.job.context_at(0))
        for name in weights.split():
            weight = trainer.live.generator.get_parameter(name)
            assert weight.grad.abs().max() > 0, name
            before = images_of(trainer)
            weight.data += torch.randn_like(weight)
            assert (images_of(trainer) - before).abs().max() > 1e-4, name


def test_every_affine_transformation_of_rat_gan_reads_a_later_state_of_one_lstm():
    with training("rat-gan") as trainer:
        states = []
        trainer.live.generator.lstm.register_forward_hook(lambda layer, given, made: states.append((given[1], made)))
        images_of(trainer)
        assert len(states) == 4 * len(trainer.live.generator.blocks)
        assert all(later[0][0] is earlier[1][0] for earlier, later in pairwise(states))


def test_only_the_inpainting_path_follows_the_other_in_tdanets_divergence():
    with training("tdanet") as trainer:
        trainer.job.context_at(0).generated.losses["prior_kl"].backward()
        generator = trainer.live.generator
    assert generator.to_prior.weight.grad.any() and generator.to_posterior.weight.grad is None


def test_layers_stay_frozen_once_their_losses_have_ended():
    ended = {f"t2i.{name}": 1 for name in ("generator.until.autoencoder", "generator.until.unconditional")}
    with training("mmd-cycle", **ended) as trainer:
        moved = []
        for step in range(2):
            before = {name: weight.clone() for name, weight in trainer.live.generator.named_parameters()}
            trainer.step(step)
            after = trainer.live.generator.named_parameters()
            moved.append({name.split(".")[0] for name, weight in after if not torch.equal(weight, before[name])})
    assert moved == [{"encoder", "synthesis", "to_images", "to_texts"}, {"to_images", "to_texts"}]


@cache
def after_two_steps(recipe, without=()):
    with training(recipe, **dict.fromkeys((f"t2i.{name}" for name in without), 0)) as trainer:
        trainer.step(0)
        trainer.step(1)
        return images_of(trainer)


@pytest.mark.parametrize(
    ("recipe", "losses"),
    [
        ("segan", "generator.losses.sliding"),
        ("segan", "generator.losses.competition"),
        ("ppan", "generator.losses.perceptual"),
        ("ppan", "generator.losses.class"),
        ("perception-gan", "generator.losses.perception"),
        ("fa-gan", "generator.losses.feature_aware"),
        ("fa-gan", "discriminator.losses.self_supervision"),
        ("text-segan", "generator.losses.relevance"),
        ("textstylegan", "generator.losses.projection_matching"),
        ("bridge-gan", "generator.losses.transition"),
        ("bridge-gan", "generator.losses.information"),
        ("tagan", "generator.losses.local"),
        ("tagan", "generator.losses.identity"),
        ("tdanet", "generator.losses.prior_kl"),
        ("tdanet", "generator.losses.posterior_kl"),
        ("tdanet", "generator.losses.auxiliary_adversarial"),
        ("tdanet", "generator.losses.auxiliary_damsm"),
        ("lafite", "generator.losses.text_contrast"),
        ("lafite", "generator.losses.clip_contrast"),
        ("lafite", "generator.losses.path_length"),
        ("lafite", "discriminator.losses.text_contrast"),
        ("lafite-free", "generator.losses.clip_contrast"),
        ("tdanet", "generator.losses.auxiliary"),
    ],
)
def test_training_without_its_loss_gives_other_images(recipe, losses):
    assert (after_two_steps(recipe) - after_two_steps(recipe, (losses,))).abs().max() > 1e-3


def test_training_repeats_itself_so_that_the_loss_is_all_that_differs():
    assert torch.equal(after_two_steps("segan"), after_two_steps.__wrapped__("segan"))


def test_attention_competition_draws_only_faint_attention_down():
    attention = torch.tensor([0.05, 0.15, 0.8]).view(1, 3, 1, 1).requires_grad_()
    loss = segan.attention_competition(SimpleNamespace(generated=SimpleNamespace(attention=[attention])))
    assert torch.autograd.grad(loss, attention)[0].flatten().tolist() == pytest.approx([0.1, 0, 0])


def test_semantic_negatives_grow_harder_and_are_never_of_the_same_class():
    angles = torch.tensor([0.0, 0.1, 0.5, 1.0, 2.0, 3.0])
    sentences = torch.stack([angles.cos(), angles.sin()], dim=1)
    alike = torch.zeros(6, 6, dtype=torch.bool)
    alike[0, 1] = alike[1, 0] = True

    def chosen(number):
        step = SimpleNamespace(sentence_embedding=sentences, batch=SimpleNamespace(alike=alike), number=number)
        with seeded(CPU, "negatives"):
            return [int((sentences @ text_segan.negatives(step)[0][0]).argmax()) for _ in range(60)]

    late = chosen(torch.tensor(text_segan.CURRICULUM))
    assert set(chosen(torch.tensor(0))) == {4, 5}
    assert max(set(late), key=late.count) == 2 and 1 not in late


def test_a_window_reads_back_what_it_wrote_and_only_there():
    small = torch.tensor([[-0.5, 0.5, -1.2, -1.0, 0.0]])  # at the top right
    window = aligndraw.Window.of(small, 32)
    canvas = window.write(torch.ones(1, 3 * aligndraw.WINDOW**2))
    assert canvas[..., :16, 16:].sum() > 0.999 * canvas.sum()
    assert window.read(canvas).min() > 1 and window.read(canvas.flip(-1)).max() < 1e-3


def test_the_inference_network_learns_and_no_discriminator_does():
    with training("aligndraw") as trainer:
        (phase,) = trainer.job.phases
        trainer.backward(phase, trainer.job.context_at(0))
        assert all(weight.grad.any() for weight in trainer.live.parameters())


def test_inpainting_keeps_the_rest_and_never_sees_into_the_hole():
    with training("tdanet") as trainer, torch.no_grad():
        generator, text = trainer.live.generator.eval(), trainer.job.context_at(0).text
        images, holes = text.extra.images, text.extra.holes.bool().expand(-1, 3, -1, -1)
        spoilt = Prompt(text.sentence, text.words, text.mask, replace(text.extra, images=images.where(~holes, 1.0)))
        noise = generator.noise_for(len(images), CPU)
        filled, again = (generator(one, noise).images[-1] for one in (text, spoilt))
    assert holes.flatten(1).any(dim=1).all() and torch.equal(filled[~holes], images[~holes])
    assert torch.equal(filled, again)


def test_each_word_of_tagan_has_a_discriminator_of_its_own():
    with training("tagan") as trainer:
        step = trainer.job.context_at(0)
        ((head, real, _),) = step.d_features("local")
        words = step.text.words.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(head.by_word(real, replace(step.text, words=words))[0], words)
    assert gradient[0, step.text.mask[0]].any(dim=1).all() and not gradient[1:].any()


def test_timam_teaches_its_discriminator_and_the_encoders_the_opposite():
    with training("attngan", "encoders", **{"encoders.losses": {"words": 0, "sentence": 0, "timam": 1}}) as trainer:
        (phase,) = trainer.job.phases

        def loss():
            with seeded(CPU, "dropout"):
                return trainer.backward(phase, trainer.job.context_at(0))["timam"]

        for name, rises in {"text_encoder": True, "damsm": True, "encoders_losses": False}.items():
            trainer.live.zero_grad()
            before = loss()
            for weight in (weight for weight in trainer.live[name].parameters() if weight.grad is not None):
                weight.data -= 0.01 * weight.grad
            assert (loss() > before) == rises, name
