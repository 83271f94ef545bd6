"""Every system with an extra input trains, is stored, and is used with `--given`."""

import json
from functools import cache

import pytest
import torch
from PIL import Image

import mirrorlab
from mirrorlab.corpus.batches import Text
from mirrorlab.corpus.scenes.generate import scenes
from mirrorlab.shared_encoders.image import ImageFeatures

SMALL = {
    "scenes": 36,
    "text": {"embedding": 8, "width": 8, "min_count": 1},
    "trunk.width": 4,
    "encoders.batch": 6,
    "caption": {"batch": 6, "width": 16, "hidden": 16},
    "t2i": {"batch": 6, "layout.batch": 6, "discriminator.width": 4, "generator.max_width": 8},
    "report": {"write": False, "samples": 8},
}
LEFT, RIGHT = [0.05, 0.1, 0.45, 0.5], [0.55, 0.5, 0.95, 0.9]
PAIR = [{"label": "red circle"}, {"label": "blue square"}]
TWO_INPUTS = {
    "gawwn": ({"box": LEFT}, {"keypoints": {"left": [0.55, 0.7], "right": [0.95, 0.7]}}),
    "opgan": tuple({"objects": [PAIR[0] | {"box": box}]} for box in (LEFT, RIGHT)),
    "objgan": tuple(
        {"objects": [PAIR[0] | {"mask": [[0.1, 0.1], [0.9, 0.9], tip]}]} for tip in ([0.1, 0.9], [0.9, 0.1])
    ),
    "sg2im": tuple({"objects": PAIR, "relations": [[0, how, 1]]} for how in ("above", "left of")),
    "chatpainter": tuple({"dialog": [["what colour", colour]]} for colour in ("red", "blue")),
    "rifegan": ({"captions": ["something red"]}, {"captions": ["something blue", "a cross"]}),
    "vqa-gan": tuple({"dialog": [["what colour", colour]]} for colour in ("red", "blue")),
    "layoutgan": ({"objects": PAIR}, {"objects": PAIR[:1]}),
}
TWO_INPUTS |= dict.fromkeys(("attngan-op", "layout2im", "attr-lostgan", "oc-gan"), TWO_INPUTS["opgan"])
TWO_INPUTS |= {"sparse-masks": TWO_INPUTS["objgan"], "ashual": TWO_INPUTS["sg2im"], "pastegan": TWO_INPUTS["sg2im"]}


def train(out, recipe, data=None, steps=2, **settings):
    settings = SMALL | {name.replace("__", "."): value for name, value in settings.items()}
    return mirrorlab.run(
        data, out, recipe=recipe, preset="tiny", steps=steps, settings=settings, quiet=True, device="cpu"
    )


@pytest.fixture(scope="module")
def run_of(tmp_path_factory):
    """Read it only."""
    return cache(lambda recipe: train(tmp_path_factory.mktemp("runs") / recipe, recipe))


@pytest.fixture
def pictures(tmp_path):
    for number, example in enumerate(scenes(32, 16).splits["train"][:2]):
        example.image.open().save(tmp_path / f"{number}.png")
    return tmp_path / "0.png", tmp_path / "1.png"


def written(path, value):
    path.write_text(json.dumps(value), encoding="utf-8")
    return path


@pytest.mark.parametrize("recipe", TWO_INPUTS)
def test_an_image_follows_its_own_extra_input_and_no_other(recipe, run_of, cli, tmp_path):
    model, (first, second) = mirrorlab.load(run_of(recipe)), TWO_INPUTS[recipe]
    alone = model.generate("a circle", given=first)
    assert alone != model.generate("a circle", given=second)
    file = written(tmp_path / "given.json", [first, second])
    done = cli("generate", "a circle", "a cross", "--given", file, "--model", run_of(recipe), "--out", tmp_path / "out")
    assert done.code == 0
    assert Image.open(tmp_path / "out" / "00000.png").tobytes() == alone.tobytes()


def test_objgan_plans_its_own_layout_and_a_graph_needs_no_caption(run_of):
    assert mirrorlab.load(run_of("objgan")).generate("a red circle").size == (32, 32)
    assert len(mirrorlab.load(run_of("sg2im")).generate(given=TWO_INPUTS["sg2im"])) == 2


@pytest.mark.parametrize("recipe", ["leicagan", "qa-captions"])
def test_an_input_that_serves_only_in_training_is_not_asked_of_a_user(recipe, run_of):
    model = mirrorlab.load(run_of(recipe))
    assert model.generate("a red circle") != model.generate("a blue square")
    with pytest.raises(mirrorlab.InputError, match="takes no extra input"):
        model.generate("a red circle", given=TWO_INPUTS["vqa-gan"][0])


def test_crops_of_the_training_images_are_not_exported_unasked(run_of, cli, tmp_path):
    done = cli("export", run_of("pastegan"), tmp_path / "model.safetensors")
    assert (done.code, "crops of its training images" in done.err) == (2, True)
    assert mirrorlab.load(run_of("pastegan")).generator.crops.std(dim=0).max() > 0.1


def test_an_abstract_graph_is_optional_and_needs_boxes_and_room(run_of, pictures):
    model = mirrorlab.load(run_of("asg2caption"))
    with pytest.raises(mirrorlab.InputError, match="by its box"):
        model.caption(pictures[0], given={"objects": PAIR})
    with pytest.raises(mirrorlab.InputError, match="in all, not 12"):
        model.caption(pictures[0], given={"objects": [PAIR[0] | {"box": LEFT}] * 6})
    assert model.caption(pictures[0]) and model.caption(pictures[0], given=TWO_INPUTS["opgan"][0])


def test_each_of_three_streams_and_the_boxes_geometry_shape_a_relations_phrase(run_of, pictures):
    model = mirrorlab.load(run_of("relational"))
    captioner = model.captioner.requires_grad_().train()
    grid, boxes = torch.randn(1, 8, 4, 4), torch.tensor([[[LEFT]], [[RIGHT]]])
    text = Text.encode(["red circle above blue square"], captioner.vocabulary, 8, grid.device)
    output = captioner.speaker(ImageFeatures([], captioner._streams(grid, *boxes), torch.tensor([[2, 3]])), text)
    (output.nll.sum() + output.own["parts"]).backward()
    captioner.eval()
    for layer in (*(stream[0] for stream in captioner.to_streams), captioner.to_geometry[0]):
        assert layer.weight.grad.abs().max() > 0
        before = model.regions(pictures[0])
        layer.weight.data += torch.randn_like(layer.weight)
        assert model.regions(pictures[0]) != before
    assert captioner.speaker.to_part.weight.grad.abs().max() > 0


def test_a_later_frame_depends_on_the_first_sentence(run_of):
    model = mirrorlab.load(run_of("storygan"))
    red, blue = ([f"a {colour} square starts top left", "it moves top right"] for colour in ("red", "blue"))
    assert model.generate(red) == model.generate(given={"story": red})
    assert model.generate(red)[1] != model.generate(blue)[1]


def test_an_edit_depends_on_image_and_text_and_never_replaces_its_source(run_of, pictures, cli, tmp_path):
    run, (first, second) = run_of("manigan"), pictures
    model, before = mirrorlab.load(run), first.read_bytes()
    edited = model.edit(first, "a red circle")
    assert model.edit(second, "a red circle") != edited != model.edit(first, "a blue square")
    assert cli("edit", first, "a red circle", "--model", run, "--out", tmp_path / "new.png").code == 0
    assert Image.open(tmp_path / "new.png").tobytes() == edited.tobytes()
    assert (cli("edit", first, "a red circle", "--model", run, "--out", first).code, first.read_bytes()) == (2, before)


@pytest.mark.parametrize("recipe", ["densecap", "densecap-context", "relational"])
def test_a_dense_captioner_lists_regions_by_confidence(recipe, run_of, pictures, cli):
    spots = mirrorlab.load(run_of(recipe)).regions(pictures[0])
    assert [spot.confidence for spot in spots] == sorted((spot.confidence for spot in spots), reverse=True)
    (said,) = json.loads(cli("caption", pictures[0], "--model", run_of(recipe), "--json").out)
    assert [region["box"] for region in said["regions"]] == [pytest.approx(spot.box, abs=1e-4) for spot in spots]


def test_a_captioner_learns_to_write_in_the_style_asked_for(pictures, tmp_path):
    said = {"": "some shapes", "Romantic": "some shapes dreaming of love", "humorous": "some shapes wearing hats"}
    data, rows = tmp_path / "data", ["image,caption,style"]
    data.mkdir()
    for number, example in enumerate(scenes(32, 24).splits["train"]):
        example.image.open().save(data / f"{number}.png")
        rows += [f"{number}.png,{caption},{style}" for style, caption in said.items()]
    (data / "captions.csv").write_text("\n".join(rows), encoding="utf-8")
    model = mirrorlab.load(train(tmp_path / "run", "stylenet", data, caption__steps=150, caption__optimiser__rate=0.03))
    for style, caption in said.items():
        assert model.caption(pictures[0], given={"style": style} if style else None) == caption
    with pytest.raises(mirrorlab.InputError, match="Did you mean 'romantic'"):
        model.caption(pictures[0], given={"style": "romantik"})


def test_a_change_is_read_from_both_images(run_of, pictures, cli, tmp_path):
    def confidence(after):
        given, out = written(tmp_path / "given.json", {"after": after.name}), tmp_path / f"{after.stem}.jsonl"
        assert cli("caption", pictures[0], "--given", given, "--model", run_of("change"), "--out", out).code == 0
        return json.loads(out.read_text(encoding="utf-8"))["confidence"]

    assert confidence(pictures[0]) != confidence(pictures[1])
    with pytest.raises(mirrorlab.InputError, match="compares two images"):
        mirrorlab.load(run_of("change")).caption(pictures[0])


@pytest.mark.parametrize(
    ("recipe", "given", "said"),
    [
        ("opgan", None, 'needs "objects"'),
        ("opgan", {"objects": [{"label": "red circle", "box": [4, 4, 20, 20]}]}, "not pixels"),
        ("opgan", {"objects": [{"label": "red circle", "box": [0.5, 0.5, 0.2, 0.2]}]}, "right beyond left"),
        ("opgan", {"objcts": []}, "Did you mean 'objects'"),
        ("opgan", {"dialog": [["why", "so"]]}, "would ignore the dialog"),
        ("gawwn", [{"box": LEFT}] * 2, "2 extra inputs for 1 texts"),
        ("gawwn", {"keypoints": {"lefd": [0.1, 0.1]}}, "Did you mean 'left'"),
        ("sg2im", {"objects": PAIR, "relations": [[0, "above", 2]]}, "names object 2"),
        ("manigan", None, "mirrorlab edit"),
        ("chatpainter", "words", "must be a JSON object"),
    ],
)
def test_a_wrong_extra_input_gets_one_message(recipe, given, said, run_of, cli, tmp_path):
    options = () if given is None else ("--given", written(tmp_path / "given.json", given))
    done = cli("generate", "a circle", *options, "--model", run_of(recipe), "--out", tmp_path / "out")
    assert (done.code, said in done.err, "Traceback" in done.err) == (2, True, False)


@pytest.mark.parametrize(
    ("recipe", "settings", "said"),
    [
        ("opgan", {"t2i__augment__flip": True}, "would contradict labelled boxes"),
        ("attngan", {"t2i__generator__losses__boxes": 1}, "cannot have the boxes loss"),
        ("storygan", {"t2i__generator__frames": 4}, "multiple of 4"),
        ("mirrorgan", {"caption__model": "change"}, "a later image"),
        ("gcn-lstm", {"trunk__name": "small"}, "by their boxes"),
    ],
)
def test_impossible_combinations_are_refused(recipe, settings, said, tmp_path):
    with pytest.raises(mirrorlab.InputError, match=said):
        train(tmp_path / "run", recipe, **settings)


@pytest.mark.parametrize("recipe", ["gawwn", "storygan"])
def test_a_lengthened_run_equals_an_unbroken_one(recipe, tmp_path):
    earlier = {"encoders__steps": 2, "caption__steps": 2}
    train(tmp_path / "broken", recipe, steps=1, **earlier)
    runs = (train(tmp_path / name, recipe, steps=3, **earlier) for name in ("broken", "whole"))
    assert len({(run / "components" / "generator.safetensors").read_bytes() for run in runs}) == 1


@pytest.mark.parametrize(
    ("recipe", "drawn"),
    [
        ("objgan", "<polygon"),
        ("sg2im", "scene graph"),
        ("gcn-lstm", "oracle_given"),
        ("qa-captions", "vqa_accuracy_small_judge"),
        ("layoutgan", "oracle_random_boxes"),
        ("asg2caption", "oracle_given"),
        ("leicagan", "oracle_given"),
    ],
)
def test_the_report_draws_the_extra_input_and_scores_it_shuffled_too(recipe, drawn, tmp_path):
    run = train(tmp_path / "run", recipe, report__write=True)
    assert drawn in (run / "report.html").read_text(encoding="utf-8")
    assert "oracle_given_shuffled" in json.loads((run / "report.json").read_text(encoding="utf-8"))["scores"]


def test_own_labels_train_and_stay_text_in_the_report(tmp_path):
    (data := tmp_path / "data").mkdir()
    extras = {}
    for example in scenes(32, 40).splits["train"]:
        example.image.open().save(data / f"{example.id}.png")
        (data / f"{example.id}.txt").write_text(example.captions[0], encoding="utf-8")
        extras[f"{example.id}.png"] = {"objects": [{"label": "<script>cat</script>", "box": LEFT}]}
    written(data / "extras.json", extras)
    page = (train(tmp_path / "run", "opgan", data, report__write=True) / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;cat" in page
    assert "<script>cat" not in page
