"""DF-GAN's three networks: netG, and the discriminator's body netD and verdict netC."""

from itertools import product
from typing import Any

from mirrorlab.runs.importing.files import Network
from mirrorlab.runs.importing.moving import Move, as_linear
from mirrorlab.t2i.ops.convolutions import UpConvolution

FUSIONS = {"fuse1": "before", "fuse2": "between"}
PREDICTORS = {"fc_gamma": "scales", "fc_beta": "shifts"}


def measure(generator: Network) -> dict[str, Any]:
    """The settings that its shapes give away."""
    noise = generator.size("fc.weight", 1)
    return {
        "size": 4 << generator.count("GBlocks.{}."),
        "text.width": generator.size("GBlocks.0.fuse1.affine0.fc_gamma.linear1.weight", 1) - noise,
        "t2i.generator.noise": noise,
        "t2i.generator.widths": [generator.size("to_rgb.1.weight", 1)],
    }


def move_generator(move: Move) -> None:
    move.layer("fc", "linear")
    for n in range(move.network.count("GBlocks.{}.")):
        official = f"GBlocks.{n}"
        ours = f"blocks.{n}"
        move.layer(f"{official}.c1", f"{ours}.up", UpConvolution.from_plain)
        move.layer(f"{official}.c2", f"{ours}.conv")
        if f"{ours}.shortcut.weight" in move.wanted:
            move.layer(f"{official}.c_sc", f"{ours}.shortcut")
        for fusion, affine, predictor, layer in product(FUSIONS, range(2), PREDICTORS, range(2)):
            move.layer(
                f"{official}.{fusion}.affine{affine}.{predictor}.linear{layer + 1}",
                f"{ours}.{FUSIONS[fusion]}.{PREDICTORS[predictor]}.{affine}.{2 * layer}",
            )
    move.layer("to_rgb.1", "to_rgb")


def move_body(move: Move) -> None:
    move.layer("conv_img", "heads.0.body.0")
    for n in range(move.network.count("DBlocks.{}.")):
        official = f"DBlocks.{n}"
        ours = f"heads.0.body.{n + 1}"
        for place in (0, 2):
            move.layer(f"{official}.conv_r.{place}", f"{ours}.residual.{place}")
        move.tensor(f"{official}.gamma", f"{ours}.gain")
        if f"{ours}.shortcut.weight" in move.wanted:
            move.layer(f"{official}.conv_s", f"{ours}.shortcut")
        else:
            move.skip(f"{official}.conv_s.")  # stored, but unused where the width stays


def move_verdict(move: Move) -> None:
    move.layer("joint_conv.0", "heads.0.joint")
    move.layer("joint_conv.2", "heads.0.verdict", as_linear)
