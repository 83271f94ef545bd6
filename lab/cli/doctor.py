"""`mirrorlab doctor`."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

import typer

from mirrorlab.cli.options import Device, Json
from mirrorlab.cli.output import print_json

if TYPE_CHECKING:
    from mirrorlab.train.doctor.gradients import Comparison
    from mirrorlab.train.doctor.machine import Machine


def _facts(machine: "Machine") -> Iterator[str]:
    yield f"Versions:  {', '.join(f'{name} {number}' for name, number in machine.versions.items())}"
    yield f"Device:    {machine.device}, {machine.layout}"
    if machine.unused_gpu:
        yield f"           {machine.unused_gpu}"
    yield f'Precision: {machine.precision} where a stage says "auto"'
    yield f"Memory:    {machine.free_memory / 1e9:.1f} GB free"
    yield f"Disk:      {'; '.join(f'{free / 1e9:.1f} GB free in {path}' for path, free in machine.free_disk.items())}"
    yield "\nPretrained weights; a missing one is downloaded when it is first needed:"
    for weights in machine.weights:
        yield f"  {'present' if weights.present else 'missing'}  {weights.name} ({weights.use})"
    yield "\nOne step on this device against the CPU's plain kernels, as the largest relative differences:"


def _row(check: "Comparison") -> str:
    start = f"  {'ok' if check.passed else 'WRONG':<6}{check.name:<18}{check.precision:<6}"
    if check.failure:
        return start + check.failure
    where = "" if check.passed else f", at {check.tensor}"
    return f"{start}loss {check.loss_error:.0e}, gradient {check.gradient_error:.0e}{where}"


def command(device: Device = None, as_json: Json = False) -> None:
    """Check that this machine trains correctly, without a download. Exits with 1 if it does not."""
    from mirrorlab.train.doctor.gradients import WINOGRAD, comparisons
    from mirrorlab.train.doctor.machine import examine
    from mirrorlab.training import devices

    chosen = devices.choose_device(device)
    machine = examine(chosen)
    checks = []
    if not as_json:
        print(*_facts(machine), sep="\n", flush=True)
    for check in comparisons(chosen):
        checks.append(check)
        if not as_json:
            print(_row(check), flush=True)
    passed = all(check.passed for check in checks)
    if as_json:
        rows = [asdict(check) | {"passed": check.passed} for check in checks]
        print_json(asdict(machine) | {"checks": rows, "passed": passed})
    elif passed:
        print(f"\nTraining on {chosen} is right.")
    elif all(check.passed or check.name == WINOGRAD for check in checks):
        print(f"\nWinograd's convolution is wrong here. Training on {chosen} is right with --set winograd=false.")
    else:
        print(f"\nTraining on {chosen} would go wrong. Try another version of torch, or another --device.")
    if not passed:
        raise typer.Exit(1)
