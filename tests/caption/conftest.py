import pytest
import torch

import mirrorlab
from mirrorlab.caption.captioner import CaptionerSpec
from mirrorlab.caption.models import CAPTIONERS, CaptionSettings
from mirrorlab.corpus.batches import Text
from mirrorlab.corpus.scenes.generate import scenes
from mirrorlab.corpus.vocabulary import Vocabulary
from mirrorlab.shared_encoders.image import ImageFeatures

VOCABULARY = Vocabulary(["a", "red", "cat"])
SIZES = {"width": 8, "hidden": 8, "heads": 2, "layers": 2, "encoder_layers": 2, "slots": 2, "attributes": 3}
MICRO = {
    "scenes": 32,
    "report.write": False,
    "trunk.width": 4,
    "encoders.batch": 4,
    "caption.batch": 4,
    "scst.batch": 4,
}
MICRO |= {"text.embedding": 8, "text.width": 8} | {f"caption.{name}": size for name, size in SIZES.items()}
ALONE = {"trunk.name": "shapes", "trunk.count": 3, "caption.embedding": "tied", "caption.losses.sentence": 0}


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


@pytest.fixture
def text():
    return lambda *captions, max_words=6: Text.encode(captions, VOCABULARY, max_words, torch.device("cpu"))


@pytest.fixture
def image():
    """Five images of four detections, the last of them padding in every other image."""
    regions, mask = 3 * torch.randn(5, 4, 6), torch.tensor([[True] * 3 + [row % 2 == 0] for row in range(5)])
    found = mask, torch.rand(5, 4, 4), torch.randint(2, (5, 4)), mask * 0.9
    return ImageFeatures([], regions, regions[:, 0], *found, cells=torch.arange(60.0).sin().view(5, 4, 3))


@pytest.fixture
def build(image):
    def make(model="sat", sharpness=2, **settings):
        own = CaptionSettings(model=model, **SIZES | {"embedding": "own", "losses": {"words": 1.0}} | settings)
        captioner = CAPTIONERS[model](own, CaptionerSpec(image, VOCABULARY, object_names=[["cat"], ["dog", "puppy"]]))
        for weight in captioner.parameters():
            weight.data *= sharpness  # so that an untrained model has opinions
        return captioner.eval()

    return make


@pytest.fixture(scope="session")
def train():
    def call(out, recipe, data=None, steps=2, alone=False, settings=(), **options):
        """`alone` skips the encoders stage."""
        settings = MICRO | (ALONE if alone else {}) | dict(settings)
        options = {"preset": "tiny", "device": "cpu", "quiet": True} | options
        return mirrorlab.run(data, out, recipe=recipe, steps=steps, settings=settings, **options)

    return call


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """A folder of 24 scenes, numbered as COCO's images are, with their captions beside them."""
    root = tmp_path_factory.mktemp("data")
    for number, example in enumerate(scenes(32, 24).splits["train"], 1):
        example.image.open().save(root / f"{number:012d}.png")
        (root / f"{number:012d}.txt").write_text("\n".join(example.captions), encoding="utf-8")
    return root


@pytest.fixture(scope="session")
def trained(train, data, tmp_path_factory):
    """Read it only."""
    settings = {"caption.width": 24, "caption.hidden": 24, "caption.optimiser.rate": 0.03, "caption.captions": 2}
    return train(tmp_path_factory.mktemp("runs") / "updown", "updown", data, steps=50, alone=True, settings=settings)
