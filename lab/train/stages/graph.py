"""The stage graph: what each stage needs and makes, and which settings decide its result."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from mirrorlab.common.errors import InputError, unknown
from mirrorlab.common.files import key_of
from mirrorlab.runs.components import DISCRIMINATIVE_CAPTIONER, SCST_CAPTIONER, learned_losses_of
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.settings import PRE_STAGES, RunSettings, needs_encoders, refuse_as_redescriber
from mirrorlab.t2i.base.stages import PreStage
from mirrorlab.train.stages.caption import caption_job, check_sources, record_familiar, scst_job
from mirrorlab.train.stages.discriminative import check_images, discriminative_job
from mirrorlab.train.stages.encoders import check_pairs, encoders_job
from mirrorlab.train.stages.frozen import frozen_job
from mirrorlab.train.stages.identity import identity_of
from mirrorlab.train.stages.own_losses import with_own_losses
from mirrorlab.train.stages.pseudo_pairs import on_pseudo_pairs
from mirrorlab.train.stages.t2i import check_data, gan_job, gan_stages, uncaptioned_of
from mirrorlab.train.stages.unpaired import check_unpaired
from mirrorlab.training.job import Job
from mirrorlab.training.settings import LoopSettings

NO_STEPS = LoopSettings(batch=2, share=1e-9)
"""The settings of a stage that is fitted in closed form, or has nothing to learn."""


@dataclass(frozen=True)
class Stage:
    name: str
    needs: tuple["Stage", ...]
    makes: tuple[str, ...]
    settings: LoopSettings
    identity: dict[str, Any]  # the settings that decide what it learns, by dotted name
    job: Callable[[StageContext], Job]
    # Runs before any stage trains: checks the data, and decodes what it needs.
    check: Callable[[StageContext], None] | None = None
    finish: Callable[[StageContext], None] | None = None  # runs once its weights are stored

    @property
    def section(self) -> str:
        """Where its `settings` stand among the run's."""
        return f"t2i.{self.name}" if self.name in PRE_STAGES else self.name

    @property
    def takes_steps(self) -> bool:
        return self.settings is not NO_STEPS and not self.settings.frozen

    @property
    def share(self) -> float:
        """Of the run's minutes."""
        return self.settings.share if self.takes_steps else NO_STEPS.share

    def key(self, data: str) -> str:
        """Stages with equal keys learn the same weights in the same number of steps."""
        return key_of(self.name, self.identity, data, [stage.key(data) for stage in self.needs])


def stage_graph(settings: RunSettings) -> dict[str, Stage]:
    """In an order that puts each stage after those it needs."""
    graph: dict[str, Stage] = {}
    for stage in _built_in_stages(settings):
        if settings.has_pseudo_pairs and stage.takes_steps:
            stage = _on_pseudo_pairs(stage, settings)
        makes = (*stage.makes, *learned_losses_of(stage.name, settings))
        job = partial(frozen_job, makes) if stage.settings.frozen else partial(with_own_losses, stage.name, stage.job)
        graph[stage.name] = replace(stage, needs=tuple(graph[one.name] for one in stage.needs), makes=makes, job=job)
    return graph


def _on_pseudo_pairs(stage: Stage, settings: RunSettings) -> Stage:
    def check(context: StageContext) -> None:
        check_unpaired(context)
        if stage.check:
            stage.check(context)

    return replace(
        stage,
        identity=stage.identity | identity_of(settings, "unpaired.matches", "unpaired.pictures", "unpaired.captions"),
        job=partial(on_pseudo_pairs, stage.job),
        check=check,
        finish=stage.finish and partial(on_pseudo_pairs, stage.finish),
    )


def _built_in_stages(settings: RunSettings) -> list[Stage]:
    identity = partial(identity_of, settings)
    shared = identity("seed", "size", "text", "trunk", "encoders", "unpaired.kept")
    makes = settings.encoders.components
    encoders = Stage("encoders", (), makes, settings.encoders, shared, encoders_job, check_pairs)
    if settings.uses_clip:
        encoders = replace(encoders, settings=NO_STEPS, job=partial(frozen_job, makes))
    if settings.language_free:
        return [encoders, *_generating(settings, (encoders,))]
    caption = Stage(
        "caption", (encoders,), ("captioner",), settings.caption, identity("caption"), caption_job, check_sources
    )
    caption = replace(caption, finish=record_familiar)
    if not needs_encoders(settings):
        own = identity("seed", "size", "text", "trunk", "caption", "unpaired.kept")
        caption = replace(caption, needs=(), makes=("trunk", "captioner"), identity=own)
    captioning = [caption]
    if settings.scst.enabled:
        captioning.append(Stage("scst", (caption,), (SCST_CAPTIONER,), settings.scst, identity("scst"), scst_job))
    stages = [encoders, *captioning] if settings.task == "t2i" else [*caption.needs, *captioning]
    after_gan = settings.discriminative.through != "damsm"
    needs = tuple(stages)
    if settings.discriminates and not after_gan:
        stages.append(_discriminative(settings, needs))
    if settings.task == "t2i":
        stages += _generating(settings, tuple(stages) if settings.gan_follows_discriminative else needs)
    if settings.discriminates and after_gan:
        stages.append(_discriminative(settings, tuple(stages)))
    return stages


def _discriminative(settings: RunSettings, needs: tuple[Stage, ...]) -> Stage:
    """Whoever freezes the captioner means the one that is served."""
    own = settings.discriminative
    identity = identity_of(settings, "discriminative")
    if own.unpaired:
        identity |= identity_of(settings, "unpaired.pictures")
    for later in ("redescribes", "guidance"):
        identity.pop(f"discriminative.{later}", None)
    loop = own.model_copy(update={"frozen": own.frozen or settings.caption.frozen})
    return Stage("discriminative", needs, (DISCRIMINATIVE_CAPTIONER,), loop, identity, discriminative_job, check_images)


def _generating(settings: RunSettings, earlier: tuple[Stage, ...]) -> list[Stage]:
    """`earlier` are the encoders' stage, and then the captioner's."""
    identity = partial(identity_of, settings)
    encoders = earlier[0]
    needs = earlier if settings.gan_reads_captioner else (encoders,)
    keys = ["t2i", "gan_seed", "starter", "redescriber", "mutual"]
    keys += ["unpaired.pictures", "unpaired.captions", "unpaired.decoder"]
    if settings.labels_for_prior:
        keys.append("unpaired.prior")
    if settings.discriminates and settings.gan_reads_captioner:
        keys.append("discriminative.redescribes")
    if settings.discriminative.redescribes and settings.mutual.pictures > 0:
        keys.append("discriminative.guidance")
    own = identity(*keys)
    stages: list[Stage] = []
    for pre in settings.generator.pre_stages:
        if not pre.wanted(settings.t2i):
            continue
        loop = getattr(settings.t2i, pre.name) if pre.takes_steps else NO_STEPS
        decided = identity(*pre.decided_by) if pre.decided_by else own
        job = partial(_pre_stage_job, pre)
        stages.append(Stage(pre.name, (encoders, *stages), (pre.component,), loop, decided, job))
        needs = (*needs, stages[-1])
    for gan in gan_stages(settings):
        stages.append(Stage(gan.name, needs, gan.makes, gan.loop, own, partial(gan_job, gan), check_data))
        needs = (*needs, stages[-1])
    return stages


def _pre_stage_job(stage: PreStage, context: StageContext) -> Job:
    return stage.job(context, context.settings.t2i, partial(uncaptioned_of, context))


def stages_for(settings: RunSettings, targets: Iterable[str] | None) -> list[Stage]:
    """The named stages and all that they need; without names, every stage."""
    graph = stage_graph(settings)
    wanted = set(graph if targets is None else targets)
    if "t2i" in wanted - graph.keys():
        refuse_as_redescriber(settings)
        raise InputError(
            "A captioning recipe has no generator. To train one with this captioner as its re-describer, use "
            f"--recipe mirrorgan-latent --set caption.model={settings.caption.model}."
        )
    if "caption" in wanted - graph.keys():
        raise InputError("A language-free run has no captioner. Train one with a captioning recipe, such as sat.")
    if "caption" in wanted:
        before_gan = {"scst", "discriminative"} if settings.discriminative.through == "damsm" else {"scst"}
        wanted |= graph.keys() & before_gan
    for name in wanted - graph.keys():
        raise unknown("stage", name, graph)
    for stage in reversed(graph.values()):
        if stage.name in wanted:
            wanted |= {needed.name for needed in stage.needs}
    return [stage for stage in graph.values() if stage.name in wanted]
