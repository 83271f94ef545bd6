"""What a run says at its start, what fails then, and how it goes on after running out of memory."""

import re
import shutil
from types import SimpleNamespace

import pytest
import torch

import mirrorlab
from mirrorlab.training.trainer import Trainer


@pytest.fixture
def run(cli, micro, tmp_path):
    def call(*options, data=()):
        return cli("run", *data, "--out", tmp_path / "run", "--recipe", micro, "--device", "cpu", *options)

    return call


def test_a_run_names_its_device_and_precision_before_it_trains(run):
    err = run("--steps", 1, "--set", "t2i.precision=bf16").err
    assert re.search(r"Device: cpu .*fp32 for encoders, caption; bf16 for t2i\.\n(.*\n)*encoders: 1 steps", err)


@pytest.mark.parametrize(
    ("count", "setting", "advice"),
    [
        (2, "t2i.batch=2", "t2i.batch=4"),  # one image a process leaves batch normalisation nothing to do
        (2, "t2i.batch=5", "t2i.batch=6"),
        (2, "caption.batch=3", "caption.batch=4"),
        (3, "seed=0", "t2i.batch=6"),
    ],
)
def test_a_dry_run_refuses_a_batch_that_the_processes_cannot_share(run, monkeypatch, count, setting, advice):
    monkeypatch.setenv("WORLD_SIZE", str(count))
    done = run("--dry-run", "--set", setting)
    assert done.code == 2
    assert f"--set {advice}" in done.err
    assert "s a step" not in done.out


def test_such_a_batch_is_refused_before_the_first_stage_and_can_then_be_changed(run, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr("mirrorlab.train.preflight.distributed", SimpleNamespace(launched=lambda: 2))
        done = run("--steps", 1, "--set", "t2i.batch=2")
    assert done.code == 2 and "t2i.batch is 2, and 2 processes" in done.err
    assert not (tmp_path / "run" / "components").exists()
    assert run("--steps", 1, "--set", "t2i.batch=4").code == 0


@pytest.mark.parametrize("options", [("--steps", 1), ("--dry-run",)])
@pytest.mark.parametrize(
    ("setting", "advice"),
    [
        ("t2i.discriminator.width=65536", "Lower t2i.discriminator.width"),
        ("caption.hidden=65536", "caption.hidden"),
        ("text.width=65536", "Lower text.width"),
    ],
)
def test_a_network_too_large_for_the_memory_is_refused_before_any_stage(
    run, monkeypatch, tmp_path, options, setting, advice
):
    monkeypatch.setattr("mirrorlab.train.memory.total_memory", lambda device: 10**9)
    refused = run(*options, "--set", setting)
    assert refused.code == 2
    assert "too large to train in the 1.0 GB" in refused.err and advice in refused.err
    assert not list(tmp_path.glob("run/components/*"))


def test_the_documented_commands_for_several_gpus_have_batches_that_fit(request):
    from mirrorlab.runs.recipes import load_recipe, merged, nested, parse_assignments
    from mirrorlab.runs.settings import parse_settings
    from mirrorlab.train.stages.graph import stage_graph

    page = (request.config.rootpath / "docs/guides/gpus.md").read_text(encoding="utf-8").replace("\\\n", " ")
    commands = re.findall(r"^torchrun .*", page, re.MULTILINE)
    assert len(commands) == 2
    for command in commands:
        options = {"--nnodes": 1} | dict(re.findall(r"(--[\w-]+) (\S+)", command))
        count = int(options["--nnodes"]) * int(options["--nproc-per-node"])
        changes = nested(parse_assignments(re.findall(r"--set (\S+)", command)))
        settings = parse_settings(merged(load_recipe(options["--recipe"]).values(options["--preset"]), changes))
        for stage in stage_graph(settings).values():
            assert stage.settings.batch % count == 0 and stage.settings.batch >= 2 * count


CROPS = ("--set", "t2i.augment.crop=2", "--set", "t2i.augment.crop_from=whole")


def test_too_little_disk_for_the_gans_images_is_found_before_the_first_stage(run, monkeypatch, tmp_path):
    monkeypatch.setenv("MIRRORLAB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=100_000))  # the 16 px images fit
    done = run("--steps", 1, *CROPS)
    assert done.code == 2 and "MIRRORLAB_CACHE" in done.err
    assert not (tmp_path / "run" / "components").exists()


def test_too_little_disk_for_the_checkpoints_is_found_then_too(run, monkeypatch, tmp_path):
    free = {True: 1000, False: 10**12}
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=free[path == tmp_path / "run"]))
    done = run("--steps", 1)
    assert done.code == 2 and "checkpoints need" in done.err


def test_a_dry_run_prints_the_disk_that_the_caches_then_take(run, monkeypatch, tmp_path, wide_folder):
    monkeypatch.setattr("mirrorlab.train.disk.size_in_words", lambda size: f"{size} B")
    options = ("--steps", 1, *CROPS, "--set", "encoders.crop=1.5")
    promised = re.search(
        r"\((\d+) B of images, (\d+) B of features", run("--dry-run", *options, data=[wide_folder]).out
    )
    monkeypatch.setenv("MIRRORLAB_CACHE", str(tmp_path / "cache"))
    assert run(*options, data=[wide_folder]).code == 0
    taken = [sum(path.stat().st_size for path in (tmp_path / "cache").rglob(kind)) for kind in ("*.rgb", "*.bin")]
    assert taken == [int(size) for size in promised.groups()]


@pytest.fixture
def small_gpu(monkeypatch):
    """From the given step on, a GAN's batch of more than two does not fit."""

    def limit(first_step):
        advance = Trainer.advance

        def limited(trainer, step):
            if "generator" in trainer.live and trainer.settings.batch > 2 and step >= first_step:
                raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
            return advance(trainer, step)

        monkeypatch.setattr(Trainer, "advance", limited)
        monkeypatch.setattr("mirrorlab.training.loop.Loop.step", saving_each_step())

    def saving_each_step():
        from mirrorlab.training.loop import Loop

        step = Loop.step
        return lambda loop: (step(loop), loop.save())[0]

    return limit


@pytest.mark.parametrize("first_step", [0, 2])
@pytest.mark.parametrize("follows_advice", [True, False])
def test_after_running_out_of_memory_a_run_takes_a_smaller_batch(
    run, small_gpu, index, tmp_path, first_step, follows_advice
):
    small_gpu(first_step)
    done = run("--steps", 3)
    advice = "--set t2i.batch=2 --set t2i.accumulate=2"
    assert done.code == 2 and advice in done.err and "Traceback" not in done.err
    done = run(*advice.split()[: 4 if follows_advice else 2])
    assert done.code == 0
    assert "encoders:" not in done.err
    assert ("Continuing t2i from step 2" in done.err) == bool(first_step)
    assert [(stage["step"], stage["done"]) for stage in index(tmp_path / "run")["stages"]] == [(3, True)] * 3
    assert run("--set", "t2i.batch=6").code == 2


def test_a_finished_first_gan_does_not_fix_the_seconds_batch(train, small_gpu, tmp_path):
    small_gpu(0)
    options = {"recipe": "stackgan", "steps": 1}
    settings = {"scenes": 16, "report.write": False, "t2i.batch": 4}
    with pytest.raises(mirrorlab.InputError, match="out of memory"):
        train(tmp_path, settings=settings, **options)
    train(tmp_path, settings=settings | {"t2i.batch": 2}, **options)
    assert (tmp_path / "components" / "generator.safetensors").is_file()


def test_another_error_is_not_taken_for_a_lack_of_memory(train, monkeypatch, tmp_path):
    monkeypatch.setattr(Trainer, "advance", lambda *_: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError, match="size"):
        train(tmp_path)
