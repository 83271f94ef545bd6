"""A new GAN takes its first weights from the run that the setting `starter` names."""

from mirrorlab.common.errors import InputError, log, some
from mirrorlab.runs import trained_on
from mirrorlab.runs.components import INITIAL, Components, layers_that_fit
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.folder import Run
from mirrorlab.runs.locate import STARTER, find_run, name_of
from mirrorlab.shared_encoders.hub import WeightsUnavailable
from mirrorlab.t2i.step import Networks
from mirrorlab.training import distributed

WAY_OUT = "To train the decoder from nothing, add --set starter=none."


def _has_weights(run: Run) -> bool:
    """Of its generator: a parent's, or those of its own checkpoints."""
    return run.weights_path("generator", INITIAL).is_file() or bool(run.checkpoints("t2i").paths())


def _named(context: StageContext) -> Components | None:
    name = context.settings.starter
    if name is None or _has_weights(context.components.run) or not context.settings.generator.takes_starter:
        return None
    starter = Run.open(find_run(name))
    if starter.settings.generator is not context.settings.generator or not starter.holds("generator"):
        raise InputError(f"The starter {name} has no trained generator of this run's kind.")
    return Components(starter, context.components.device)


def _misfit(context: StageContext, starter: Components) -> str | None:
    return context.components.built("generator").why_not_starter(starter.trained("generator"))


def check_starter(context: StageContext) -> None:
    """The built-in one is a default, so it gives way to a decoder of another shape."""
    frozen = not context.settings.is_adversarial
    if (starter := _named(context)) is None:
        if frozen and not _has_weights(context.components.run):
            raise InputError("A frozen decoder needs trained weights. Name a starter, or add --start-from.")
        return
    name = context.settings.starter
    if cause := _misfit(context, starter):
        if name != STARTER or frozen:
            raise InputError(f"The starter {name} does not fit this run's decoder. {cause} {WAY_OUT}")
        log.warning("The starter %s does not fit this run's decoder, which so learns from nothing. %s", name, cause)
        return
    try:
        starter.trained("trunk")
    except WeightsUnavailable as error:
        raise WeightsUnavailable(f"The starter {name} needs its own backbone. {WAY_OUT} {error}") from None


def start_from_starter(context: StageContext, networks: Networks) -> None:
    if (parts := _named(context)) is None or _misfit(context, parts):
        return
    starter = parts.run
    offered = networks.generator.starter_weights(parts.trained, context)
    own = networks.generator.state_dict()
    taken = layers_that_fit(own, offered)
    networks.generator.load_state_dict(own | taken)
    heads = networks.discriminator.state_dict()
    networks.discriminator.load_state_dict(heads | layers_that_fit(heads, starter.load_weights("discriminator")))
    log.info("The decoder starts from that of %s.", name_of(starter))
    if misfits := [name for name in offered if name in own and name not in taken]:
        log.warning("The starter's %s have other shapes than this run's, and are not used.", some(misfits, 4))
    if distributed.is_main_process():
        trained_on.inherit(context.components.run, starter)
