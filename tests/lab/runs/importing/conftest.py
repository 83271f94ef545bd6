"""Files in the official layouts, filled with seeded weights.

Each tensor depends on its key and shape alone, so the official networks can be given the same ones.
"""

import math
import pickle
import re
import zlib
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
import pytest
import torch
from torchvision.models import Inception3

WORDS = ["<end>", "wings", "a", "s", "red", "the", "bird", "with", "small", "caf", "black", "has", "and", "blue"]
STATISTICS = ("weight", "bias", "running_mean", "running_var")


def seeded(key, shape):
    rng, kind = np.random.default_rng(zlib.crc32(key.encode())), key.rpartition(".")[2]
    values = 2 * rng.random(shape, dtype=np.float32) - 1
    if len(shape) > 1:
        values *= 1 if key == "encoder.weight" else math.sqrt(6 / math.prod(shape[1:]))
        values *= 0.3 if re.search(r"ca_net|to_rgb|linear2|\.c2\.", key) else 1  # so that few pixels saturate
    elif kind in ("weight", "running_var", "gamma") or key.endswith("gamma.linear2.bias"):
        values = 1 + 0.4 * values
    else:
        values *= 0.2
    return torch.from_numpy(values)


def normalised(convolution, norm, *shape):
    return {f"{convolution}.weight": shape} | {f"{norm}.{name}": shape[:1] for name in STATISTICS}


def biased(layer, *shape):
    return {f"{layer}.weight": shape, f"{layer}.bias": shape[:1]}


@dataclass(frozen=True)
class Layout:
    """The keys and shapes of one system's networks. The defaults are far narrower than the published widths."""

    system: str
    gf: int = 4
    df: int = 2
    blocks: int = 2
    text_width: int = 12
    condition: int = 100  # MirrorGAN's code allows no other
    noise: int = 10
    words: int = len(WORDS)
    stages: int = 3

    def text(self):
        shapes, half = {"encoder.weight": (self.words, 300)}, self.text_width // 2
        for end, (source, width) in product(("l0", "l0_reverse"), {"ih": 300, "hh": half}.items()):
            shapes |= {f"rnn.weight_{source}_{end}": (4 * half, width), f"rnn.bias_{source}_{end}": (4 * half,)}
        return shapes

    def image(self):
        inception = Inception3(num_classes=1, aux_logits=False, init_weights=False).state_dict()
        shapes = {key: tuple(value.shape) for key, value in inception.items() if value.ndim and key[:3] != "fc."}
        projections = {"emb_features.weight": (self.text_width, 768, 1, 1)}
        return shapes | projections | biased("emb_cnn_code", self.text_width, 2048)

    def generator(self):
        if self.system == "dfgan":
            return self._deep_fusion()
        width = 16 * self.gf
        shapes = biased("ca_net.fc", 4 * self.condition, self.text_width)
        shapes |= normalised("h_net1.fc.0", "h_net1.fc.1", 32 * width, self.condition + self.noise)
        for n in range(1, 5):
            shapes |= normalised(f"h_net1.upsample{n}.1", f"h_net1.upsample{n}.2", width, width, 3, 3)
            width //= 2
        shapes["img_net1.img.0.weight"] = (3, width, 3, 3)
        for n in range(2, self.stages + 1):
            inner = width if self.system == "stackgan++" else 2 * width
            stage = self._refiner(width) | normalised("upsample.1", "upsample.2", inner, inner, 3, 3)
            for block in (f"residual.{number}.block" for number in range(self.blocks)):
                stage |= normalised(f"{block}.0", f"{block}.1", 2 * inner, inner, 3, 3)
                stage |= normalised(f"{block}.3", f"{block}.4", inner, inner, 3, 3)
            width = inner // 2
            shapes |= {f"h_net{n}.{key}": shape for key, shape in stage.items()}
            shapes[f"img_net{n}.img.0.weight"] = (3, width, 3, 3)
        return shapes

    def _refiner(self, width):
        text, attention = self.text_width, {"att.conv_context.weight": (width, self.text_width, 1, 1)}
        return {
            "stackgan++": normalised("jointConv.0", "jointConv.1", 2 * width, width + self.condition, 3, 3),
            "attngan": attention,
            "mirrorgan": attention
            | {"att.conv_sentence_vis.weight": (width, width, 1, 1), "conv.weight": (2 * width, 3 * width, 1, 1)}
            | biased("att.linear", width, self.condition),
            "dmgan": {"A.weight": (1, text), "B.weight": (1, width)}
            | biased("M_r.0", 2 * width, width, 1)
            | biased("M_w.0", 2 * width, text, 1)
            | biased("key.0", width, 2 * width, 1)
            | biased("value.0", width, 2 * width, 1)
            | biased("response_gate.0", 1, 2 * width, 1, 1),
        }[self.system]

    def _deep_fusion(self):
        shapes = biased("fc", 128 * self.gf, self.noise) | biased("to_rgb.1", 3, self.gf, 3, 3)
        for n, (inputs, outputs) in enumerate(pairwise(self.gf * times for times in (8, 8, 8, 8, 4, 2, 1))):
            block = biased("c1", outputs, inputs, 3, 3) | biased("c2", outputs, outputs, 3, 3)
            block |= biased("c_sc", outputs, inputs, 1, 1) if inputs != outputs else {}
            for (fuse, width), affine, part in product(((1, inputs), (2, outputs)), (0, 1), ("gamma", "beta")):
                block |= biased(f"fuse{fuse}.affine{affine}.fc_{part}.linear1", width, self.noise + self.text_width)
                block |= biased(f"fuse{fuse}.affine{affine}.fc_{part}.linear2", width, width)
            shapes |= {f"GBlocks.{n}.{key}": shape for key, shape in block.items()}
        return shapes

    def discriminators(self):
        if self.system != "dfgan":
            return {f"netD{stage}": self._head(stage) for stage in range(self.stages)}
        body = biased("conv_img", self.df, 3, 3, 3)
        for n, (inputs, outputs) in enumerate(pairwise(self.df * times for times in (1, 2, 4, 8, 8, 8, 8))):
            block = {"conv_r.0.weight": (outputs, inputs, 4, 4), "conv_r.2.weight": (outputs, outputs, 3, 3)}
            block |= {"gamma": (1,)} | biased("conv_s", outputs, inputs, 1, 1)
            body |= {f"DBlocks.{n}.{key}": shape for key, shape in block.items()}
        joint = (2 * self.df, 8 * self.df + self.text_width, 3, 3)
        return {"netD": body, "netC": {"joint_conv.0.weight": joint, "joint_conv.2.weight": (1, 2 * self.df, 4, 4)}}

    def _head(self, stage):
        df, spectral, stackgan = self.df, self.system == "dmgan", self.system == "stackgan++"
        places = (0, 2, 4, 6) if spectral else (0, 2, 5, 8)
        layers = [("img_code_s16", at, df << n, df << n - 1 if n else 3, 4) for n, at in enumerate(places)]
        layers += [(f"img_code_s{32 << n}", 0, 16 * df << n, 8 * df << n, 4) for n in range(stage)]
        layers += [(f"img_code_s{16 << stage}_{stage - n}", 0, 8 * df << n, 16 * df << n, 3) for n in range(stage)]
        told = self.condition if stackgan else self.text_width
        layers.append(("jointConv" if stackgan else "COND_DNET.jointConv", 0, 8 * df, 8 * df + told, 3))
        shapes = {}
        for name, at, outputs, inputs, side in layers:
            kernel = (outputs, inputs, side, side)
            if spectral:
                own = {
                    "bias": (outputs,),
                    "weight_u": (outputs,),
                    "weight_v": (inputs * side**2,),
                    "weight_bar": kernel,
                }
                shapes |= {f"{name}.{at}.module.{key}": shape for key, shape in own.items()}
            elif shapes:
                shapes |= normalised(f"{name}.{at}", f"{name}.{at + 1}", *kernel)
            else:
                shapes[f"{name}.{at}.weight"] = kernel
        for verdict in ("logits", "uncond_logits") if stackgan else ("COND_DNET.outlogits", "UNCOND_DNET.outlogits"):
            shapes |= biased(f"{verdict}.0", 1, 8 * df, 4, 4)
        return shapes

    def weights(self, shapes):
        return {key: seeded(key, shape) for key, shape in shapes.items()}

    def write(self, folder, captions=()):
        """The command's arguments by file name: StackGAN++ in torch's old format, and it and DF-GAN with prefixes."""
        folder.mkdir(parents=True, exist_ok=True)
        prefix = "module." * (self.system in ("stackgan++", "dfgan"))
        networks = {"netG": self.generator(), **self.discriminators()}
        stored = {name: {prefix + k: v for k, v in self.weights(shapes).items()} for name, shapes in networks.items()}
        if self.system == "dfgan":
            stored = {"state": {"model": stored, "optimizers": {"optimizer_G": {"state": {}}}, "epoch": 3}}
        if self.system == "stackgan++":
            files = {"vectors": f"--vectors={folder / 'vectors.npz'}"}
            vectors = np.stack([self.sentence(caption) for caption in captions])
            np.savez(folder / "vectors.npz", captions=np.array(captions), vectors=vectors)
        else:
            stored["text"] = self.weights(self.text())
            files = {"words": folder / "captions.pickle"}
            self.write_words(files["words"], [*WORDS, *(f"w{number}" for number in range(len(WORDS), self.words))])
        for name, value in stored.items():
            files[name] = folder / f"{name}.pth"
            torch.save(value, files[name], _use_new_zipfile_serialization=self.system != "stackgan++")
        return files

    def sentence(self, caption):
        return 5 * seeded(caption, (self.text_width,))

    @staticmethod
    def write_words(path, words, train=((1, 2),), test=((2, 1),)):
        ids = {word: number for number, word in enumerate(words)}
        path.write_bytes(pickle.dumps([train, test, dict(enumerate(words)), ids], protocol=2))


@pytest.fixture(scope="session")
def layout():
    return Layout


@pytest.fixture(scope="session")
def draw():
    return seeded


@pytest.fixture(scope="session")
def image_encoder(tmp_path_factory):
    path, narrow = tmp_path_factory.mktemp("damsm") / "image_encoder200.pth", Layout("attngan")
    torch.save(narrow.weights(narrow.image()), path)
    return path
