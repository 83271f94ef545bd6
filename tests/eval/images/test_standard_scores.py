"""The standard scores on the Hub's real weights: equal to outside libraries', and worse for worse images."""

import itertools

import numpy as np
import pytest
import scipy.linalg
import torch
import torchvision
from huggingface_hub import hf_hub_download
from PIL import Image, ImageFilter
from safetensors.torch import load_file
from scipy.spatial.distance import cdist
from torchvision.transforms.functional import pil_to_tensor, to_tensor

from mirrorlab.corpus.io.images import square
from mirrorlab.corpus.loading.read import read_corpus
from mirrorlab.eval import images
from mirrorlab.eval.images.metrics.clip_score import clip_scores_of

pytestmark = pytest.mark.slow
SIGLIP = "google/siglip-base-patch16-224"
CLOSE = 1e-3


@pytest.fixture(scope="module")
def from_hub(or_skip):
    def load(loader, *arguments, **options):
        with pytest.MonkeyPatch.context() as patch:
            patch.delenv("MIRRORLAB_NO_DOWNLOAD")
            return or_skip(loader, *arguments, device="cpu", **options)

    return load


@pytest.fixture(scope="module")
def everyday(real_data):
    """Photographs that are not square, each with a caption."""
    examples = read_corpus(real_data / "coco").splits["val"][:28]
    return [example.image.open() for example in examples], [example.captions[0] for example in examples]


@pytest.fixture(scope="module")
def siglip(from_hub):
    return from_hub(images.load_network, "siglip")


def test_fid_equals_pytorch_fids_distance_and_is_equals_torchmetrics(from_hub, everyday, monkeypatch):
    from pytorch_fid.fid_score import calculate_frechet_distance
    from torchmetrics.image.inception import InceptionScore

    name = "timm/inception_v3.tv_in1k"
    from_hub(images.load_network, "inception-torchvision", weights=name)
    generated = [Image.fromarray(square(image, 128)) for image in everyday[0][:20]]
    real = everyday[0][20:]
    scores = images.score_images(generated, real, "fid,is", network="inception-torchvision", weights=name, device="cpu")

    model = torchvision.models.inception_v3(transform_input=True, init_weights=False).eval().requires_grad_(False)
    model.load_state_dict(load_file(hf_hub_download(name, "model.safetensors")), strict=False)
    classifier, model.fc = model.fc, torch.nn.Identity()
    sides = [
        torch.stack([to_tensor(one.resize((299, 299), Image.BILINEAR)) for one in side]) for side in (generated, real)
    ]
    vectors = [model(side).double().numpy() for side in sides]
    # Both sets lie in the span of their 28 vectors. There the distance is the same, and its matrix root is quick.
    basis = np.linalg.qr(np.concatenate(vectors).T)[0]
    moments = [part for rows in vectors for part in ((rows @ basis).mean(0), np.cov(rows @ basis, rowvar=False))]
    # pytorch-fid passes an argument that newer SciPy lacks.
    root = scipy.linalg.sqrtm
    monkeypatch.setattr(scipy.linalg, "sqrtm", lambda matrix, disp=None: (root(matrix), None))
    assert scores["fid_torchvision"].value == pytest.approx(calculate_frechet_distance(*moments), rel=CLOSE)

    model.fc, model.transform_input = classifier, False
    oracle = InceptionScore(torch.nn.Sequential(torch.nn.Upsample(299, mode="bilinear"), model), splits=10)
    oracle.update(torch.stack([pil_to_tensor(image) for image in generated]) / 127.5 - 1)
    monkeypatch.setattr(torch, "randperm", lambda count: torch.tensor(np.random.RandomState(2020).permutation(count)))
    assert scores["is_torchvision"].value == pytest.approx(oracle.compute()[0].item(), rel=CLOSE)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_lpips_equals_the_lpips_package(from_hub, everyday):
    import lpips

    from_hub(images.load_lpips, "vgg")
    oracle = lpips.LPIPS(net="vgg", pnet_rand=True, verbose=False)
    state = load_file(hf_hub_download("timm/vgg16.tv_in1k", "model.safetensors"))
    oracle.net.load_state_dict({key: state[f"features.{key.split('.', 1)[1]}"] for key in oracle.net.state_dict()})
    drawn = [square(image, 64) for image in everyday[0][:6]]
    pairs = [pair for group in (drawn[:3], drawn[3:]) for pair in itertools.combinations(group, 2)]
    expected = np.mean([oracle(*map(lpips.im2tensor, pair)).item() for pair in pairs])
    scores = images.score_images(drawn, None, "lpips", captions=list("aaabbb"), network="vgg", device="cpu")
    assert scores["lpips_vgg"].value == pytest.approx(expected, rel=CLOSE)


def test_siglips_scores_equal_those_from_transformers_own_processor(siglip, everyday):
    from transformers import AutoModel, AutoProcessor

    drawn, captions = everyday[0][:6], everyday[1][:6]
    texts = [*captions, *(f"A photo depicts {caption}" for caption in captions)]
    inputs = AutoProcessor.from_pretrained(SIGLIP)(images=drawn, text=texts, padding="max_length", return_tensors="pt")
    with torch.no_grad():
        both = AutoModel.from_pretrained(SIGLIP)(**inputs)
    seen, said = both.image_embeds.double().numpy(), both.text_embeds.double().numpy()
    vectors = images.extract(siglip, drawn).vectors

    expected = 2.5 * (seen * said[6:]).sum(1).clip(0).mean()
    assert clip_scores_of(siglip, vectors, captions)["clip_score_siglip"].value == pytest.approx(expected, rel=CLOSE)

    def kernel(first, second):
        return np.exp(-cdist(first, second, "sqeuclidean") / 200).mean()

    expected = 1000 * (kernel(seen[:3], seen[:3]) + kernel(seen[3:], seen[3:]) - 2 * kernel(seen[:3], seen[3:]))
    assert images.cmmd(vectors[:3], vectors[3:]).value == pytest.approx(expected, rel=CLOSE)

    with torch.no_grad():
        ours = siglip.texts(captions).numpy()
    for order in (np.arange(6), np.array([0, 1, 2, 4, 5, 3])):
        cosines = seen @ said[:6][order].T
        hits = [
            cosines[row, row] > cosines[row, list(others)].max()
            for row in range(6)
            for others in itertools.combinations(set(range(6)) - {row}, 2)
        ]
        assert images.r_precision(vectors, ours[order], negatives=2).value == pytest.approx(
            100 * np.mean(hits), rel=CLOSE
        )
    assert 50 <= 100 * np.mean(hits) < 100  # three images have another's caption


def test_blur_noise_and_dropped_classes_make_the_right_scores_worse(from_hub, real_data):
    inception = from_hub(images.load_network, "inception-torchvision", size=139)
    classes = {}
    for example in read_corpus(real_data / "flowers").splits["test"]:
        classes.setdefault(example.label, []).append(example)
    by_class = [[square(example.image.open(), 128) for example in examples[:30]] for examples in classes.values()][:10]
    real = images.extract(inception.for_vectors, [image for own in by_class for image in own[:6]]).vectors
    clean = [image for own in by_class for image in own[6:10]]
    grain = np.random.default_rng(0).normal(0, 40, (40, 128, 128, 3))
    sets = {
        "clean": clean,
        "blur": [Image.fromarray(image).filter(ImageFilter.GaussianBlur(4)) for image in clean],
        "noise": (np.stack(clean) + grain).clip(0, 255).astype(np.uint8),
        "dropped": [image for own in by_class[:2] for image in own[6:26]],
    }
    vectors = {name: images.extract(inception.for_vectors, drawn).vectors for name, drawn in sets.items()}
    fid = {name: images.frechet_distance(rows, real).value for name, rows in vectors.items()}
    coverage = {name: images.density_coverage(rows, real)[1].value for name, rows in vectors.items()}
    for name in ("blur", "noise", "dropped"):
        assert fid[name] > 1.1 * fid["clean"], name
        assert coverage[name] < 0.9 * coverage["clean"], name
    logits = {name: images.extract(inception.for_logits, sets[name]).logits for name in ("clean", "dropped")}
    assert (
        images.inception_score(logits["dropped"], splits=1).value
        < images.inception_score(logits["clean"], splits=1).value
    )


def test_blur_noise_and_shuffled_captions_make_siglips_scores_worse(siglip, everyday):
    clean, captions = [square(image, 128) for image in everyday[0][:6]], everyday[1][:6]
    grain = np.random.default_rng(0).normal(0, 80, (6, 128, 128, 3))
    real = images.extract(siglip, everyday[0][6:12]).vectors
    vectors = images.extract(siglip, clean).vectors
    blurred = [Image.fromarray(image).filter(ImageFilter.GaussianBlur(6)) for image in clean]

    def clip_score(rows, texts):
        return clip_scores_of(siglip, rows, texts)["clip_score_siglip"].value

    for worse in (blurred, (np.stack(clean) + grain).clip(0, 255).astype(np.uint8)):
        rows = images.extract(siglip, worse).vectors
        assert images.cmmd(rows, real).value > 1.2 * images.cmmd(vectors, real).value
        assert clip_score(rows, captions) < clip_score(vectors, captions)
    assert clip_score(vectors, captions[1:] + captions[:1]) < 0.2 * clip_score(vectors, captions)
