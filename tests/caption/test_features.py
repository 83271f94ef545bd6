"""Backbones, detectors, precomputed features and pretrained captioners; small networks with seeded weights stand in."""

import base64
import json
import shutil
from importlib.util import find_spec

import numpy as np
import pytest
import torch

import mirrorlab
from mirrorlab.corpus.formats.region_files import RegionFiles
from mirrorlab.inference.pipeline import open_pipeline
from mirrorlab.runs.folder import Run
from mirrorlab.shared_encoders.image import BackboneSettings, build_backbone
from mirrorlab.shared_encoders.image.yolo import import_ultralytics

LAYER = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
VISION = LAYER | {"image_size": 32, "patch_size": 8}


def saved(model, folder):
    from transformers import ViTImageProcessor

    model.save_pretrained(folder)
    ViTImageProcessor().save_pretrained(folder)
    return folder


def regions(number, width=6):
    return np.random.default_rng(number).normal(size=(2 + number % 3, width)).astype("f4")


def write_tsv(path, numbers, make=regions):
    def row(number):
        boxes = np.tile(np.float32([0, 0, 20, 10]), (len(make(number)), 1))
        return [number, 40, 20, len(boxes), *(base64.b64encode(part).decode() for part in (boxes, make(number)))]

    path.write_text("".join("\t".join(map(str, row(number))) + "\r\n" for number in numbers), encoding="utf-8")
    return path


def test_every_layout_of_bottom_up_files_gives_the_same_features(tmp_path):
    h5py, numbers = pytest.importorskip("h5py"), [7, 42]
    (tmp_path / "npz").mkdir()
    with h5py.File(tmp_path / "m2.hdf5", "w") as named, h5py.File(tmp_path / "updown.h5", "w") as parallel:
        parallel["image_id"], parallel["num_boxes"] = numbers, [len(regions(number)) for number in numbers]
        flat = parallel.create_dataset("features", (2,), h5py.vlen_dtype("f4"))
        for row, number in enumerate(numbers):
            named[f"{number}_features"], named[f"{number}_cls_prob"] = regions(number), [0.0]
            flat[row] = regions(number).ravel()
            np.savez_compressed(tmp_path / "npz" / f"{number}.npz", feat=regions(number))
    for name in ("npz", "m2.hdf5", "updown.h5", write_tsv(tmp_path / "train.tsv.0", numbers).name):
        files = RegionFiles(tmp_path / name)
        found = files.read(files.key(["val2014/COCO_val2014_000000000042.jpg"]))
        np.testing.assert_array_equal(found.features, regions(42))
    assert found.boxes[0].tolist() == [0, 0, 0.5, 0.5]


def test_damaged_and_pickled_features_are_refused(tmp_path):
    np.save(tmp_path / "1.npy", np.array([{}], dtype=object))
    np.save(tmp_path / "2.npy", np.full((2, 2), np.nan))
    cut = write_tsv(tmp_path / "cut.tsv", [3])
    cut.write_bytes(cut.read_bytes()[:-12])
    for key in "123":
        with pytest.raises(mirrorlab.InputError, match=f"features of {key} in"):
            RegionFiles(tmp_path).read(key)


def test_precomputed_features_are_checked_first_and_tied_to_the_run(train, data, cli, tmp_path):
    file = tmp_path / "features.tsv"
    options = {"alone": True, "settings": {"trunk.name": f"files:{file}", "caption.region_dropout": 0.4}}
    write_tsv(file, range(2, 25))
    with pytest.raises(mirrorlab.InputError, match=r"no features of 1 of the 24 images: '0+1"):
        train(tmp_path / "run", "aoa", data, **options)
    write_tsv(file, range(1, 25))
    run, new = (
        train(tmp_path / "run", "aoa", data, **options),
        shutil.copy(next(data.glob("*.png")), tmp_path / "99.png"),
    )
    assert mirrorlab.load(run).caption(data / "000000000003.png")
    assert "--features" in cli("caption", new, "--model", run).err
    assert cli("caption", new, "--model", run, "--features", write_tsv(tmp_path / "a.tsv", [99])).code == 0
    for numbers, make in [([99], lambda number: regions(number, 5)), ([5, 99], lambda number: -regions(number))]:
        other = write_tsv(tmp_path / f"{len(numbers)}.tsv", numbers, make)
        assert "another network" in cli("caption", new, "--model", run, "--features", other).err
    write_tsv(file, range(1, 25), lambda number: regions(number + 3))
    assert "not those that" in cli("caption", data, "--model", run).err


@pytest.mark.parametrize("kind", ["vit", "clip", "resnet"])
def test_a_transformers_model_gives_a_grid_and_a_gradient(kind, tmp_path):
    import transformers as library

    model = {
        "vit": lambda: library.ViTForImageClassification(library.ViTConfig(**VISION)),
        "clip": lambda: library.CLIPModel(library.CLIPConfig(vision_config=VISION, text_config=LAYER)),
        "resnet": lambda: library.ResNetModel(library.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])),
    }[kind]()
    settings = BackboneSettings(name=f"transformers:{saved(model, tmp_path)}", grid=3)
    backbone, images = build_backbone(settings, 48), torch.rand(2, 3, 48, 48, requires_grad=True)
    assert backbone(images).regions.shape == (2, 9, 8)
    assert torch.autograd.grad(backbone(images).regions[0, 0, 0], images)[0].any()
    assert backbone.network.sha256 == build_backbone(settings, 48).network.sha256


def test_a_tuned_backbone_moves_and_is_stored(train, data, tmp_path):
    from transformers import ViTConfig, ViTModel

    name = f"transformers:{saved(ViTModel(ViTConfig(**VISION)), tmp_path / 'vit')}"
    images, features = torch.rand(1, 3, 32, 32), []
    for tune in (False, True):
        run = train(tmp_path / str(tune), "sat", data, alone=True, settings={"trunk.name": name, "trunk.tune": tune})
        features.append(open_pipeline(run, "cpu").components.trained("trunk")(images).regions)
        assert bool(Run.open(run).load_weights("trunk")) == tune
    assert 0 < (features[0] - features[1]).abs().max() < 0.5


def test_a_model_on_detr_regions_captions_a_new_image_in_one_command(train, data, cli, tmp_path):
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    backbone = ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], out_features=["stage1"])
    sizes = {
        f"{side}_{name}": 1 for side in ("encoder", "decoder") for name in ("layers", "attention_heads", "ffn_dim")
    }
    no_timm = {
        "backbone": None,
        "use_timm_backbone": False,
        "use_pretrained_backbone": False,
    }  # transformers 4 needs it
    labels = {0: "dog", 1: "hot dog"}
    config = DetrConfig(backbone_config=backbone, d_model=8, num_queries=5, id2label=labels, **no_timm, **sizes)
    name = f"detr:{saved(DetrForObjectDetection(config), tmp_path / 'detr')}"
    run = train(tmp_path / "run", "nbt", data, settings={"trunk.name": name})
    done = cli("caption", data / "000000000001.png", "--model", run, "--attention", tmp_path / "page.html")
    assert (done.code, "figcaption>" in (tmp_path / "page.html").read_text(encoding="utf-8")) == (0, True)
    found = open_pipeline(run, "cpu").components.trained("trunk")(torch.rand(2, 3, 32, 32))
    assert found.boxes.shape == (2, 4, 4)
    assert torch.equal(found.scores, found.scores.sort(descending=True).values)


def test_yolo_gives_regions(tmp_path):
    if not find_spec("ultralytics"):
        pytest.skip("needs the extra yolo")
    DetectionModel = import_ultralytics("nn.tasks").DetectionModel

    model = DetectionModel("yolov8n.yaml", nc=2, verbose=False)
    for head in model.model[-1].cv3:
        head[-1].bias.data[1] = 3
    torch.save({"model": model}, tmp_path / "yolo.pt")
    found = build_backbone(BackboneSettings(name=f"yolo:{tmp_path / 'yolo.pt'}", count=3), 64)(torch.rand(2, 3, 64, 64))
    assert (found.regions.shape, found.kinds.tolist(), found.mask.all()) == ((2, 3, 64 + 4), [[1] * 3] * 2, True)


@pytest.mark.parametrize("kind", ["encoder-decoder", "blip", "git"])
def test_a_pretrained_captioner_is_used_tuned_and_redescribes(kind, train, data, cli, tmp_path):
    import transformers as library

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "red", "blue", "cir", "##cle", "and"]
    text = LAYER | {"vocab_size": len(words), "bos_token_id": 2, "eos_token_id": 3, "pad_token_id": 0}
    model = {
        "encoder-decoder": lambda: library.VisionEncoderDecoderModel(
            encoder=library.ViTModel(library.ViTConfig(**VISION)),
            decoder=library.BertLMHeadModel(library.BertConfig(**text, is_decoder=True, add_cross_attention=True)),
        ),
        "blip": lambda: library.BlipForConditionalGeneration(
            library.BlipConfig(
                vision_config=VISION | {"initializer_range": 0.02}, text_config=text | {"sep_token_id": 3}
            )
        ),
        "git": lambda: library.GitForCausalLM(library.GitConfig(vision_config=VISION, **text)),
    }[kind]()
    folder = saved(model, tmp_path / "model")
    (folder / "vocab.txt").write_text("\n".join(words), encoding="utf-8")
    library.BertTokenizer.from_pretrained(folder).save_pretrained(folder)
    images, losses = torch.rand(1, 3, 32, 32, requires_grad=True), []
    for tune in (False, True):
        settings = {"caption.pretrained": str(folder), "caption.tune": tune, "text.max_words": 4}
        settings |= {"caption.optimiser.rate": 0.02, "caption.optimiser.warm_up": 0}
        run = train(tmp_path / str(tune), "pretrained", data, steps=6, settings=settings)
        assert isinstance(mirrorlab.load(run).caption(data / "000000000001.png"), str)
        pipeline = open_pipeline(run, "cpu")
        image = pipeline.components.trained("trunk")(images)
        losses.append(pipeline.components.trained("captioner").nll(image, pipeline.prompts.text(["a zebra and a"])))
        assert torch.autograd.grad(losses[-1], images)[0].any()
        assert (str(folder) in json.loads((run / "run.json").read_bytes())["pretrained"]) != tune
    assert losses[1] < losses[0]

    photos = tmp_path / "photos"
    photos.mkdir()
    for image in sorted(data.glob("*.png"))[:8]:
        shutil.copy(image, photos)
    assert cli("caption", photos, "--model", folder, "--out", photos / "captions.csv").code == 0
    assert mirrorlab.caption_files(photos, photos / "captions.csv", model=folder) == {}
    said = mirrorlab.caption_files(photos, model=folder)
    assert [*said.values()] == mirrorlab.load(folder).caption(sorted(photos.glob("*.png")))
    if kind == "blip":
        assert json.loads(cli("data", "check", photos, "--json").out)["images"] == 8
