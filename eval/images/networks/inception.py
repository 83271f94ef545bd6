"""torch-fidelity's and torchvision's Inception-v3, made cheaper to run, and the input of each variant of FID."""

import io
from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from mirrorlab.eval.images.networks.weights import State
from mirrorlab.eval.images.pixels import to_tensor
from mirrorlab.shared_encoders.folding import fold_normalisation
from mirrorlab.training.devices import laid_out, memory_format

SMALLEST = 75


def build_inception(state: State, tensorflow: bool, device: torch.device) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """Prepared pixels [B, 3, S, S] to pooled vectors [B, 2048] and logits [B, C]. A wrong `state` is a RuntimeError.

    The Inception Score of the 2015 TensorFlow graph omits the final bias.
    """
    tensors = {name: tensor.detach() for name, tensor in state.items() if name.startswith(("Conv2d_", "Mixed_", "fc."))}
    with torch.random.fork_rng(devices=[]):
        network = _torch_fidelity_network(tensors) if tensorflow else _torchvision_network(tensors)
        example = torch.rand(1, 3, SMALLEST, SMALLEST)
    *layers, classifier = network.eval().requires_grad_(False).children()
    backbone = nn.Sequential(*layers, nn.Flatten())
    fold_normalisation(backbone, example)
    backbone.to(device, memory_format=memory_format(device))  # type: ignore[call-overload]
    weight = classifier.get_parameter("weight").to(device)
    bias = None if tensorflow else classifier.get_parameter("bias").to(device)

    def forward(pixels: Tensor) -> tuple[Tensor, Tensor]:
        vectors = backbone(laid_out(pixels))
        return vectors, F.linear(vectors, weight, bias)

    return forward


def _torch_fidelity_network(tensors: State) -> nn.Module:
    """torch-fidelity would execute a weights file, so it gets one that holds nothing but these tensors."""
    from torch_fidelity import FeatureExtractorInceptionV3

    file = io.BytesIO()
    torch.save(tensors, file)
    file.seek(0)
    return FeatureExtractorInceptionV3("inception", ["2048"], feature_extractor_weights_path=file)


def _torchvision_network(tensors: State) -> nn.Module:
    from torchvision.models import Inception3

    network = Inception3(num_classes=len(tensors["fc.weight"]), aux_logits=False, init_weights=False)
    network.load_state_dict(tensors)
    return network


def tensorflow_input(image: Image.Image, size: int) -> Tensor:
    """TensorFlow 1's bilinear resizing: no antialiasing, and pixels lie at the corners of their cells."""
    pixels = np.asarray(image)  # [H, W, 3]
    for axis, shape in ((1, (size, 1)), (0, (size, 1, 1))):
        length = pixels.shape[axis]
        fractions, whole = np.modf(np.arange(size, dtype=np.float32) * np.float32(length / size))
        before, after = (pixels.take(whole.astype(int) + n, axis, mode="clip").astype(np.float32) for n in (0, 1))
        pixels = before + (after - before) * fractions.reshape(shape)
    return torch.from_numpy((pixels - 128) / 128).permute(2, 0, 1)


def clean_input(image: Image.Image, size: int) -> Tensor:
    """clean-fid: antialiased bicubic on float channels, so that nothing is rounded."""
    bands: Sequence[Image.Image] = image.split()
    resized = [np.asarray(band.convert("F").resize((size, size), Image.Resampling.BICUBIC)) for band in bands]
    return (torch.from_numpy(np.stack(resized)).clamp(0, 255) - 128) / 128


def dmgan_input(image: Image.Image, size: int) -> Tensor:
    """DM-GAN applies to [0, 1] pixels a rescaling meant for standardised ones. Published scores depend on it."""
    pixels = to_tensor(image.resize((size, size), Image.Resampling.BILINEAR)) / 255
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    return pixels * (std / 0.5) + (mean - 0.5) / 0.5


def is_input(image: Image.Image, size: int) -> Tensor:
    """As in the published Inception Scores on torchvision's network: from -1 to 1, and resized without rounding."""
    return F.interpolate(to_tensor(image)[None] / 127.5 - 1, size, mode="bilinear")[0]


def finetuned_input(image: Image.Image, size: int) -> Tensor:
    return to_tensor(image.resize((size, size), Image.Resampling.BILINEAR)) / 127.5 - 1
