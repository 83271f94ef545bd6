"""The default recipe: a prior, and a decoder that learns on the codes of real images."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import mirrorlab
from mirrorlab.common.errors import InputError
from mirrorlab.corpus.batches import to_pixels, to_tensor
from mirrorlab.inference.pipeline import Pipeline
from mirrorlab.runs.components import Components
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.data import load_data
from mirrorlab.runs.folder import Run
from mirrorlab.train.experiments.plan import make_plan
from mirrorlab.train.experiments.tasks import make_tasks
from mirrorlab.train.stages.graph import stage_graph
from mirrorlab.train.stages.uncaptioned import partly_labelled
from mirrorlab.training.job import Phase
from mirrorlab.training.trainer import Trainer

CPU = torch.device("cpu")
RECIPE = Path(__file__).parents[2] / "micro-latent.toml"


def trainer_of(path):
    run = Run.open(path)
    stage = stage_graph(run.settings)["t2i"]
    context = StageContext(Components(run, CPU), load_data(None, run.settings, True), True)
    return Trainer(stage.job(context), stage.settings, CPU, (0,))


@pytest.mark.parametrize(
    ("phase", "term", "reached"),
    [
        *(("generator", term, {"decoder"}) for term in ("unconditional", "contrastive", "features", "thumbnail")),
        ("generator", "semantic", {"decoder"}),
        *(("generator", term, {"decoder", "prior"}) for term in ("redescription", "damsm")),
        ("prior", "flow", {"prior"}),
    ],
)
def test_each_loss_reaches_its_part(phase, term, reached, latent):
    trainer = trainer_of(latent)
    whole = next(one for one in trainer.job.phases if one.name == phase)
    alone = Phase(phase, whole.trains, {term: whole.terms[term]}, whole.optimiser, also_reaches=whole.also_reaches)
    trainer.backward(alone, trainer.job.context_at(0))
    moved = [name for name, weight in trainer.live.named_parameters() if weight.grad is not None and weight.grad.any()]
    assert {name.split(".")[1] for name in moved} == reached


def test_a_twin_gets_the_shift_of_its_real_image(latent):
    step = trainer_of(latent).job.context_at(0)
    margins = [(view.images[-1] == 0).all(dim=1) for view in (step.real, step.fake)]
    assert margins[0].any()
    assert torch.equal(*margins)


def test_the_cached_code_is_that_of_the_image_as_it_was_mirrored(latent):
    job = trainer_of(latent).job
    steps = [job.context_at(number) for number in range(4)]
    assert len({flipped for step in steps for flipped in step.batch.mirrored.tolist()}) == 2
    for step in steps:
        computed = step.code_encoder(step.networks.backbone(step.batch.images))
        torch.testing.assert_close(step.cached_code, computed, atol=1e-2, rtol=1e-2)


def test_ten_steps_and_ten_more_equal_twenty(latent, train, weights, tmp_path):
    earlier = {"encoders.steps": 20, "caption.steps": 20}
    train(tmp_path / "run", recipe=RECIPE, settings=earlier | {"t2i.steps": 9})
    train(tmp_path / "run", recipe=RECIPE, settings=earlier | {"t2i.steps": 20})
    assert weights(tmp_path / "run") == weights(latent)


def test_guidance_is_an_option_and_leaves_the_model_as_it_was(latent, cli, tmp_path):
    model = mirrorlab.load(latent)
    own = Run.open(latent).settings.t2i.generator.prior.guidance
    plain, strong, same, after = (np.array(model.generate("a red circle", guidance=g)) for g in (None, 50, own, None))
    assert (plain != strong).any()
    assert (plain == same).all() and (plain == after).all()
    assert cli("generate", "a red circle", "--model", latent, "--guidance", 50, "--out", tmp_path).code == 0
    assert (np.array(Image.open(tmp_path / "00000.png")) == strong).all()
    assert (np.array(model.cycle("a red circle", guidance=50)[0].picture) == strong).all()
    assert (np.array(model.interpolate("a red circle", "a blue square", frames=3, guidance=50)[0]) == strong).all()


@pytest.mark.parametrize("guidance", [-1, 101, float("nan")])
def test_guidance_has_limits(latent, guidance):
    with pytest.raises(InputError, match="between 0 and 100"):
        mirrorlab.load(latent).generate("a red circle", guidance=guidance)


def test_guidance_without_a_prior_is_named(trained, caplog):
    mirrorlab.load(trained).generate("a red circle", guidance=2)
    assert "Guidance has no effect" in caplog.text


def test_uncaptioned_images_reach_the_decoder_and_no_loss_on_text(train, tmp_path):
    (tmp_path / "more").mkdir()
    for number in range(48):
        Image.new("RGB", (20, 20), (255, 255, 200 + number)).save(tmp_path / "more" / f"{number}.png")
    run = train(tmp_path / "run", recipe=RECIPE, steps=1, settings={"unpaired.pictures": str(tmp_path / "more")})
    job = trainer_of(run).job
    steps = [job.context_at(number) for number in range(20)]

    def white(batches):
        return np.mean([to_pixels(batch.images).min(axis=(1, 2, 3)) >= 200 for batch in batches])

    assert 0.3 < white(step.batch for step in steps) < 0.7
    assert white(step.from_text.batch for step in steps) == 0


def test_the_uncaptioned_images_of_the_datas_own_folder_can_be_used(train, folder, tmp_path, caplog):
    data = folder()
    Image.new("RGB", (32, 32), "white").save(data / "bare.png")
    train(tmp_path / "run", data, recipe=RECIPE, steps=1, settings={"unpaired.pictures": str(data)})
    assert "24 images in" in caplog.text


def test_a_run_grows_to_the_next_size(latent, train, tmp_path, caplog):
    larger = {"size": 32, "t2i.generator.widths": [4, 4, 4]}
    run = Run.open(train(tmp_path / "run", recipe=None, start_from=latent, steps=1, settings=larger))
    assert "these layers start anew: decoder.later.1" in caplog.text
    assert mirrorlab.load(run.path).generate("a red circle").size == (32, 32)
    before = Run.open(latent).load_weights("generator")
    started = Components(run, CPU).to_train("generator").state_dict()
    assert all(torch.equal(started[name], tensor) for name, tensor in before.items())
    assert torch.equal(*(one.load_weights("code_encoder")["cells.axes"] for one in (run, Run.open(latent))))


def test_a_code_of_another_size_is_fitted_anew(latent, train, tmp_path):
    run = train(tmp_path / "run", recipe=None, start_from=latent, steps=1, settings={"t2i.generator.code.summary": 3})
    assert Run.open(run).load_weights("code_encoder")["summary.fitted"]


def test_another_kind_of_generator_needs_a_recipe_that_suits_it(tmp_path):
    with pytest.raises(mirrorlab.InputError, match="name a recipe such as mirrorgan-fast"):
        mirrorlab.run(out=tmp_path / "run", steps=1, settings={"t2i.generator.kind": "stacked"}, quiet=True)
    assert not (tmp_path / "run").exists()


def test_an_experiment_needs_no_steps_for_the_code(cli, tmp_path):
    (tmp_path / "plan.toml").write_text(
        f"question = 'Does guidance help?'\nrecipe = '{RECIPE}'\nseeds = [0]\n"
        "steps = { encoders = 2, caption = 2, t2i = 2 }\n"
        "[variants.none]\nsettings = { t2i.generator.prior.guidance = 1 }\n[variants.some]\n",
        encoding="utf-8",
    )
    done = cli("experiment", tmp_path / "plan.toml", "--out", tmp_path / "out", "--device", "cpu")
    assert done.code == 0, done.err
    assert len(list((tmp_path / "out" / "scores").glob("*.json"))) == 2


def test_an_experiment_that_began_with_another_default_recipe_asks_for_its_name(tmp_path, cli):
    file = tmp_path / "plan.toml"
    file.write_text(
        "question = 'Why?'\nseeds = [0]\nsteps = 2\nsettings.scenes = 16\n"
        "[variants.a]\n[variants.b]\nsettings = { t2i.batch = 4 }\n",
        encoding="utf-8",
    )
    first, second = make_plan(file, tmp_path / "out").members
    assert first.recipe == second.recipe == "mirrorgan-latent"
    first.path.mkdir(parents=True)
    stored = json.loads((RECIPE.parent / "stored" / "format-1" / "run.json").read_bytes())
    (first.path / "run.json").write_text(json.dumps(stored | {"recipe": "mirrorgan-fast"}), encoding="utf-8")
    (tmp_path / "out" / "experiment.json").write_text('{"mirrorlab_experiment": 1}', encoding="utf-8")
    refused = cli("experiment", file, "--out", tmp_path / "out", "--dry-run")
    assert refused.code == 2
    assert 'recipe = "mirrorgan-fast"' in " ".join(refused.err.split())


def test_the_report_shows_variety_copies_and_the_priors_attention(latent):
    scores = json.loads((latent / "report.json").read_bytes())["scores"]
    assert {"variety_small_judge", "copies_small_judge", "training_distance_small_judge"} <= scores.keys()
    page = (latent / "report.html").read_text(encoding="utf-8")
    assert page.count('alt="nearest training picture"') == 8
    assert "Where the generator attends to each word" in page


def test_the_prior_gets_uncaptioned_images_under_the_nearest_training_captions(train, tmp_path):
    run = Run.open(train(tmp_path / "run", recipe=RECIPE, steps=1, settings={"unpaired.kept": 0.25}))
    context = StageContext(Components(run, CPU), load_data(None, run.settings, True), True)
    pooled, batch_at = partly_labelled(context, "prior", 8)
    paired, batch = context.pairs("train"), batch_at(0)
    assert (batch.rows >= len(paired)).tolist() == [False] * 4 + [True] * 4
    pipeline = Pipeline(context.components)
    known = [caption for example in paired.examples for caption in example.captions]
    images = pipeline.embed_images(to_tensor(pooled.pairs("train").pixels[batch.rows[4:]], CPU))
    given = (images * pipeline.embed_texts([" ".join(words) for words in batch.text.words[4:]])).sum(dim=1)
    torch.testing.assert_close(given, (images @ pipeline.embed_texts(known).T).amax(dim=1), atol=1e-3, rtol=0)


def test_captioner_guidance_lowers_the_redescription_loss(latent, cli, tmp_path):
    pipeline = Pipeline(Components(Run.open(latent), CPU))
    texts = ["a red circle", "two blue squares", "a green triangle"]
    plain, guided = (
        pipeline.with_sampling(captioner_guidance=g).generation.generate(texts, range(3)).images[-1] for g in (0, 0.2)
    )
    loss = pipeline.generation._redescription(texts)
    assert loss(guided).mean() < loss(plain).mean()
    assert cli("generate", texts[0], "--model", latent, "--captioner-guidance", 3, "--out", tmp_path).code == 0
    model = mirrorlab.load(latent)
    assert np.array_equal(Image.open(tmp_path / "00000.png"), model.generate(texts[0], captioner_guidance=3))
    with pytest.raises(InputError, match="between 0 and 10"):
        model.generate(texts[0], captioner_guidance=-1)


def test_variants_that_only_sample_otherwise_share_their_generator_and_get_the_named_metrics(tmp_path):
    (tmp_path / "plan.toml").write_text(
        f"recipe = '{RECIPE}'\nseeds = [0]\nsteps = 2\nmetrics = ['fid', 'self_retrieval']\ncycles.measures = []\n"
        "settings.report.write = false\n[variants.one]\n[variants.more]\nsettings.sampling.best_of = 3\n",
        encoding="utf-8",
    )
    tasks, _ = make_tasks(make_plan(tmp_path / "plan.toml", tmp_path / "out"))
    assert [task.what for task in tasks].count("t2i") == 1
    mirrorlab.experiment(tmp_path / "plan.toml", tmp_path / "out", quiet=True)
    one, more = (variant["scores"] for variant in json.loads((tmp_path / "out/report.json").read_bytes())["variants"])
    assert one.keys() == {"fd_small_judge", *(f"self_retrieval_{k}_small_judge" for k in (1, 5, 10))}
    assert one["fd_small_judge"]["value"] != more["fd_small_judge"]["value"]
