"""Each network against its own library, under the same seeded weights."""

import ast
import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torch_fidelity
import torchvision
from PIL import Image
from torch_fidelity.interpolate_compat_tensorflow import interpolate_bilinear_2d_like_tensorflow1x

import mirrorlab
from mirrorlab.common.errors import InputError
from mirrorlab.eval import images
from mirrorlab.eval.images.features import FeatureExtractor
from mirrorlab.eval.images.networks.inception import clean_input, tensorflow_input


@pytest.mark.slow
def test_fid_is_and_kid_equal_torch_fidelity(inception_weights, draw, save):
    generated = save("generated", draw(20, cells=3))
    real = save("real", draw(6, seed=1, size=(330, 250), cells=60))
    expected = torch_fidelity.calculate_metrics(
        input1=str(generated),
        input2=str(real),
        feature_extractor_weights_path=str(inception_weights),
        **dict.fromkeys(("fid", "isc", "kid"), True),
        **dict.fromkeys(("cuda", "cache", "verbose"), False),
        kid_subset_size=6,
        batch_size=2,
        save_cpu_ram=True,
    )
    scores = images.score_images(generated, real, "fid,is,kid", weights=inception_weights, device="cpu")
    assert scores["fid"].value == pytest.approx(expected["frechet_inception_distance"], rel=1e-4)
    assert scores["kid"].value == pytest.approx(expected["kernel_inception_distance_mean"], rel=1e-4)
    assert scores["is"].value - 1 == pytest.approx(expected["inception_score_mean"] - 1, rel=1e-3)
    assert scores["is"].value == pytest.approx(expected["inception_score_mean"], rel=1e-4)


@pytest.mark.parametrize("size", [(64, 64), (299, 299), (500, 120), (1, 700)])
def test_the_standard_resize_equals_torch_fidelity_bit_for_bit(draw, size):
    picture = draw(1, size=size, cells=90)[0]
    pixels = torchvision.transforms.functional.pil_to_tensor(picture)[None].float()
    expected = interpolate_bilinear_2d_like_tensorflow1x(pixels, (299, 299), align_corners=False)[0]
    assert torch.equal(tensorflow_input(picture, 299), (expected - 128) / 128)


def test_the_clean_resize_equals_clean_fid(draw):
    resize = pytest.importorskip("cleanfid.resize").build_resizer("clean")
    picture = draw(1, size=(500, 120), cells=90)[0]
    ours = clean_input(picture, 299).permute(1, 2, 0).numpy()
    np.testing.assert_allclose(ours, (resize(np.asarray(picture)) - 128) / 128, atol=1e-6)


def test_torchvisions_inception_takes_dmgans_range_for_fid_and_the_usual_one_for_is(seeded, draw, tmp_path):
    model = seeded(torchvision.models.inception_v3(transform_input=True, init_weights=False))
    torch.save(model.state_dict(), tmp_path / "w.pth")
    picture = draw(1, cells=20)[0]
    pixels = torchvision.transforms.functional.to_tensor(picture.resize((299, 299), Image.Resampling.BILINEAR))
    network = images.load_network("inception-torchvision", weights=tmp_path / "w.pth", device="cpu")
    found = images.extract(network, [picture])
    pooled = []
    model.avgpool.register_forward_hook(lambda *passed: pooled.append(passed[-1].flatten(1)))
    with torch.no_grad():
        model(pixels[None])
        model.transform_input = False
        usual = torchvision.transforms.functional.to_tensor(picture)[None] * 2 - 1
        logits = model(torch.nn.Upsample(299, mode="bilinear")(usual))
    np.testing.assert_allclose(found.vectors, pooled[0], rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(found.logits, logits, rtol=1e-3, atol=1e-4)
    with pytest.raises(InputError, match="Use the network inception-torchvision"):
        images.load_network("inception", weights=tmp_path / "w.pth")


def test_a_finetuned_classifier_scores_under_its_own_name(inception_weights, draw, tmp_path):
    state = torch.load(inception_weights, weights_only=True)
    torch.save(
        {**state, "fc.weight": state["fc.weight"][:50], "fc.bias": state["fc.bias"][:50]}, tmp_path / "birds.pth"
    )
    scores = images.score_images(draw(10), weights={"inception-finetuned": tmp_path / "birds.pth"}, size=75)
    assert {name: s.protocol["classes"] for name, s in scores.items()} == {"is_finetuned": 50}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("name", "whole"), [("alex", False), ("alex", True), ("vgg", True)])
def test_lpips_equals_the_lpips_package(name, whole, seeded, draw, tmp_path):
    import lpips

    oracle = lpips.LPIPS(net=name, pnet_rand=True, verbose=False)
    backbone = {f"features.{key.split('.', 1)[1]}": value for key, value in seeded(oracle.net).state_dict().items()}
    torch.save(oracle.state_dict() if whole else backbone, tmp_path / "w.pth")
    drawn = draw(4)
    pixels = [lpips.im2tensor(np.asarray(picture)) for picture in drawn]
    expected = np.mean([oracle(pixels[a], pixels[b]).item() for a, b in ((0, 2), (1, 3))])
    scores = images.score_images(drawn, None, "lpips", captions=list("abab"), network=name, weights=tmp_path / "w.pth")
    assert scores["lpips" if name == "alex" else "lpips_vgg"].value == pytest.approx(expected, rel=1e-4)


@pytest.fixture
def alex(seeded, tmp_path):
    torch.save(seeded(torchvision.models.alexnet().features).state_dict(prefix="features."), tmp_path / "alex.pth")
    return tmp_path / "alex.pth"


def test_lpips_runs_each_image_once_and_still_takes_every_pair(alex, draw):
    network, drawn, passed = images.load_lpips(weights=alex), draw(12), []
    pixels = [torchvision.transforms.functional.to_tensor(picture)[None] * 2 - 1 for picture in drawn]
    expected = np.mean([network.model(a, b).item() for a, b in itertools.combinations(pixels, 2)])
    network.model.scaling_layer.register_forward_hook(lambda *given: passed.append(len(given[-1])))
    score = images.lpips_diversity(network, drawn)
    assert (score.value, score.protocol["pairs"], sum(passed)) == (pytest.approx(expected, rel=1e-4), 66, 12)
    assert images.lpips_diversity(network, [drawn[0]] * 3).value == 0


@pytest.mark.parametrize(
    ("captions", "name", "pairs"),
    [("abcdefgh", "lpips_across", 28), ("aabcdefg", "lpips_across", 28), ("aaabbbcd", "lpips", 6)],
)
def test_a_caption_that_repeats_by_chance_does_not_change_what_lpips_means(captions, name, pairs, alex, draw):
    scores = images.score_images(draw(8), None, "lpips", captions=list(captions), weights=alex)
    assert {key: score.protocol["pairs"] for key, score in scores.items()} == {name: pairs}


def test_siglip_has_its_own_preprocessing_padding_and_name(siglip_folder, draw):
    from transformers import AutoImageProcessor, AutoTokenizer, SiglipModel

    drawn, captions = draw(6, size=(64, 40)), [f"a {n} bird" * (n % 3 + 1) for n in range(6)]
    pixels = AutoImageProcessor.from_pretrained(siglip_folder)(drawn, return_tensors="pt")
    tokenizer = AutoTokenizer.from_pretrained(siglip_folder)
    tokens = tokenizer(captions, padding="max_length", max_length=48, return_tensors="pt")
    with torch.no_grad():
        both = SiglipModel.from_pretrained(siglip_folder)(**pixels, **tokens)
    options = {"captions": captions, "metrics": "vs_similarity,clip_score"}
    for chosen in ({"network": "clip", "weights": siglip_folder}, {"network": siglip_folder.as_posix()}):
        scores = images.score_images(drawn, **options, **chosen)
        assert scores.keys() == {"vs_similarity_siglip", "clip_score_siglip"}
        expected = (both.image_embeds * both.text_embeds).sum(1).mean().item()
        assert scores["vs_similarity_siglip"].value == pytest.approx(expected, abs=1e-5)
    with pytest.raises(InputError, match="only at 32 px"):
        images.load_network("siglip", weights=siglip_folder, size=64)


def test_a_clip_with_other_pixel_statistics_gets_its_own(clip_folder, draw, tmp_path):
    from transformers import CLIPImageProcessor

    processor = CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32, image_mean=[0.5] * 3, image_std=[0.5] * 3)
    processor.save_pretrained(shutil.copytree(clip_folder, tmp_path / "clip"))
    (picture,) = draw(1)
    expected = processor(picture, return_tensors="pt")["pixel_values"][0]
    assert torch.equal(images.load_network("clip", weights=tmp_path / "clip").prepare(picture), expected)


def test_clip_scores_equal_the_definition_on_transformers_own_preprocessing(clip_folder, draw):
    from transformers import AutoTokenizer, CLIPImageProcessor, CLIPModel

    drawn, captions = draw(6, size=(64, 48)), [f"a {n} bird" * (n + 1) for n in range(6)]
    references = [["a cat", "the sea"][: 1 + n % 2] for n in range(6)]
    prompts = ["A photo depicts " + text for text in [*captions, "a cat", "the sea"]]
    pixels = CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)(drawn, return_tensors="pt")
    tokens = AutoTokenizer.from_pretrained(clip_folder)(prompts, padding=True, return_tensors="pt")
    with torch.no_grad():
        both = CLIPModel.from_pretrained(clip_folder)(**pixels, **tokens)
    plain = 2.5 * (both.image_embeds * both.text_embeds[:6]).sum(1).clamp(min=0)
    nearest = torch.stack([(both.text_embeds[6 : 7 + n % 2] @ both.text_embeds[n]).max() for n in range(6)])
    scores = images.clip_scores(drawn, captions, references, weights=clip_folder)
    assert plain.mean() > 0.05
    assert scores["clip_score"].value == pytest.approx(plain.mean().item(), rel=0.01)
    assert scores["ref_clip_score"].value == pytest.approx(
        (2 * plain * nearest / (plain + nearest)).mean().item(), rel=0.01
    )


@pytest.fixture
def counting(tmp_path):
    """A network that notes the size of every batch."""
    sizes = []

    def forward(pixels):
        sizes.append(len(pixels))
        return pixels.mean(dim=(2, 3)), pixels[:, 0, 0, :2]

    prepare = torchvision.transforms.functional.to_tensor
    return FeatureExtractor(
        "counting", {"id": str(tmp_path)}, prepare, forward, torch.device("cpu"), cpu_batch=4
    ), sizes


def test_features_are_cached_by_content(counting, draw, save):
    network, sizes = counting
    first = images.extract(network, sorted(save("a", draw(5)).iterdir()), cache=True)
    moved = sorted(save("b", [*draw(4), *draw(1, seed=9)]).iterdir())
    second = images.extract(network, moved, cache=True)
    assert sizes == [4, 1, 1]
    np.testing.assert_array_equal(second.logits[:4], first.logits[:4])
    np.testing.assert_allclose(second.vectors, images.extract(network, moved).vectors, rtol=1e-6)


def test_a_damaged_cache_is_passed_over(counting, draw, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("MIRRORLAB_CACHE", str(tmp_path / "cache"))
    first = images.extract(counting[0], draw(3), cache=True)
    next(tmp_path.rglob("*.sqlite")).write_bytes(b"damaged" * 500)
    np.testing.assert_array_equal(images.extract(counting[0], draw(3), cache=True).vectors, first.vectors)
    assert "safe to delete" in caplog.text


def test_images_are_streamed_even_from_one_reused_buffer(counting):
    network, sizes = counting

    def stream(buffer):
        for count in range(20):
            assert count - sum(sizes) < 4
            buffer[:] = count
            yield buffer

    vectors = images.extract(network, stream(np.zeros((8, 8, 3), np.uint8))).vectors
    np.testing.assert_allclose(255 * vectors[:, 0], range(20), atol=1e-4)


def test_names_say_which_network_was_used():
    asked = [("fid", "inception"), ("fid", "inception-clean"), ("fid", "dinov2"), ("is", "resnet50")]
    assert [images.score_name(*pair) for pair in asked] == ["fid", "fid_clean", "fd_dinov2", "is_resnet50"]


@pytest.mark.parametrize("package", [mirrorlab, images])
def test_type_checkers_see_the_names_that_load(package):
    declared = ast.parse(Path(package.__file__).with_suffix(".pyi").read_bytes()).body[-1].value
    assert sorted(ast.literal_eval(declared)) == package.__all__
