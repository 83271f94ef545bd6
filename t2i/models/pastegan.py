"""PasteGAN (Li et al. 2019): each object of a scene graph looks like a crop that is chosen from the training images."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.corpus.batches import Text
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.appearance import CROP, CropEncoder, ObjectNoiseGenerator, every_other, reconstruction_error
from mirrorlab.t2i.base.extra_input import PromptInputs
from mirrorlab.t2i.base.generator import Generated, register_generator
from mirrorlab.t2i.base.layout import Layout, coverage, crop, mean_over, paste
from mirrorlab.t2i.base.stages import RunData
from mirrorlab.t2i.models.sg2im import Graph, Sg2ImGenerator
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.training.randomness import numpy_rng

TANK = 1024  # crops
CANDIDATES = 4  # the best matches, among which an object's noise chooses
CONTEXT = 0.1  # the weight of an object's relations beside its label, in that match


def keys_of(graph: Graph) -> Tensor:
    """[B, K, 3D]: an object's label, and the predicates of which it is the subject and the object."""
    roles = torch.einsum("besk,bed->bksd", graph.ends, graph.predicates)
    return torch.cat([F.normalize(graph.layout.labels, dim=-1), CONTEXT * F.normalize(roles, dim=-1).flatten(2)], -1)


class ObjectRefiner(nn.Module):
    """The Object² Refiner: a graph convolution whose nodes are feature maps, so that related crops come to agree."""

    def __init__(self, width: int, text: int) -> None:
        super().__init__()
        self.to_predicate = nn.Linear(text, width)
        self.of_triple = nn.Sequential(nn.Conv2d(3 * width, 2 * width, 3, padding=1), nn.LeakyReLU(0.2))

    def forward(self, maps: Tensor, graph: Graph) -> Tensor:
        """[B, K, width, H, W]."""
        ends = torch.einsum("besk,bkchw->beschw", graph.ends, maps)
        predicates = self.to_predicate(graph.predicates)[..., None, None].expand_as(ends[:, :, 0])
        messages = self.of_triple(torch.cat([ends.flatten(2, 3), predicates], dim=2).flatten(0, 1)).reshape(ends.shape)
        received = torch.einsum("besk,beschw->bkchw", graph.ends, messages)
        return maps + received / graph.ends.sum(dim=(1, 2)).clamp(min=1)[..., None, None, None]


@register_generator("paste")
class PasteGANGenerator(ObjectNoiseGenerator[Graph], Sg2ImGenerator):
    """In training, half of the images take their own crops, and are reconstructions."""

    own_losses = ("boxes", "reconstruction", "crop_matching")
    stores_crops = True
    Options = Sg2ImGenerator.Options
    crops: Tensor  # [TANK, 3, CROP, CROP]
    keys: Tensor  # [TANK, 3D]

    def __init__(self, settings: Sg2ImGenerator.Options, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        width = settings.widths[-1]
        del self.shapes
        self.register_buffer("crops", torch.zeros(TANK, 3, CROP, CROP))
        self.register_buffer("keys", torch.zeros(TANK, 3 * text))
        self.of_crop = CropEncoder(2 * width)
        self.refiner = ObjectRefiner(2 * width, text)
        self.to_layout = nn.Linear(settings.condition, 2 * width)
        self.to_patch = nn.Sequential(nn.Conv2d(2 * width, 4 * width, 3, padding=1), nn.PixelShuffle(2))
        self.to_priority = nn.Linear(settings.condition, 1)

    @torch.no_grad()
    def take_earlier_stages(self, run: RunData, settings: GanSettings) -> None:
        """Fills the memory tank."""
        train = run.pairs("train")
        encoder = run.components.trained("text_encoder")

        def read(texts: Sequence[str]) -> TextFeatures:
            return encoder(Text.encode(texts, train.vocabulary, train.max_words, train.device))

        batch = train.batch(train.spread(TANK // 2), numpy_rng("tank"))
        extras = [train.examples[row].extras for row in batch.rows]
        graph = self.prompt(PromptInputs(["?"], extras, read, ())).extra
        crops, keys = crop(batch.images, graph.layout, CROP), keys_of(graph)[graph.layout.present]
        chosen = torch.linspace(0, len(crops) - 1, TANK).long()
        self.crops.copy_(crops[chosen])
        self.keys.copy_(keys[chosen])

    def _selected(self, graph: Graph, noise: Tensor) -> Tensor:
        """The crop selector: [n, 3, CROP, CROP] for the present objects."""
        present = graph.layout.present
        best = (keys_of(graph)[present] @ self.keys.T).topk(CANDIDATES, dim=1).indices
        drawn = (torch.special.ndtr(noise[present][:, :1].float()) * CANDIDATES).long().clamp(max=CANDIDATES - 1)
        return self.crops[best.gather(1, drawn)[:, 0]]

    def _fused(self, maps: Tensor, objects: Tensor, layout: Layout) -> Tensor:
        """The Object-Image Fuser: where boxes overlap, each pixel attends to their objects."""
        patches = self.to_patch((maps + self.to_layout(objects)[..., None, None]).flatten(0, 1).relu())
        weights = self.to_priority(objects).float().clamp(-5, 5).exp()[..., None]
        total = (weights * coverage(layout, self.size)).sum(dim=1, keepdim=True)
        inside = coverage(layout, self.size).amax(dim=1, keepdim=True)
        pasted = paste(patches.unflatten(0, maps.shape[:2]) * weights[..., None], layout, self.size)
        return pasted * inside / total.clamp(min=1e-4)

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        graph = self.extra(text)
        whole, own = self.latents(latent, graph.layout)
        objects = self.object_vectors(graph)
        layout, losses = self.placed(objects, graph.layout.without_masks())
        crops = self._selected(graph, own)
        if graph.real is not None:
            rebuilt = every_other(len(objects), objects.device)[:, None].expand_as(layout.present)
            crops = torch.where(rebuilt[layout.present][:, None, None, None], crop(graph.real, layout, CROP), crops)
        maps = self.of_crop(crops)
        images = self.refined(self._fused(self.refiner(layout.spread(maps), graph), objects, layout), whole)
        if graph.real is not None:
            fixed = {name: weight.detach() for name, weight in self.of_crop.named_parameters()}
            found = torch.func.functional_call(self.of_crop, fixed, crop(images, layout, CROP))
            distances = layout.spread((found - maps.detach()).float().abs().mean(dim=(1, 2, 3)))
            losses["crop_matching"] = mean_over(distances, layout.present & ~rebuilt)
            losses["reconstruction"] = reconstruction_error(images, graph.real)
        return Generated([images], losses=losses)
