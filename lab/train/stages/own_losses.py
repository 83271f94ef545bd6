"""Users' losses get their options. Those that are modules train with their network, and are stored with the run."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from mirrorlab.runs.components import learned_losses_of
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.plugins import LOSSES
from mirrorlab.runs.settings import losses_with_options
from mirrorlab.t2i.losses.base import Loss
from mirrorlab.training.job import Job, Phase, Term


def with_own_losses(stage: str, make_job: Callable[[StageContext], Job], context: StageContext) -> Job:
    job = make_job(context)
    learned = {name: context.components.to_train(name) for name in learned_losses_of(stage, context.settings)}
    functions = losses_with_options(stage, context.settings)

    def changed(phase: Phase) -> Phase:
        terms = dict(phase.terms)
        trains = list(phase.trains)
        for (network, name), function in functions.items():
            if network != phase.name:
                continue
            for component, modules in learned.items():
                if network in modules and name in modules[network]:
                    function = modules[network][name]
                    trains.append(f"{component}.{network}.{name}")
            terms[name] = terms[name][0], _as_term(LOSSES[network][name], function)
        return replace(phase, terms=terms, trains=trains)

    return replace(job, components={**job.components, **learned}, phases=[*map(changed, job.phases)])


def _as_term(entry: Any, function: Term) -> Term:
    return replace(entry, function=function) if isinstance(entry, Loss) else function
