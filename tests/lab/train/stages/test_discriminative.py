"""Image → text → image: the three ways back, the three estimators, and the stage's place among the others."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import mirrorlab
from mirrorlab.caption import discriminative
from mirrorlab.caption.decoding.beam import beam_search
from mirrorlab.caption.decoding.guidance import Guided, blanked
from mirrorlab.caption.decoding.state import State
from mirrorlab.common.errors import InputError
from mirrorlab.corpus.batches import Text
from mirrorlab.corpus.vocabulary import END, SPECIALS, START
from mirrorlab.runs.checks import check_combination
from mirrorlab.runs.components import Components
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.data import load_data
from mirrorlab.runs.folder import Run
from mirrorlab.runs.recipes import load_recipe, merged, nested
from mirrorlab.runs.settings import parse_settings
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.models.mirrorgan import STREAM
from mirrorlab.train.stages.graph import stage_graph
from mirrorlab.train.stages.reconstruction import by_damsm
from mirrorlab.train.unread import unread

CPU = torch.device("cpu")
RECIPE = Path(__file__).parents[2] / "micro-latent.toml"
ON = {"discriminative.enabled": True, "discriminative.batch": 4, "discriminative.samples": 2}
WRITING = {"discriminative.losses.policy": 1, "discriminative.losses.straight_through": 1}


def opened(path, changes):
    run = Run.open(path)
    run.index.settings = parse_settings(merged(run.settings.model_dump(), nested(ON | changes)))
    return run


def job_of(path, changes):
    run = opened(path, changes)
    context = StageContext(Components(run, CPU), load_data(None, run.settings, True), True)
    return stage_graph(run.settings)["discriminative"].job(context)


@pytest.fixture(scope="module")
def added(latent, train, tmp_path_factory):
    run = shutil.copytree(latent, tmp_path_factory.mktemp("added") / "run")
    return train(run, recipe=None, steps=None, settings=ON | {"discriminative.steps": 4})


@pytest.mark.parametrize("through", ["damsm", "prior", "generator"])
@pytest.mark.parametrize("term", discriminative.TERMS)
def test_each_estimator_moves_the_captioner_on_each_way_back(latent, through, term):
    step = job_of(latent, WRITING | {"discriminative.through": through, "discriminative.cider": 0}).context_at(0)
    discriminative.TERMS[term](step).backward()
    assert step.captioner.output.weight.grad.abs().sum() > 0
    assert all(weight.grad is None for weight in step.text_encoder.parameters())


@pytest.mark.parametrize("term", ["policy", "straight_through"])
def test_its_own_captions_come_to_lead_back(latent, term):
    """Here a caption leads back by how far its first word's embedding points toward that of "red"."""
    torch.manual_seed(0)
    job = job_of(latent, WRITING | {"discriminative.cider": 0, "discriminative.samples": 8})
    first = job.context_at(0)
    captioner, embedding = first.captioner, first.text_encoder.embedding
    red = captioner.vocabulary.words.index("red")
    toward = torch.nn.functional.normalize(embedding.weight[red], dim=0)

    class Embeddings:
        def __init__(self):
            self.embedding = embedding

        def __call__(self, text):
            return embedding(text.ids)

        def from_embeddings(self, embedded, mask):
            return embedded

    def expected_loss():
        starts = torch.full((4, 1), START)
        chances = captioner.next_word_log_probs(first.described.features, starts).exp()[:, 0]
        return -(chances @ embedding.weight @ toward).mean().item()

    described = replace(first.described, reconstruction=lambda words: -words[:, 0] @ toward)
    optimiser = torch.optim.Adam(captioner.parameters(), 0.02)
    before = expected_loss()
    for _ in range(30):
        optimiser.zero_grad()
        discriminative.TERMS[term](replace(first, text_encoder=Embeddings(), described=described)).backward()
        optimiser.step()
    assert expected_loss() < before - 0.3 * (before + (embedding.weight @ toward).max().item())


def test_the_weighted_loss_is_that_of_the_references_that_lead_back_best(latent):
    changes = {"discriminative.references": 3, "discriminative.temperature": 1e-3, "discriminative.image_dropout": 0}
    step = job_of(latent, changes).context_at(0)
    losses = torch.tensor([[0.0, 1, 1], [1, 0, 1], [1, 1, 0], [1, 0, 1]]).flatten()
    shown = []
    step.captioner.register_forward_pre_hook(lambda _, inputs: shown.append(inputs[1].words))
    discriminative.weighted(replace(step, captioned=replace(step.captioned, reconstruction=lambda text: losses)))
    assert shown == [[step.references.words[row] for row in (0, 4, 8, 10)]]


def test_retrieval_scores_each_caption_against_its_own_image(latent):
    components = Components(Run.open(latent), CPU)
    to_whole = components.trained("damsm").to_whole
    pooled = 10 * torch.randn(3, to_whole.in_features, generator=torch.Generator().manual_seed(0))
    sentences = to_whole(pooled)[[0, 1, 1, 2, 2, 0]]  # for each image its own vector, and then another's
    own, other = by_damsm(components, pooled, TextFeatures(sentences, None, None)).view(3, 2).T
    assert (own < 0).all() and (other > 0).all()


def test_uncaptioned_images_are_described_and_earn_no_cider(latent):
    step = job_of(latent, WRITING | {"unpaired.kept": 0.05, "discriminative.unpaired": True}).context_at(0)
    assert len(step.captioned.features.pooled) == 2 < len(step.described.features.pooled)
    reference = step.references.ids[0].tolist()
    assert step.cider([reference] * 8).count(0.0) >= 4


def test_it_joins_a_finished_run_and_is_then_the_captioner_that_is_served(added, latent, weights):
    assert weights(added).items() > weights(latent).items()
    parts = Components(Run.open(added), CPU)
    stored = [parts.run.load_weights(name)["output.weight"] for name in ("discriminative_captioner", "captioner")]
    assert not torch.equal(*stored)
    assert torch.equal(parts.trained("captioner").output.weight, stored[0])
    assert torch.equal(parts.gan_captioner().output.weight, stored[1])


@pytest.mark.parametrize(
    ("changes", "order", "waits"),
    [
        ({}, ["discriminative", "code", "t2i"], False),
        ({"discriminative.redescribes": True}, ["discriminative", "code", "t2i"], True),
        ({"mutual.captioner": "joint"}, ["discriminative", "code", "t2i"], True),
        ({"discriminative.through": "prior"}, ["code", "t2i", "discriminative"], False),
    ],
)
def test_its_place_among_the_stages(latent, changes, order, waits):
    graph = stage_graph(opened(latent, changes).settings)
    assert [*graph] == ["encoders", "caption", *order]
    assert ("discriminative" in [stage.name for stage in graph["t2i"].needs]) == waits


def test_a_frozen_captioner_stays_the_one_that_was_served(added, train, weights, tmp_path):
    frozen = {"encoders.frozen": True, "caption.frozen": True}
    run = train(tmp_path / "run", recipe=None, start_from=added, steps=1, settings=frozen)
    name = "discriminative_captioner.safetensors"
    assert weights(run)[name] == weights(added)[name]


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"discriminative.through": "prior", "discriminative.redescribes": True}, "learns after the GAN"),
        ({"discriminative.through": "generator", "task": "caption"}, "needs a generator"),
        ({"discriminative.losses.straight_through": 1, "text.encoder": "bert"}, "text.encoder=bilstm"),
        ({"discriminative.unpaired": True, "unpaired.kept": 0.5}, "a loss that needs no captions"),
        ({"discriminative.guidance": 2, "discriminative.image_dropout": 0}, "blank image"),
        ({"discriminative.losses.polcy": 1}, "policy"),
    ],
)
def test_what_cannot_work_is_refused(latent, changes, said):
    with pytest.raises(InputError, match=said):
        check_combination(opened(latent, changes).settings)


def test_a_captioner_that_cannot_have_the_stage_goes_without_and_is_named(latent):
    settings = opened(latent, {"caption.model": "retrieval"}).settings
    assert "discriminative" not in stage_graph(settings)
    assert "retrieval" in unread(settings, ["discriminative.enabled"])["discriminative.enabled"]


@pytest.mark.parametrize(("policy", "kept"), [(0, True), (1, False)])
def test_precomputed_vectors_leave_only_the_weighted_loss(policy, kept):
    changes = {"text.encoder": "precomputed", "text.vectors": "vectors.npy", "discriminative.losses.policy": policy}
    settings = parse_settings(merged(load_recipe("mirrorgan-latent").values("laptop"), nested(changes)))
    assert settings.discriminates == kept
    assert bool(unread(settings, ["discriminative.enabled"])) != kept


def test_guidance_sharpens_the_words_against_a_blank_image(latent):
    step = job_of(latent, {}).context_at(0)
    model, image = step.captioner.eval(), step.captioned.features
    start = torch.full((4,), START)
    seen, blank = (model.step(model.start(one), start)[0] for one in (image, blanked(image, start > 0)))
    guided = Guided(model, 3.0)
    steered = seen.exp() >= 0.1 * seen.exp().amax(dim=1, keepdim=True)
    steered[:, START] = False
    sharpened = (3 * seen - 2 * blank).exp() * steered
    sharpened *= (seen.exp() * steered).sum(dim=1, keepdim=True) / sharpened.sum(dim=1, keepdim=True)
    expected = torch.where(steered, sharpened.log(), seen)
    torch.testing.assert_close(guided.step(guided.start(image), start)[0], expected)


class Bigrams:
    """A decoder that follows one table [V, V] of probabilities with an image, and another with a blank one."""

    def __init__(self, seen, blank):
        self.tables = torch.stack([blank, seen]).log()

    def start(self, image):
        sees = image.pooled.any(dim=1).long()
        return State((sees,), (sees,))

    def step(self, state, token):
        return self.tables[state.memory[0], token], state, torch.zeros(len(token), 0)


@pytest.mark.parametrize("scale", [2.0, 10.0])
def test_guidance_neither_loops_on_telling_words_nor_forces_an_implausible_one(scale):
    bunched, mound, odd = range(len(SPECIALS), len(SPECIALS) + 3)
    seen, blank = torch.full((2, odd + 1, odd + 1), 1e-9)
    seen[START, [bunched, odd]] = torch.tensor([0.99, 0.01])
    blank[START, [bunched, odd]] = torch.tensor([0.99, 1e-6])
    seen[bunched, mound] = blank[bunched, mound] = seen[odd, END] = blank[odd, END] = 1
    seen[mound, [END, bunched]] = torch.tensor([0.7, 0.3])
    blank[mound, [END, bunched]] = torch.tensor([0.99, 0.01])
    image = ImageFeatures([], torch.ones(1, 1, 1), torch.ones(1, 1))
    (said,) = beam_search(Guided(Bigrams(seen, blank), scale), image, beam=1, max_words=8)
    assert said.ids == [bunched, mound]


def test_guidance_may_change_after_training(added, train, weights, tmp_path):
    run = train(
        shutil.copytree(added, tmp_path / "run"),
        recipe=None,
        steps=None,
        settings={"discriminative.guidance": 9, "report.write": False},
    )
    assert weights(run) == weights(added)
    model = mirrorlab.load(run)
    assert model.captioner.guidance == 9
    assert "red" in model.caption(model.generate("a red circle"), include="red").split()


def test_the_command_takes_guidance_where_the_captioner_has_seen_blank_images(added, latent, cli, tmp_path):
    mirrorlab.load(latent).generate("a red circle").save(image := tmp_path / "a.png")
    for guidance in (1, 10):
        assert (
            cli("caption", image, "--model", added, "--guidance", guidance, "--out", tmp_path / f"{guidance}.csv").code
            == 0
        )
    assert (tmp_path / "1.csv").read_bytes() != (tmp_path / "10.csv").read_bytes()
    assert "has never seen" in cli("caption", image, "--model", latent, "--guidance", 2).err
    assert "between 1 and 10" in cli("caption", image, "--model", added, "--guidance", 0.5).err


def test_the_contrastive_loss_asks_which_image_a_caption_belongs_to(latent):
    step = job_of(latent, {}).context_at(0)
    captioner, image = step.captioner.eval(), step.captioned.features
    text = Text.encode(["a red circle", "two squares", "blue", "a green circle"], captioner.vocabulary, 8, CPU)
    alike = torch.zeros(4, 4, dtype=torch.bool)
    alike[0, 3] = alike[3, 0] = True
    likelihoods = torch.stack([-captioner(image, text.at([row] * 4)).nll.sum(dim=1) for row in range(4)])
    expected = torch.nn.functional.cross_entropy(likelihoods.masked_fill(alike, -torch.inf), torch.arange(4))
    torch.testing.assert_close(STREAM(captioner).contrast(image, text, alike), expected)


def test_the_tie_to_the_starting_captioner_costs_nothing_at_first_and_then_pulls_back(latent):
    def step_with(kl):
        job = job_of(latent, {"discriminative.losses": {"weighted": 0, "policy": 1}, "discriminative.kl": kl})
        return replace(job.context_at(0), cider=lambda captions: [0.0] * len(captions))

    def loss_of(step):
        torch.manual_seed(0)
        return discriminative.policy(replace(step))

    free, tied = step_with(0), step_with(1000)
    assert loss_of(tied).item() == pytest.approx(loss_of(free).item(), abs=0.01)
    bias = next(weight for weight in tied.captioner.parameters() if weight.shape == (len(tied.captioner.vocabulary),))
    with torch.no_grad():
        bias[END] += 3
    loss = loss_of(tied)
    assert loss.item() > 100
    assert torch.autograd.grad(loss, bias)[0][END] > 0
