"""Sharing is real, and every loss reaches the network that it is meant for."""

import numpy as np
import pytest
import torch

import mirrorlab
from mirrorlab.caption.losses import TERMS as CAPTION_TERMS
from mirrorlab.corpus.scenes.generate import scenes
from mirrorlab.inference.pipeline import open_pipeline
from mirrorlab.runs.components import BUILDERS, Components
from mirrorlab.runs.conditioning.generator import ExtraInput
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.data import load_data
from mirrorlab.runs.folder import Run
from mirrorlab.runs.recipes import built_in, load_recipe
from mirrorlab.runs.settings import parse_settings
from mirrorlab.shared_encoders.damsm import TERMS as ENCODER_TERMS
from mirrorlab.t2i.losses.base import D_LOSSES, G_LOSSES
from mirrorlab.train.stages.graph import stage_graph
from mirrorlab.training.settings import LoopSettings
from mirrorlab.training.trainer import Trainer

CPU = torch.device("cpu")


def test_one_text_encoder_feeds_both_branches(copied):
    pictures = [example.image.open() for example in scenes(16, 16).splits["test"]]

    def outputs():
        model = mirrorlab.load(copied)
        return np.array(model.generate("a red circle")), model.caption(pictures)

    picture, captions = outputs()
    run = Run.open(copied)
    weights = run.load_weights("text_encoder")
    weights["embedding.weight"] = weights["embedding.weight"].roll(1, dims=0) * 3
    run.save_weights("text_encoder", weights)
    new_image, new_captions = outputs()
    assert (new_image != picture).any()
    assert new_captions != captions


HOMES = {
    "words": "controlgan",
    "word_contrast": "xmcgan",
    "class": "tac-gan",
    "siamese": "sdgan",
    "interpolation": "gan-int-cls",
    **dict.fromkeys(("inference", "image_cycle"), "dual-inference"),
    **dict.fromkeys(("inversion", "latent_cycle", "latent", "alignment"), "ci-gan"),
    **dict.fromkeys(("autoencoder", "mmd", "text_cycle"), "mmd-cycle"),
    **dict.fromkeys(("self_supervision", "feature_aware"), "fa-gan"),
    **dict.fromkeys(("transition", "information"), "bridge-gan"),
    **dict.fromkeys(("r1", "text_contrast", "path_length"), "lafite"),
    "elbo": "aligndraw",
}
"""The recipes whose parts these terms need."""
HOMES_WITH_EXTRAS = {"given": "opgan", "naming": "opgan", "boxes": "sg2im", "masks": "sg2im", "correction": "manigan"}
HOMES_WITH_EXTRAS |= {"local": "tagan", "identity": "tagan"}
HOMES_WITH_EXTRAS |= dict.fromkeys(("prior_kl", "posterior_kl", "dual_kl"), "tdanet")
HOMES_WITH_EXTRAS |= dict.fromkeys(("auxiliary", "auxiliary_adversarial", "auxiliary_damsm"), "tdanet")
HOMES_WITH_EXTRAS |= dict.fromkeys(("reconstruction", "latent_regression", "appearance_kl"), "layout2im")
HOMES_WITH_EXTRAS |= {"graph_similarity": "oc-gan", "mask_matching": "leicagan"}
HOMES_WITH_EXTRAS |= {"transparency": "sparse-masks", "appearance": "ashual", "crop_matching": "pastegan"}
"""These need their own data too."""


@pytest.fixture
def run_for(term, trained, train, tmp_path):
    if term not in HOMES_WITH_EXTRAS:
        return trained
    settings = {"scenes": 16, "report.write": False, "t2i.batch": 4}
    return train(tmp_path / "run", recipe=HOMES_WITH_EXTRAS[term], steps=2, settings=settings)


def moved_by(trained, stage, phase, section, term):
    """The components whose weights change in one step of one phase with one term."""
    run = Run.open(trained)
    values = table = run.settings.model_dump()
    if stage == "t2i" and term in HOMES:
        values["t2i"] = load_recipe(HOMES[term]).values("tiny")["t2i"]
    for name in section.split("."):
        table = table[name]
    table["losses"] = {term: 1.0}
    run.index.settings = parse_settings(values)
    components = Components(run, CPU)
    job = stage_graph(run.settings)[stage].job(StageContext(components, load_data(None, run.settings, True), True))
    job.phases[:] = [one for one in job.phases if one.name == phase]

    def snapshot():
        return {name: [p.clone() for p in components.built(name).parameters()] for name in filter(run.holds, BUILDERS)}

    before = snapshot()
    Trainer(job, LoopSettings(), CPU, (0,)).step(0)
    return {name for name, after in snapshot().items() if not all(map(torch.equal, before[name], after))}


@pytest.mark.parametrize("term", G_LOSSES)
def test_each_generator_term_alone_moves_the_generator_and_nothing_else(run_for, term):
    assert moved_by(run_for, "t2i", "generator", "t2i.generator", term) == {"generator"}


@pytest.mark.parametrize("term", D_LOSSES)
def test_each_discriminator_term_alone_moves_the_discriminator(run_for, term):
    assert moved_by(run_for, "t2i", "discriminator", "t2i.discriminator", term) == {"discriminator"}


@pytest.mark.parametrize("term", CAPTION_TERMS)
def test_each_caption_term_alone_moves_the_captioner(trained, term):
    assert moved_by(trained, "caption", "captioner", "caption", term) == {"captioner"}


@pytest.mark.parametrize("term", sorted(ENCODER_TERMS.keys() - {"autoencoder"}))
def test_each_damsm_term_alone_moves_both_encoders(trained, term):
    assert moved_by(trained, "encoders", "encoders", "encoders", term) == {"text_encoder", "trunk", "damsm"}


def test_the_redescriber_is_the_served_captioner(copied):
    def loss():
        run = Run.open(copied)
        context = StageContext(Components(run, CPU), load_data(None, run.settings, True), True)
        return Trainer(stage_graph(run.settings)["t2i"].job(context), LoopSettings(), CPU, (0,)).step(0)[
            "generator/redescription"
        ]

    before, run = loss(), Run.open(copied)
    assert loss() == before
    run.save_weights("captioner", {name: 2 * tensor for name, tensor in run.load_weights("captioner").items()})
    assert loss() != before


def test_the_backbone_runs_once_on_real_and_once_on_generated_images(trained):
    run, passes = Run.open(trained), []
    components = Components(run, CPU)
    job = stage_graph(run.settings)["t2i"].job(StageContext(components, load_data(None, run.settings, True), True))
    components.built("trunk").register_forward_hook(lambda *_: passes.append(1))
    Trainer(job, LoopSettings(), CPU, (0,)).step(0)
    assert len(passes) == 2


def test_a_step_generates_once_before_any_loss_and_then_updates_each_network(trained):
    run, events = Run.open(trained), []
    context = StageContext(Components(run, CPU), load_data(None, run.settings, True), True)
    job = stage_graph(run.settings)["t2i"].job(context)
    job.components["generator"].register_forward_hook(lambda *_: events.append("generate"))
    trainer = Trainer(job, LoopSettings(), CPU, (0,))
    for phase in job.phases:
        probe = (1.0, lambda step, name=phase.name: events.append(f"{name} loss") or torch.zeros(()))
        terms = {"first": probe, **phase.terms}
        phase.terms.clear()
        phase.terms.update(terms)
        trainer.optimisers[phase.name].register_step_post_hook(lambda *_, name=phase.name: events.append(name))
    trainer.step(0)
    assert events == ["generate", "discriminator loss", "discriminator", "generator loss", "generator"]


def test_an_image_does_not_depend_on_its_batch_mates(trained):
    pipeline, short = open_pipeline(trained, "cpu"), "a red circle"
    long = "three shapes a blue square left of a green triangle and a white cross top left"
    alone = pipeline.generation.generate([short], ["mine"]).images[-1][0]
    first = pipeline.generation.generate([short, long], ["mine", "other"]).images[-1]
    last = pipeline.generation.generate([long, short], ["other", "mine"]).images[-1]
    torch.testing.assert_close(first[0], alone)
    torch.testing.assert_close(last[1], alone)
    assert not torch.allclose(first[1], alone, atol=1e-3)


@pytest.mark.parametrize("stages", [1, 2, 3])
@pytest.mark.parametrize("recipe", ["attngan", "dmgan", "mirrorgan", "mirrorgan-fast"])
def test_attending_recipes_train_with_one_two_and_three_stages(recipe, stages, train, tmp_path):
    settings = {"scenes": 16, "report.write": False, "t2i.generator.widths": [4] * stages, "t2i.batch": 2}
    model = mirrorlab.load(train(tmp_path / "run", recipe=recipe, steps=2, settings=settings))
    assert model.generate("a red circle").size == (32, 32)


@pytest.mark.release
@pytest.mark.parametrize("preset", ["laptop", "paper"])
@pytest.mark.parametrize("recipe", built_in("t2i"))
def test_the_larger_presets_fit_together(recipe, preset, train, tmp_path, seeded_hub, on_clip):
    small = {"t2i.generator.max_width": 16, "t2i.discriminator.width": 2, "t2i.generator.widths": [2, 2]}
    if recipe == "mirrorgan-latent":
        small |= {"t2i.generator.prior.batch": 2, "t2i.generator.prior.sampling_steps": 1}
    batches = {
        f"{stage}.batch": {"sdgan": 4, "storygan": 3}.get(recipe, 2) if stage == "t2i" else 2
        for stage in ("encoders", "caption", "t2i", "t2i.sketch")
    }
    settings = {
        "scenes": 16,
        "report.write": False,
        "t2i.generator.frames": 3,  # as the scenes' stories have
        **small,
        **batches,
        **({"trunk.size": 80} if preset == "paper" else {}),
        **(on_clip if recipe in ("lafite", "lafite-free", "galip") else {}),
    }
    pipeline = open_pipeline(train(tmp_path / "run", recipe=recipe, preset=preset, steps=1, settings=settings), "cpu")
    example = load_data(None, pipeline.settings, True).corpus.splits["train"][0]
    extra = ExtraInput(example.extras, pipeline.pixels(example.image.open()))
    image = next(pipeline.generation.images(["a red circle"], [0], extra_inputs=[extra]))
    assert len(image) == {"laptop": 64, "paper": 256}[preset]


def test_a_pretrained_backbone_is_named_not_stored_and_must_be_the_same(train, index, tmp_path, seeded_hub):
    run = train(tmp_path / "run", settings={"trunk.name": "resnet10t", "trunk.levels": [1, 2]})
    picture = mirrorlab.load(run).generate("a red circle")
    assert len(index(run)["pretrained"]["resnet10t"].removeprefix("values:")) == 64
    assert (run / "components" / "trunk.safetensors").stat().st_size < 1000
    assert mirrorlab.load(run).caption(picture)
    seeded_hub[0] = 1
    assert mirrorlab.load(run).generate("a red circle") == picture
    with pytest.raises(mirrorlab.InputError, match="not those that"):
        mirrorlab.load(run).caption(picture)


def test_a_transformer_beside_the_backbone_is_named_and_exported(train, index, tmp_path, seeded_hub):
    trunk = {"name": "resnet10t", "levels": [1, 2], "vit": {"name": "test_vit", "size": 32, "levels": [0, 1]}}
    run = train(tmp_path / "run", recipe="mirrorgan-latent", settings={"trunk": trunk})
    assert index(run)["pretrained"].keys() == {"resnet10t", "test_vit"}
    assert (run / "components" / "trunk.safetensors").stat().st_size < 1000
    model = mirrorlab.load(run)
    image = model.generate("a red circle")
    model.export(tmp_path / "model.safetensors")
    assert mirrorlab.load(tmp_path / "model.safetensors").caption(image) == model.caption(image)
    assert len(model.discriminator.heads) == 1 + 2 + 2


def test_bert_feeds_both_branches_and_reads_words_that_training_lacked(train, tmp_path, caplog):
    from transformers import BertConfig, BertModel, BertTokenizer

    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "red", "crim", "##son", "cir", "##cle", "navy"]
    config = BertConfig(
        vocab_size=len(pieces), hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
    )
    BertModel(config).save_pretrained(tmp_path / "bert")
    (tmp_path / "bert" / "vocab.txt").write_text("\n".join(pieces), encoding="utf-8")
    BertTokenizer.from_pretrained(tmp_path / "bert").save_pretrained(tmp_path / "bert")
    run = train(tmp_path / "run", settings={"text.encoder": "bert", "text.model": str(tmp_path / "bert")})
    model, pipeline = mirrorlab.load(run), open_pipeline(run, "cpu")
    assert model.generate("a crimson circle") != model.generate("a navy circle")
    assert "dropped" not in caplog.text
    assert model.caption(model.generate("a red circle"))
    features = pipeline.components.trained("text_encoder")(pipeline.prompts.text(["a crimson circle", "red"]))
    assert features.words.any(dim=-1).tolist() == [[True] * 3, [True, False, False]]
