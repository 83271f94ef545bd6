"""A continued stage keeps its convolution, and `auto` leaves an fp16 that overflows."""

import pytest
import torch

from mirrorlab import InputError
from mirrorlab.runs.folder import Run
from mirrorlab.shared_encoders.damsm import TERMS
from mirrorlab.training import devices
from mirrorlab.training.kernels import winograd


@pytest.fixture
def encoders(train, tmp_path):
    return lambda steps, **settings: Run.open(train(tmp_path, stage="encoders", steps=steps, settings=settings))


@pytest.fixture
def machine(monkeypatch):
    """Each step asks for the kernel, as a large convolution would. Gives the answers."""
    large, sentence, answers = winograd.Winograd((12, 64, 24, 24), (12, 64, 24, 24), 3, 1, 1), TERMS["sentence"], []

    def asking(step):
        if torch.is_grad_enabled():
            answers.append(large.serves(torch.ones(1)))
        return sentence(step)

    def become(has_gcc):
        monkeypatch.setattr(winograd, "library", lambda: object() if has_gcc else None)
        return answers

    monkeypatch.setitem(TERMS, "sentence", asking)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    return become


def test_a_stage_that_began_with_the_kernel_goes_on_without_it_only_when_told(encoders, machine):
    answers = machine(has_gcc=True)
    assert encoders(1).stage("encoders").winograd is True
    machine(has_gcc=False)
    with pytest.raises(InputError, match="add --set winograd=false"):
        encoders(2)
    run = encoders(2, winograd=False)
    assert (run.settings.winograd, run.stage("encoders").winograd, answers) == (False, False, [True, False])


@pytest.mark.parametrize(("has_gcc", "settings"), [(False, {}), (True, {"winograd": False})])
def test_a_stage_that_began_without_it_stays_without(encoders, machine, has_gcc, settings):
    answers = machine(has_gcc)
    encoders(1, **settings)
    machine(has_gcc=True)
    assert (encoders(2).stage("encoders").winograd, answers) == (False, [False, False])


@pytest.fixture
def overflowing_fp16(monkeypatch):
    sentence = TERMS["sentence"]
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # on most CPUs, it has no LSTM in fp16
    monkeypatch.setattr(devices, "has_bf16", lambda device: False)
    monkeypatch.setattr(devices, "has_fp16", lambda device: True)
    monkeypatch.setitem(TERMS, "sentence", lambda step: sentence(step) * (torch.nan if in_fp16() else 1))


def in_fp16():
    return torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.float16


def test_auto_goes_on_in_fp32_as_if_it_had_begun_so(encoders, overflowing_fp16, train, weights, tmp_path_factory):
    run = encoders(2, **{"encoders.precision": "auto"})
    assert run.settings.encoders.precision == "fp32"
    assert weights(run.path) == weights(train(tmp_path_factory.mktemp("plain"), stage="encoders", steps=2))


def test_an_fp16_that_the_user_chose_is_named(encoders, overflowing_fp16):
    with pytest.raises(InputError, match=r"go on with --set encoders\.precision=fp32"):
        encoders(1, **{"encoders.precision": "fp16"})
    assert encoders(1, **{"encoders.precision": "fp32"}).stage("encoders").done
