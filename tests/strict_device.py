"""Runs mirrorlab on a device named "strict", which computes on the CPU and refuses what a GPU refuses.

    python tests/strict_device.py run --steps 2
    STRICT_LIKE=mps python tests/strict_device.py generate "a red flower"

Refused: mixing with CPU tensors (but for CPU scalars, CPU indices and copies), `.numpy()`, another device's
generator, integer matrix products, and a backward pass through an LSTM or GRU in eval mode. Autocast follows CUDA's
lists. STRICT_LIKE=mps also refuses float64, and adaptive pooling over unequal cells. STRICT_OLD=1 also refuses the
backward passes on channels-last tensors that torch before 2.14 gets wrong on that GPU. Wherever mirrorlab asks,
the device passes for that GPU, and with STRICT_OLD=1 for torch 2.6. STRICT_FAULT=OPERATOR plants a wrong kernel: that
operator's result is shifted by one place.

It shows nothing of a GPU's speed, memory or rounding. It stands on private parts of torch 2.14.
"""

import os
import re
from functools import cache, partial
from pathlib import Path

import torch
import torchvision  # noqa: F401  (its operators need kernels too)
from torch._prims_common import suggest_memory_format
from torch.torch_version import TorchVersion
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

NAME, CPU_KEY, aten = "strict", torch._C.DispatchKey.CPU, torch.ops.aten
LIKE_MPS, OLD = os.environ.get("STRICT_LIKE") == "mps", os.environ.get("STRICT_OLD") == "1"
FAULT = os.environ.get("STRICT_FAULT")
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
TAKE_SCALARS = {"masked_fill_", "fill_", "index_fill_", "where", "floor_divide", "_fused_adam_", "_fused_adamw_"}
PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "mv", "addmv", "dot"}
libraries = {space: torch.library.Library(space, "IMPL") for space in ("_", "aten", "torchvision")}
postponed = []  # refusals for the next kernel: one raised in a gradient hook would abort the process
HostGenerator, own_random, for_device = torch.Generator, torch.Generator(), {}


class Generators(type):
    """Stands in for `torch.Generator`, and remembers which ones were made for the device."""

    def __instancecheck__(cls, value):
        return isinstance(value, HostGenerator)

    def __call__(cls, device="cpu"):
        generator = HostGenerator()
        for_device[generator._cdata] = torch.device(device).type == NAME
        return generator


class Backend(_DummyBackendModule):
    def get_rng_state(self, device=None):
        return own_random.get_state()

    def set_rng_state(self, state, device=None):
        own_random.set_state(state)

    def manual_seed_all(self, seed):
        own_random.manual_seed(seed)

    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]


def refuse(reason):
    raise RuntimeError(f"strict device: {reason}")


def ours(tensor):
    return tensor.device.type == NAME


def mapped(function, value):
    """Of every tensor among an operator's arguments or results. torch's `tree_map` would take most of a step."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, dict):
        return {name: mapped(function, item) for name, item in value.items()}
    return type(value)([mapped(function, item) for item in value]) if isinstance(value, list | tuple) else value


def tensors_in(value):
    found = []
    mapped(found.append, value)
    return found


@cache
def traits(op):
    """Whether it is random, whether it is pointwise, and the places at which it wants a tensor."""
    places = [place for place, argument in enumerate(op._schema.arguments) if argument.type == torch.TensorType.get()]
    return torch.Tag.nondeterministic_seeded in op.tags, torch.Tag.pointwise in op.tags, places


def on_host(tensor):
    """The same memory as a CPU tensor."""
    if not ours(tensor):
        return tensor
    host, memory = torch.empty(0, dtype=tensor.dtype, device="cpu"), tensor.untyped_storage().host
    return host.set_(memory, tensor.storage_offset(), tensor.shape, tensor.stride())


def storage_on(memory):
    storage = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), torch.device(NAME, 0), memory.nbytes())
    storage.host = memory
    return storage


def on_device(host, tensor=None):
    tensor = torch._C._acc.create_empty_tensor((0,), host.dtype) if tensor is None else tensor
    layout = host.storage_offset(), host.shape, host.stride()
    aten.set_.source_Storage_storage_offset._op_dk(CPU_KEY, tensor, storage_on(host.untyped_storage()), *layout)
    return tensor


def check(op, args, kwargs, tensors, pointwise):
    name, generator = op._opname, kwargs.get("generator")
    strangers = [tensor for tensor in tensors if not ours(tensor)]
    if name in INDEXING and ours(args[0]):
        strangers = [value for value in args[2:3] if torch.is_tensor(value) and not ours(value) and value.ndim]
    elif pointwise or name in TAKE_SCALARS:
        written = kwargs.get("out", args[0] if name.endswith("_") else None)
        strangers = [tensor for tensor in strangers if tensor.ndim or tensor is written]
    if postponed:
        reason, postponed[:] = postponed[0], []
        refuse(reason)
    if strangers:
        refuse(f"{op} got a CPU tensor of shape {[*strangers[0].shape]} beside tensors of the device")
    if generator is not None and not for_device.get(generator._cdata):
        refuse(f"{op} got a CPU generator")
    if name in PRODUCTS and not tensors[0].is_floating_point():
        refuse(f"{op} is not implemented for {tensors[0].dtype}")
    pooled = zip(args[0].shape[-2:], args[1], strict=False) if name == "_adaptive_avg_pool2d" else ()
    if LIKE_MPS and any(max(sides) % min(sides) for sides in pooled):
        refuse(f"MPS cannot pool {[*args[0].shape[-2:]]} to {args[1]}")
    if OLD and name in ("avg_pool2d_backward", "native_batch_norm_backward") and args[1].ndim == 4:
        affected = LIKE_MPS or (name == "avg_pool2d_backward" and any(args[4]))  # on CUDA, only with padding
        if affected and suggest_memory_format(args[1]) == torch.channels_last:
            refuse(f"before torch 2.14, {name} is wrong on the channels-last tensor {[*args[1].shape]}")


def compute(op, *args, **kwargs):
    random, pointwise, tensor_places = traits(op)
    tensors = tensors_in((args, kwargs))
    check(op, args, kwargs, tensors, pointwise)
    hosts = {id(tensor): on_host(tensor) for tensor in tensors}
    args, kwargs = mapped(lambda tensor: hosts[id(tensor)], (args, kwargs))
    kwargs |= {"device": torch.device("cpu")} if "device" in kwargs else {}
    if random:  # the device has a stream of its own
        state = torch.get_rng_state()
        torch.set_rng_state(own_random.get_state())
    numbers = any(isinstance(args[place], int | float) for place in tensor_places if place < len(args))
    with torch._C._AutoDispatchBelowADInplaceOrView(), torch._C._DisableAutocast():
        results = (op.overloadpacket if numbers else op)(*args, **kwargs)  # scalar tensors arrive as plain numbers
    if op._opname == FAULT:
        results.copy_(results.roll(1, -1))
    if random:
        own_random.set_state(torch.get_rng_state())
        torch.set_rng_state(state)
    given = {id(hosts[id(tensor)]): tensor for tensor in tensors}

    def back(host):
        if LIKE_MPS and host.dtype == torch.float64:
            refuse("MPS has no float64")
        tensor = given.get(id(host))
        same = tensor is not None and (tensor.shape, tensor.stride()) == (host.shape, host.stride())
        return tensor if same else on_device(host, tensor)

    return mapped(back, results)


def copy(source, target, non_blocking=False):
    on_host(target).copy_(on_host(source).detach())
    return target


def lstm_cell(inputs, hidden, memory, input_bias=None, hidden_bias=None):
    gates = inputs + hidden if input_bias is None else inputs + hidden + input_bias + hidden_bias
    enter, forget, new, leave = gates.chunk(4, dim=1)
    memory = forget.sigmoid() * memory + enter.sigmoid() * new.tanh()
    return leave.sigmoid() * memory.tanh(), memory, gates.detach()


def gru_cell(inputs, hidden, state, input_bias=None, hidden_bias=None):
    inputs, hidden = (inputs, hidden) if input_bias is None else (inputs + input_bias, hidden + hidden_bias)
    (reset, keep, new), old = inputs.chunk(3, dim=1), hidden.chunk(3, dim=1)
    new = (new + (reset + old[0]).sigmoid() * old[2]).tanh()
    return new + (keep + old[1]).sigmoid() * (state - new), inputs.detach()


def recurrent(op, *args):
    results, training = op.decompose(*args), args[6]
    for result in results:
        if result.requires_grad and not training:
            result.register_hook(lambda _: postponed.append("cudnn RNN backward can only be called in training mode"))
    return results


def autocast(op, rule, *args, **kwargs):
    def eligible(value):
        return torch.is_tensor(value) and ours(value) and value.is_floating_point() and value.dtype != torch.float64

    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)):
        if rule == "FP32_SET_OPT_DTYPE":
            unset = eligible(args[0]) and not any(isinstance(v, torch.dtype) for v in (*args, *kwargs.values()))
            return op(args[0].float() if unset else args[0], *args[1:], **kwargs)
        wide = rule == "PROMOTE" and any(eligible(t) and t.dtype == torch.float32 for t in tensors_in(args))
        kind = torch.float32 if wide or rule == "FP32" else torch.get_autocast_dtype(NAME)
        args, kwargs = mapped(lambda t: t.to(kind) if eligible(t) else t, (args, kwargs))
        return op(*args, **kwargs)


def operator(name):
    space, base, overload = re.fullmatch(r"(\w+)::(\w+)\.?(\w*)", name).groups()
    return getattr(getattr(getattr(torch.ops, space), base), overload or "default")


def install():
    """Once in a process, before mirrorlab is imported. The device becomes the default one."""
    _setup_privateuseone_for_python_backend(NAME, Backend())
    torch.autograd.set_multithreading_enabled(False)
    torch.Generator = Generators("Generator", (), {})
    torch.Tensor.is_mps = property(lambda tensor: LIKE_MPS and ours(tensor))
    clone = torch.UntypedStorage.clone  # deepcopy would ask for an allocator, which this device lacks
    torch.UntypedStorage.clone = lambda storage: storage_on(clone(storage.host)) if ours(storage) else clone(storage)
    has, kernels = torch._C._dispatch_has_kernel_for_dispatch_key, {}
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.partition("::")[0] in libraries]
    for name in ["aten::convolution", "aten::convolution_backward", *(name for name in names if has(name, "CPU"))]:
        op = operator(name)
        kernels[op] = partial(op._op_dk, CPU_KEY) if op.is_view or op._opname == "set_" else partial(compute, op)
    cells = {aten._thnn_fused_lstm_cell.default: lstm_cell, aten._thnn_fused_gru_cell.default: gru_cell}
    kernels |= cells | {aten._copy_from.default: copy, aten._efficientzerotensor.default: torch.zeros}
    for op, kernel in kernels.items():
        libraries[op.namespace].impl(op, kernel, "PrivateUse1")
    for op, kernel in (cells | {op: partial(recurrent, op) for op in (aten.lstm.input, aten.gru.input)}).items():
        libraries["aten"].impl(op, kernel, "AutogradPrivateUse1")

    libraries["_"].fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    header = Path(torch.__file__).with_name("include").joinpath("ATen", "autocast_mode.h").read_text(encoding="utf-8")
    for rule in ("LOWER_PRECISION_FP", "FP32", "FP32_SET_OPT_DTYPE", "PROMOTE"):
        listed = header.partition(f"#define AT_FORALL_{rule}(_)")[2].partition("\n\n")[0]
        for base, overload in re.findall(r"_\((\w+)(?:, (\w+))?\)", listed):
            op = operator(f"aten::{base}.{overload}")
            libraries["aten"].impl(op, partial(autocast, op, rule), "AutocastPrivateUse1")

    from mirrorlab.training import devices

    choose = devices.choose_device
    devices.choose_device = lambda name=None: choose(NAME if name in (None, "auto") else name)
    imitated, memory_format, has_bf16 = (
        torch.device("mps" if LIKE_MPS else "cuda"),
        devices.memory_format,
        devices.has_bf16,
    )
    devices.memory_format = lambda device: memory_format(imitated if device.type == NAME else device)
    devices.has_bf16 = lambda device: not LIKE_MPS if device.type == NAME else has_bf16(device)
    if OLD:
        devices.torch_is_at_least = lambda release: TorchVersion("2.6.0") >= release


if __name__ == "__main__":
    install()
    from mirrorlab.cli import main

    main()
