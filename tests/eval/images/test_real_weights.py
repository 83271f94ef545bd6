"""Pretrained networks on real photographs, at the smallest sizes that show the effect."""

import json

import numpy as np
from PIL import Image, ImageFilter

from mirrorlab.corpus.io.images import open_image
from mirrorlab.corpus.loading.read import read_corpus
from mirrorlab.eval import images
from mirrorlab.eval.images.networks.fitted_judge import load_sentence_encoder


def test_fd_dinov2_rises_with_blur_and_with_noise(real_data, dinov2):
    photographs = [open_image(path).resize((56, 56)) for path in sorted(real_data.glob("flowers/jpg/*.jpg"))[::400]]
    grain = np.random.default_rng(0).normal(size=(len(photographs), 56, 56, 3))
    real = images.extract(dinov2, photographs).vectors
    blurred = [[p.filter(ImageFilter.GaussianBlur(radius)) for p in photographs] for radius in (0.5, 1.5, 4)]
    noisy = [(np.stack(photographs) + level * grain).clip(0, 255).astype(np.uint8) for level in (5, 20, 60)]
    for series in (blurred, noisy):
        mild, strong, severe = (images.frechet_distance(images.extract(dinov2, s).vectors, real).value for s in series)
        assert 0 < mild < strong < severe


def test_the_fitted_judge_tells_true_captions_from_shuffled_ones(real_data, dinov2, or_skip):
    encoder = or_skip(load_sentence_encoder)
    examples = read_corpus(real_data / "flowers").splits["train"][::20]
    vectors = images.extract(dinov2, [example.image for example in examples]).vectors
    held_out = np.arange(len(examples)) % 3 == 0
    train, test = ([e for e, held in zip(examples, held_out, strict=True) if held == side] for side in (False, True))
    judge = images.fit_judge(vectors[~held_out], [e.captions[:2] for e in train], encoder=encoder)
    seen, said = judge.images(vectors[held_out]), judge.texts([e.captions[0] for e in test])
    random = np.random.default_rng(0)
    shuffled = np.mean([images.r_precision(seen, random.permutation(said)).value for _ in range(30)])
    assert 0.5 < shuffled < 1.5
    assert images.r_precision(seen, said).value > 3 * shuffled


def test_detr_finds_what_true_captions_name_and_not_what_others_do(real_data, or_skip):
    detector = or_skip(images.load_detector, "detr")
    data = json.loads((real_data / "coco/annotations/captions_val2017.json").read_text(encoding="utf-8"))
    captions = {entry["image_id"]: entry["caption"] for entry in data["annotations"]}
    chosen = {}
    for key, caption in captions.items():
        for word in {"giraffe", "toilet", "train", "cat", "pizza"} & set(caption.split()):
            chosen.setdefault(word, key)
    paths = [real_data / f"coco/val2017/{key:012}.jpg" for key in chosen.values()]
    words = list(chosen)
    assert len(words) >= 3
    assert images.object_accuracy(detector, paths, words)[0].value >= 75
    assert images.object_accuracy(detector, paths, words[1:] + words[:1])[0].value <= 25


def test_a_judge_is_fitted_on_the_training_split_and_gives_a_real_row(or_skip, score, save, draw):
    or_skip(load_sentence_encoder)
    colours = ["red", "green", "blue", "yellow"]
    tinted = [Image.blend(p, Image.new("RGB", p.size, colours[n % 4]), 0.9) for n, p in enumerate(draw(48))]
    names = [f"{'train' if n < 40 else 'test'}/p{n}.png" for n in range(48)]
    data = save("data", tinted, names)
    for n, name in enumerate(names):
        (data / name).with_suffix(".txt").write_text(f"a {colours[n % 4]} wall", encoding="utf-8")
    wrong = save("g", tinted[:8][::-1], [f"p{n}_s-1.png" for n in range(40, 48)])
    outcome = score(wrong, data, "--protocol", "mirrorlab", "--captions", data, "--metrics", "vs_similarity")
    found = outcome.scores["vs_similarity_test_resnet"]
    assert found["value"] < 0 < 0.8 < found["real"]
    assert found["protocol"]["fitted_on"]["pictures"] == 10
