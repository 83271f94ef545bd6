import json
from importlib.util import find_spec

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from safetensors.torch import save_file

from mirrorlab.eval.images import WeightsUnavailable, load_network
from mirrorlab.shared_encoders.image.yolo import import_ultralytics


@pytest.fixture(autouse=True)
def empty_torch_home(tmp_path, monkeypatch):
    """Weights that this machine happens to hold play no part."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))


@pytest.fixture(scope="session")
def draw():
    """Seeded images of coloured blotches; the more `cells`, the finer."""

    def pictures(count, seed=0, size=64, cells=6):
        grids = np.random.default_rng(seed).integers(256, size=(count, cells, cells, 3), dtype=np.uint8)
        shape = (size, size) if isinstance(size, int) else size
        return [Image.fromarray(grid).resize(shape, Image.Resampling.BICUBIC) for grid in grids]

    return pictures


@pytest.fixture
def save(tmp_path):
    def folder(name, pictures, names=None):
        for index, picture in enumerate(pictures):
            path = tmp_path / name / (names[index] if names else f"{index:05}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            picture.save(path)
        return tmp_path / name

    return folder


def randomise(model, seed=0):
    """Weights under which images keep their differences to the last layer, and every normalisation matters."""
    random = torch.Generator().manual_seed(seed)
    for name, tensor in model.state_dict().items():
        if tensor.ndim > 1:
            tensor.normal_(0, (2 / tensor[0].numel()) ** 0.5, generator=random)
        elif name.endswith(("running_var", "weight")):
            tensor.uniform_(0.8, 1.2, generator=random)
        elif tensor.is_floating_point():
            tensor.normal_(0, 0.05, generator=random)
    return model.eval()


@pytest.fixture(scope="session")
def seeded():
    return randomise


@pytest.fixture(scope="session")
def inception_weights(tmp_path_factory):
    """In torch-fidelity's file format."""
    path = tmp_path_factory.mktemp("weights") / "inception.pth"
    model = torchvision.models.inception_v3(num_classes=1008, aux_logits=False, init_weights=False)
    torch.save(randomise(model).state_dict(), path)
    return path


@pytest.fixture(scope="session")
def torchvision_weights(inception_weights, tmp_path_factory):
    """The same with ImageNet's 1,000 classes, in a folder as the Hub has them."""
    state = torch.load(inception_weights, weights_only=True)
    folder = tmp_path_factory.mktemp("weights")
    save_file(state | {name: state[name][:1000] for name in ("fc.weight", "fc.bias")}, folder / "model.safetensors")
    return folder


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """Options of `score_images` for a classifier that costs next to nothing."""
    import timm

    path = tmp_path_factory.mktemp("weights") / "small.pth"
    torch.save(randomise(timm.create_model("test_resnet", num_classes=7)).state_dict(), path)
    return {"network": "timm/test_resnet", "weights": path, "size": 32}


@pytest.fixture
def score(cli, small):
    """`mirrorlab score images` on the small classifier; the outcome also has the parsed `scores`."""

    def run(*arguments):
        outcome = cli("score", "images", *arguments, "--json", *(f"--{key}={value}" for key, value in small.items()))
        outcome.scores = json.loads(outcome.out)["scores"] if outcome.code == 0 else None
        return outcome

    return run


@pytest.fixture(scope="session")
def clip_folder(tmp_path_factory):
    """A small CLIP with seeded weights and a vocabulary of single characters."""
    from transformers import CLIPConfig, CLIPModel, CLIPTokenizer

    folder = tmp_path_factory.mktemp("weights") / "clip"
    letters = "abcdefghijklmnopqrstuvwxyz0123456789"
    tokens = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    folder.mkdir()
    (folder / "vocab.json").write_text(json.dumps({token: n for n, token in enumerate(tokens)}), encoding="utf-8")
    (folder / "merges.txt").write_text("#version: 0.2\n", encoding="utf-8")
    CLIPTokenizer.from_pretrained(folder).save_pretrained(folder)
    tower = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = {**tower, "vocab_size": len(tokens), "bos_token_id": len(tokens) - 2, "eos_token_id": len(tokens) - 1}
    config = CLIPConfig(text_config=text, vision_config={**tower, "image_size": 32, "patch_size": 8}, projection_dim=8)
    randomise(CLIPModel(config)).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def siglip_folder(clip_folder, tmp_path_factory):
    """A small SigLIP with seeded weights, and that vocabulary."""
    from transformers import AutoTokenizer, SiglipConfig, SiglipImageProcessor, SiglipModel

    folder = tmp_path_factory.mktemp("weights") / "siglip"
    tokenizer = AutoTokenizer.from_pretrained(clip_folder, model_input_names=["input_ids"])
    tokenizer.save_pretrained(folder)
    SiglipImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    tower = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = {**tower, "vocab_size": len(tokenizer), "max_position_embeddings": 48}
    config = SiglipConfig(text_config=text, vision_config={**tower, "image_size": 32, "patch_size": 8})
    randomise(SiglipModel(config)).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def yolo_tasks():
    if not find_spec("ultralytics"):
        pytest.skip("needs the extra yolo")
    return import_ultralytics("nn.tasks")


@pytest.fixture(scope="session")
def dog_detector(yolo_tasks, tmp_path_factory):
    """The checkpoint of a YOLO that sees dogs everywhere, and no cat."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = yolo_tasks.DetectionModel("yolov8n.yaml", nc=2, verbose=False)
    model.names = {0: "dog", 1: "cat"}
    for head in model.model[-1].cv3:
        head[-1].bias.data = torch.tensor([5.0, -5.0])
    path = tmp_path_factory.mktemp("weights") / "it's seeded.pt"
    torch.save({"model": model.half()}, path)
    return path


@pytest.fixture(scope="session")
def or_skip():
    def load(loader, *arguments, **options):
        try:
            return loader(*arguments, **options)
        except WeightsUnavailable as error:
            pytest.skip(str(error))

    return load


@pytest.fixture(scope="session")
def dinov2(or_skip):
    return or_skip(load_network, "dinov2", size=56)
