"""The playground's messages, links, saved files, extra inputs and explanations, in Chromium."""

import base64
import io
import json
import re
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect

import mirrorlab
from mirrorlab.common.files import key_of
from mirrorlab.corpus.extras.types import Extras, Region
from mirrorlab.corpus.io.images import square
from mirrorlab.corpus.scenes.extended import extended_scenes
from mirrorlab.evaluation.ratings.answers import read_answers
from mirrorlab.inference.figures import inline, png
from mirrorlab.inference.pipeline import open_pipeline
from mirrorlab.playground.studies import Studies
from mirrorlab.playground.subject import subjects_of
from mirrorlab.runs.conditioning.generator import ExtraInput
from mirrorlab.runs.folder import Run

STORED = Path(__file__).parents[1] / "stored" / "format-1"
IMAGE = STORED.with_suffix(".png")
PHONE = {"width": 390, "height": 640}
SCENES = 32
SMALL = {"scenes": SCENES, "report.write": False, "encoders.batch": 4, "caption.batch": 4, "t2i.batch": 4}
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def boxed(train, tmp_path_factory):
    """A run whose generator needs a box."""
    return train(tmp_path_factory.mktemp("runs") / "boxed", recipe="gawwn", steps=1, settings=SMALL)


@pytest.fixture
def panel(page):
    """The open tab."""
    return page.get_by_role("tabpanel")


def address_of(image):
    return inline(png(image))


def sources(images):
    return images.evaluate_all("images => images.map(image => image.src)")


def press(panel):
    """Submit the form, and wait for the outcome."""
    panel.locator("button.primary").click()
    expect(panel.locator(".result")).to_have_attribute("aria-busy", "false")


@pytest.mark.parametrize(("name", "images"), [("draw", 4), ("cycle", 4), ("compare", 8)])
def test_a_message_is_in_view_on_a_phone_and_earlier_images_stay(page, panel, serve, latent, trained, name, images):
    page.set_viewport_size(PHONE)
    page.goto(f"{serve(latent, trained)}#{name}")
    press(panel)
    expect(page.get_by_role("alert")).to_contain_text(re.compile("give a caption", re.IGNORECASE))
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    panel.locator("[name=text]").fill("a red circle")
    press(panel)
    expect(panel.locator(".result")).to_be_in_viewport()
    before = sources(panel.locator(".tile img"))
    panel.locator("[name=text]").fill("")
    page.evaluate("scrollTo(0, 0)")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    assert len(before) == images
    assert sources(panel.locator(".tile img")) == before


def test_a_link_gives_its_own_images_whatever_the_tab_held(page, panel, serve, latent):
    address, model = serve(latent), mirrorlab.load(latent)
    plain, guided = (address_of(model.generate("a red circle", guidance=guidance)) for guidance in (None, 40))
    assert plain != guided
    first = panel.locator(".tile img").first
    page.goto(f"{address}#draw?text=a+red+circle&guidance=40")
    expect(first).to_have_attribute("src", guided)
    page.goto(f"{address}#draw?text=a+red+circle")
    expect(first).to_have_attribute("src", plain)

    panel.get_by_label("Count").fill("")
    page.goto(page.evaluate("location.href"))  # `page.url` may not have heard of the change yet
    expect(panel.locator(".tile")).to_have_count(1)

    page.goto(link := f"{address}#cycle?text=a+red+circle&seed=0&rounds=1")
    expect(first).to_have_attribute("src", plain)
    panel.get_by_label("Or from an image").set_input_files(IMAGE)
    expect(panel.get_by_alt_text("Start: image")).to_be_visible()
    assert "text=" not in page.evaluate("location.href")
    page.goto(link)
    expect(panel.locator(".start")).to_have_text("a red circle")
    expect(first).to_have_attribute("src", plain)
    expect(panel.locator(".chosen")).not_to_contain_text(IMAGE.name)

    page.goto(f"{address}#cycle?text=a+red+circle&seed=five&layout=same")
    expect(page.get_by_role("alert")).to_have_text(re.compile("seed cannot be “five”.*layout cannot be “same”"))
    expect(panel.locator("img")).to_have_count(0)


def test_every_tab_has_save_links_and_no_two_images_share_a_name(page, panel, serve, latent, trained):
    address, files = serve(latent, trained), {}

    def collect(count):
        press(panel)
        expect(panel.get_by_role("link", name="Save", exact=True)).to_have_count(count)
        for name, image in panel.locator("a[download]").evaluate_all("all => all.map(a => [a.download, a.href])"):
            assert files.setdefault(name, image) == image
            assert len(name.encode()) < 255
        return panel.locator(".save").evaluate_all("all => all.map(a => a.download)")

    page.goto(f"{address}#edit?text=a+red+circle+{'花' * 100}&strength=0.2")
    panel.get_by_label("Image to edit").set_input_files(IMAGE)
    weak = collect(3)
    panel.get_by_label("Strength").fill("1")
    assert len({*weak, *collect(3)}) == 4
    with page.expect_download() as saving:
        panel.get_by_role("link", name="Save", exact=True).last.click()
    assert saving.value.suggested_filename.startswith("edited-seed-0-latent-a-red-circle-花")
    assert inline(Path(saving.value.path()).read_bytes()) == panel.get_by_alt_text("Edited").get_attribute("src")

    names = []
    for link in ("cycle?rounds=2", "cycle?rounds=2&seed=1", "compare?count=1", "compare?count=1&seed=1"):
        page.goto(f"{address}#{link}&text=a+red+circle")
        names += collect(2)
    panel.get_by_label("Or an image").set_input_files(IMAGE)
    assert len({*names, *collect(2)}) == 10


@pytest.mark.parametrize("side", [0, 1])
def test_a_run_that_needs_a_box_is_compared_with_a_plain_one(page, panel, serve, boxed, trained, side):
    runs = [trained, boxed] if side else [boxed, trained]
    page.goto(f"{serve(*runs)}#compare")
    field = panel.get_by_role("textbox", name="Extra input of boxed")
    expect(field).to_have_accessible_description(re.compile(r"\[left, top, right, bottom\].*knows bottom, left"))
    panel.get_by_label("Caption", exact=True).fill("a red circle")
    field.fill('{"box": [20, 30, 70, 90]}')
    press(panel)
    expect(page.get_by_role("alert")).to_contain_text(re.compile("^boxed: In the extra input.*not pixels"))
    field.fill(json.dumps(given := {"box": [0.2, 0.3, 0.7, 0.9]}))
    expect(page).to_have_url(re.compile(r"0\.9%5D"))  # until the browser has heard of it, it reloads the old address
    page.reload()
    own, plain = (panel.locator(".side").nth(number).locator(".tile").first for number in (side, 1 - side))
    for tile, run, options in ((own, boxed, {"given": given}), (plain, trained, {})):
        expected = mirrorlab.load(run).generate("a red circle", **options)
        expect(tile.locator("img")).to_have_attribute("src", address_of(expected))
    image, box = own.locator("img").bounding_box(), own.locator("rect").bounding_box()
    corner = [(box[axis] - image[axis]) / image["width"] for axis in "xy"]
    sides = [box[length] / image["width"] for length in ("width", "height")]
    assert [*corner, *sides] == pytest.approx([0.2, 0.3, 0.5, 0.6], abs=0.02)
    expect(plain.locator("rect")).to_have_count(0)


def test_a_round_trip_shows_its_box(page, panel, serve, boxed):
    page.goto(f"{serve(boxed)}#cycle?text=a+red+circle&rounds=2")
    expect(panel.locator(".tile rect")).to_have_count(2)


def assert_rated_with(page, address, answers, boxed, study, extras_of):
    """Answers one question, in which the image of `boxed` must come from the example's own extra input."""
    page.goto(f"{address}rate")
    page.get_by_role("textbox").fill("script")
    page.keyboard.press("Enter")
    expect(page.locator(".shown img")).to_have_count(2)
    shown = sources(page.locator(".shown img"))
    page.wait_for_timeout(450)  # an earlier answer would be ignored
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#count")).to_contain_text("2 of")
    (answer,) = read_answers(answers)
    row, extras = extras_of(answer.example)
    pipeline = open_pipeline(boxed, "cpu")
    prompts = pipeline.prompts.clean([answer.text], warn=False)
    (expected,) = pipeline.generation.images(prompts, [("rating", row)], extra_inputs=[ExtraInput(extras)])
    seen = Image.open(io.BytesIO(base64.b64decode(shown[answer.shown.index(study)].partition(",")[2])))
    assert seen.tobytes() == square(Image.fromarray(expected), answer.study.size).tobytes()


@pytest.mark.parametrize("source", ["run", "other"])
def test_a_run_that_needs_a_box_is_rated_with_each_scenes_own(page, serve, boxed, copied, source):
    runs = [boxed] if source == "run" else [copied, boxed]
    scenes = extended_scenes("place", 32, SCENES).splits["test"]
    by_id = {example.id: (row, example.extras) for row, example in enumerate(scenes)}
    assert_rated_with(page, serve(*runs), runs[0] / "ratings.jsonl", boxed, source, by_id.get)


def test_the_second_runs_boxes_are_read_from_the_data(page, serve, boxed, copied, folder, tmp_path):
    data = folder(count=80)
    subjects = subjects_of([open_pipeline(run, "cpu") for run in (copied, boxed)])
    studies = Studies(subjects, tmp_path / "unused.jsonl", data, 4)
    page.goto(f"{serve(copied, boxed, data=data)}rate")
    expect(page.locator("#obstacle")).to_contain_text("learns from a box or keypoints")
    expect(page.get_by_role("textbox")).to_be_hidden()

    _, *examples = studies.held_out.examples
    boxes = {example.id: (row / 16, 0.25, 0.75, 0.5) for row, example in enumerate(examples)}
    written = {example.image.path.name: {"box": boxes[example.id]} for example in examples}
    (data / "extras.json").write_text(json.dumps(written), encoding="utf-8")
    by_id = {name: (row, Extras((Region("object", box),))) for row, (name, box) in enumerate(boxes.items())}
    assert_rated_with(page, serve(copied, boxed, data=data), copied / "ratings.jsonl", boxed, "other", by_id.get)


@pytest.mark.slow
def test_two_runs_for_which_no_scenes_serve_are_not_rated(page, serve, boxed, train, tmp_path):
    page.goto(f"{serve(boxed, train(tmp_path / 'run', recipe='chatpainter', steps=1, settings=SMALL))}rate")
    expect(page.locator("#obstacle")).to_contain_text("both a box or keypoints and a dialog")


def test_only_a_study_with_extra_inputs_gets_a_new_fingerprint(boxed, trained, tmp_path):
    for run, same in ((trained, True), (boxed, False)):
        held_out = Studies(subjects_of([open_pipeline(run, "cpu")]), tmp_path / "ratings.jsonl", None, 4).held_out
        assert (held_out.fingerprint == key_of([(one.id, one.captions) for one in held_out.examples])) == same


def test_a_model_without_its_data_says_so_before_anybody_begins_to_rate(page, serve, copied):
    run = Run.open(copied)
    run.index.data.path = "moved away"
    run.save()
    page.goto(serve(copied))
    expect(page.get_by_role("link", name="Rate images")).to_have_count(0)
    page.get_by_role("link", name="Rating needs real images (--data)").click()
    expect(page.get_by_text("--data DATA")).to_be_visible()
    expect(page.get_by_role("textbox")).to_be_hidden()


def test_round_1_is_what_the_page_says_and_the_numbers_are_explained(page, panel, serve, latent):
    address, model = serve(latent), mirrorlab.load(latent)
    first = panel.get_by_alt_text("Round 1: image")
    page.goto(f"{address}#cycle?text=a+red+circle&rounds=1&layout=kept")
    expect(panel.locator(".result")).to_contain_text("Round 1 is generated from your caption.")
    expect(first).to_have_attribute("src", address_of(model.generate("a red circle")))
    panel.get_by_label("Or from an image").set_input_files(IMAGE)
    expect(panel.locator(".result")).to_contain_text("Round 1 is your image, reconstructed")
    expect(first).to_have_attribute("src", address_of(model.edit(IMAGE, "a blue square", strength=0)))

    fields = {"draw": "Guidance", "cycle": "Guidance", "edit": "Strength", "describe": "Beam"}
    for name, label in fields.items():
        page.goto(f"{address}#{name}")
        expect(panel.get_by_label(label)).to_have_accessible_description(re.compile(f"^{label} .{{40}}"))
        expect(panel.locator(".hint", has_text=label)).to_be_visible()
    panel.get_by_label("Image").set_input_files(IMAGE)
    expect(panel.get_by_text("not the probability that the caption is right")).to_contain_text("Confidence")


def test_the_menu_offers_the_captioners_that_are_served(page, panel, serve, trained):
    page.goto(f"{serve(trained)}#describe")
    expect(panel.locator(".who")).to_have_text("With micro")
    expect(panel.get_by_role("combobox")).to_have_count(0)
    page.goto(f"{serve(trained, STORED)}#describe?run=1")
    expect(panel.locator("option")).to_have_text(["micro, trained on “scenes”", "format-1, trained on “scenes”"])
    panel.get_by_label("Image").set_input_files(IMAGE)
    expect(panel.locator(".said")).to_have_text(mirrorlab.load(STORED).caption(IMAGE))
