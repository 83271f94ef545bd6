"""A frozen stage stores the weights that the run started from."""

from collections.abc import Sequence

from mirrorlab.common.errors import InputError
from mirrorlab.runs.context import StageContext
from mirrorlab.training.job import Job


def check_frozen(context: StageContext, stage: str, makes: Sequence[str]) -> None:
    components = context.components
    for name in makes:
        if components.built(name).state_dict() and not components.starts_whole(name):
            raise InputError(
                f"The {stage} stage cannot be frozen: {components.run.index.started_from or 'the earlier run'} has no "
                f"{name.replace('_', ' ')} that fits these settings whole."
            )


def frozen_job(makes: Sequence[str], context: StageContext) -> Job:
    networks = {name: context.components.to_train(name) for name in makes}
    return Job(networks, [], lambda step: None, steps_per_epoch=1, ema=[], validate=lambda networks: {})
