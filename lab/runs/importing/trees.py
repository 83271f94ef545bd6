"""StackGAN++ and its descendants AttnGAN, DM-GAN and MirrorGAN: one tree of stages, and four refiners."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mirrorlab.common.errors import InputError, log
from mirrorlab.runs.importing.files import Network
from mirrorlab.runs.importing.moving import Change, Move, as_linear
from mirrorlab.t2i.ops.convolutions import UpConvolution

SIGNS = {"jointConv": "stackgan++", "response_gate": "dmgan", "att.conv_sentence_vis": "mirrorgan"}
LINEAR_LAYERS: Mapping[str, Mapping[str, str]] = {  # of each refiner: official name to ours
    "stackgan++": {},
    "attngan": {"att.conv_context": "to_words"},
    "mirrorgan": {"att.conv_context": "to_words", "att.conv_sentence_vis": "compare", "att.linear": "to_sentence"},
    "dmgan": {
        "A": "word_gate",
        "B": "picture_gate",
        "M_w.0": "from_word",
        "M_r.0": "from_picture",
        "key.0": "key",
        "value.0": "value",
        "response_gate.0": "response_gate",
    },
}
HALVINGS = ("img_code_s32", "img_code_s64")
NARROWINGS = ((), ("img_code_s32_1",), ("img_code_s64_1", "img_code_s64_2"))  # of each discriminator


def recognise(generator: Network, damsm: bool) -> str:
    """The recipe's name. With a single stage they are all alike, but for their text encoder."""
    if not generator.has("ca_net."):
        raise InputError(f"{generator.path} is an unconditional StackGAN++, which reads no text.")
    if generator.has("h_net2.channel_att."):
        raise InputError(f"{generator.path} is a ControlGAN, whose checkpoints cannot be imported.")
    plain = "attngan" if damsm or generator.has("h_net2.") else "stackgan++"
    return next((name for sign, name in SIGNS.items() if generator.has(f"h_net2.{sign}.")), plain)


def measure(generator: Network) -> dict[str, Any]:
    """The settings that its shapes give away."""
    blocks = generator.count("h_net1.upsample{}.", 1)
    later = generator.count("h_net{}.", 2)
    last_layers = [f"h_net1.upsample{blocks}", *(f"h_net{n + 2}.upsample" for n in range(later))]
    condition = generator.size("ca_net.fc.weight", 0) // 4
    return {
        "size": 4 << (blocks + later),
        "text.width": generator.size("ca_net.fc.weight", 1),
        "t2i.generator.condition": condition,
        "t2i.generator.noise": generator.size("h_net1.fc.0.weight", 1) - condition,
        "t2i.generator.widths": [generator.size(f"{layer}.1.weight", 0) // 2 for layer in last_layers],
        "t2i.generator.max_width": max(2048, generator.size("h_net1.upsample1.1.weight", 1)),
        "t2i.generator.residual_blocks": generator.count("h_net2.residual.{}."),
    }


def _condition_last(condition: int) -> Change:
    """StackGAN++ joins the condition before the features, and we join it after them."""
    return lambda weight: weight.roll(-condition, dims=1)


def move_generator(move: Move, system: str) -> None:
    def up(official: str, ours: str) -> None:
        move.layer(f"{official}.1", f"{ours}.conv", UpConvolution.from_plain)
        move.layer(f"{official}.2", f"{ours}.norm")

    network = move.network
    later = move.network.count("h_net{}.", 2)
    move.layer("ca_net.fc", "conditioning.linear")
    move.layer("h_net1.fc.0", "first.linear")
    move.layer("h_net1.fc.1", "first.norm")
    for n in range(network.count("h_net1.upsample{}.", 1)):
        up(f"h_net1.upsample{n + 1}", f"first.blocks.{n}")
    for n in range(later):
        official = f"h_net{n + 2}"
        ours = f"later.{n}"
        _move_refiner(move, system, official, f"{ours}.refiner")
        for block in range(network.count("h_net2.residual.{}.")):
            for place, layer in {0: "first.0", 1: "first.1", 3: "second.0", 4: "second.1"}.items():
                move.layer(f"{official}.residual.{block}.block.{place}", f"{ours}.residual.{block}.{layer}")
        up(f"{official}.upsample", f"{ours}.up")
    for n in range(later + 1):
        if not network.has("img_net."):
            move.layer(f"img_net{n + 1}.img.0", f"to_rgb.{n}")
        elif n == later:
            move.layer("img_net.img.0", f"to_rgb.{n}")
            log.info(
                "%s generates only its last image (AttnDCGAN); the smaller ones are blank until trained.", network.path
            )
        else:
            move.put(f"to_rgb.{n}.weight", torch.zeros(move.wanted[f"to_rgb.{n}.weight"].shape), "")


def _move_refiner(move: Move, system: str, official: str, ours: str) -> None:
    for name, layer in LINEAR_LAYERS[system].items():
        move.layer(f"{official}.{name}", f"{ours}.{layer}", as_linear)
    if system == "mirrorgan":
        move.layer(f"{official}.conv", f"{ours}.merge")
    if system == "stackgan++":
        condition = move.network.size("ca_net.fc.weight", 0) // 4
        move.layer(f"{official}.jointConv.0", f"{ours}.mix.0", _condition_last(condition))
        move.layer(f"{official}.jointConv.1", f"{ours}.mix.1")


def head_width(head: Network, system: str) -> int:
    return head.size("img_code_s16.0.module.weight_bar" if system == "dmgan" else "img_code_s16.0.weight", 0)


def move_head(move: Move, system: str, stage: int) -> None:
    """The discriminator of one stage."""

    def layer(official: str, place: int, ours: str, change: Change | None = None) -> None:
        if system == "dmgan":
            return _move_spectral(move, f"{official}.{place}.module", f"{ours}.0")
        move.layer(f"{official}.{place}", f"{ours}.0", change)
        if f"{ours}.1.weight" in move.wanted:
            move.layer(f"{official}.{place + 1}", f"{ours}.1")

    head = f"heads.{stage}"
    first = [("img_code_s16", place) for place in ((0, 2, 4, 6) if system == "dmgan" else (0, 2, 5, 8))]
    rest = [(name, 0) for name in (*HALVINGS[:stage], *NARROWINGS[stage])]
    for n, (official, place) in enumerate(first + rest):
        layer(official, place, f"{head}.body.{n}")
    if system == "stackgan++":
        condition = move.network.size("jointConv.0.weight", 1) - move.network.size("jointConv.0.weight", 0)
        layer("jointConv", 0, f"{head}.joint", _condition_last(condition))
        alone = "uncond_logits.0"
        paired = "logits.0"
    else:
        layer("COND_DNET.jointConv", 0, f"{head}.joint")
        alone = "UNCOND_DNET.outlogits.0"
        paired = "COND_DNET.outlogits.0"
    move.layer(alone, f"{head}.verdicts.alone", as_linear)
    move.layer(paired, f"{head}.verdicts.paired", as_linear)


def _move_spectral(move: Move, official: str, ours: str) -> None:
    """DM-GAN's layer takes a step of power iteration whenever it is used. Ours is given the result of the next."""
    place = f"{ours}.parametrizations.weight"
    move.tensor(f"{official}.bias", f"{ours}.bias")
    move.tensor(f"{official}.weight_bar", f"{place}.original")
    matrix = move.network[f"{official}.weight_bar"].flatten(1)

    def right(left: Tensor) -> Tensor:
        return F.normalize(left @ matrix, dim=0)

    move.skip(f"{official}.weight_v")
    move.tensor(f"{official}.weight_u", f"{place}.0._v", right)
    move.tensor(f"{official}.weight_u", f"{place}.0._u", lambda left: F.normalize(matrix @ right(left), dim=0))
