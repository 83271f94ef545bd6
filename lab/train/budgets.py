"""How long a run trains, where several layers of settings say so."""

from mirrorlab.runs.recipes import Values, merged, nested
from mirrorlab.runs.settings import RunSettings, flattened

SECTIONS = ("encoders", "caption", "scst", "discriminative", "t2i.prior", "t2i.layout", "t2i.sketch", "t2i")
"""Where the stages' settings stand."""


def with_budget(values: Values, layer: Values, stored: RunSettings | None, file: Values | None = None) -> Values:
    """`values` without the lengths that would outrank those of a later `layer`, which this leaves to be merged.

    A stage's steps come before the run's, and those before epochs and minutes. To repeat the budget that a `stored`
    run already has changes nothing; but where a recipe `file` is given anew, only its own steps are repeated.
    Epochs and patience that the `layer` gives hold exactly, so they take away a floor of steps.
    """
    old = flattened(values)
    given = flattened(layer)
    before = flattened(stored.model_dump()) if stored else {}
    budget = {name: given[name] for name in ("minutes", "steps") if name in given}
    changes: Values = {"minutes": None, "steps": None} | budget if budget else {}
    per_stage = [f"{section}.steps" for section in SECTIONS if f"{section}.steps" not in given]
    if any(value is not None for value in budget.values()):
        repeated = budget.items() <= before.items()
        kept = per_stage if file is None else flattened(file)
        changes |= {name: before[name] if repeated and name in kept else None for name in per_stage}
    by_epochs = [name for name in per_stage if _is_new(name.replace(".steps", ".epochs"), given, before)]
    if by_epochs and not budget:
        changes |= {name: old[name] or old["steps"] for name in per_stage} | {"steps": None}
    limited = {name.rpartition(".")[0] for name in given if name.endswith((".epochs", ".patience")) and given[name]}
    if given.get("caption.patience"):
        limited.add("scst")
    changes |= {f"{section}.min_steps": 0 for section in limited & {*SECTIONS} if f"{section}.min_steps" not in given}
    return merged(values, nested(changes | dict.fromkeys(by_epochs)))


def _is_new(name: str, given: Values, before: Values) -> bool:
    return name in given and given[name] != before.get(name)
