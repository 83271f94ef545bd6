"""The playground, the rating page and the reports in Chromium. `page` fails on any dialog or foreign request."""

import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from mirrorlab.ratings.answers import read_answers

STORED = Path(__file__).parents[1] / "stored"
IMAGE = STORED / "format-1.png"
HOSTILE = "=1+1 <script>alert(1)</script><img src=x onerror=alert(2)>"
NAME = "=1+1 &lt;b&gt; {{7}}"  # what every system allows in a file's name
SMALL = {"scenes": 32, "report.write": False, "encoders.batch": 4, "caption.batch": 4}
DROP = """bytes => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], "<script>alert(1)</script>.png"));
  document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
}"""
expect.set_options(timeout=30_000)


def assert_sound(page):
    """Every image has loaded, no text became markup, and nothing sticks out, wide or narrow."""
    assert page.evaluate("Promise.all([...document.images].map(image => image.decode())).then(all => all.length)")
    assert page.locator("body script, img[src=x]").count() == 0
    for width in (340, 1280):
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def tab(page, name):
    page.get_by_role("tab", name=name).click()
    return page.get_by_role("tabpanel", name=name)


def submit(field, text):
    field.fill(text)
    field.press("Enter")


def begin(page, address, rater, study):
    page.goto(f"{address}rate")
    page.get_by_label(study).check()
    submit(page.get_by_role("textbox"), rater)


def test_drawing_by_keyboard_alone(page, serve, trained):
    page.goto(serve(trained))
    for key in ("Tab", "Tab", "ArrowLeft"):
        page.keyboard.press(key)
    expect(page.get_by_role("tabpanel")).to_contain_text("--compare RUN2")
    for key in ("Home", "Tab"):
        page.keyboard.press(key)
    page.keyboard.type("a red zebra circle\n")
    expect(page.locator(".warning")).to_have_text("The prompt: dropped the unknown 'zebra'.")
    expect(page.locator(".gallery img")).to_have_count(4)
    expect(page.locator(".stages figcaption")).to_have_text(["Stage 1, 8 px", "Stage 2, 16 px"])
    expect(page.locator(".words figcaption")).to_have_text(["a", "red", "circle"])
    for key in ("Tab",) * 5 + ("Enter",):
        page.keyboard.press(key)
    second = page.get_by_role("button", name="Image 2", pressed=True).locator("img").get_attribute("src")
    expect(page.get_by_alt_text("Stage 2")).to_have_attribute("src", second)
    assert_sound(page)
    submit(page.get_by_role("textbox"), "")
    expect(page.get_by_role("alert")).to_contain_text("empty")


def test_describing_a_dropped_image_with_a_word_to_include(page, serve):
    page.goto(serve(STORED / "format-1"))
    page.evaluate(DROP, list(b"no image"))
    expect(page.get_by_role("alert")).to_contain_text("<script>alert(1)</script>.png is damaged")
    page.evaluate(DROP, list(IMAGE.read_bytes()))
    expect(page.locator(".said")).to_have_text("picture with a white square")
    submit(page.get_by_role("textbox", name="Words to include"), "green")
    expect(page.locator(".said")).to_contain_text("green")
    expect(page.locator(".words figcaption")).to_have_text(page.locator(".said").inner_text().split())
    assert_sound(page)


def test_round_trips_from_an_image_and_from_a_hostile_text(page, serve, trained):
    page.goto(serve(trained))
    networks = tab(page, "Round trip")
    networks.get_by_label("Rounds").fill("2")
    networks.get_by_label("Or from an image").set_input_files(IMAGE)
    expect(networks.locator(".trip img")).to_have_count(3)
    submit(networks.get_by_label("From a caption"), HOSTILE)
    expect(networks.locator(".start")).to_have_text(HOSTILE)
    expect(networks.locator(".trip h3")).to_have_text(["Start", "Round 1", "Round 2"])
    assert_sound(page)


def test_comparing_with_a_run_that_has_no_captioner_and_no_word_attention(page, serve, trained, train, tmp_path):
    sizes = {"t2i.batch": 4, "t2i.sketch.batch": 4}
    plain = train(tmp_path / NAME, recipe="stackgan", stage="t2i", steps=1, settings=SMALL | sizes)
    page.goto(serve(plain, trained))
    expect(tab(page, "Describe")).to_contain_text("no captioner")
    submit(tab(page, "Compare").get_by_label("Caption"), "a red circle")
    sides = page.locator(".side")
    expect(sides.locator("h2")).to_have_text([NAME, "micro"])
    expect(sides.first).to_contain_text("no word attention")
    expect(sides.first.locator(".stages figcaption")).to_have_text(["Stage 1, 16 px", "Stage 2, 32 px"])
    expect(sides.last.locator(".words figcaption")).to_have_text(["a", "red", "circle"])
    assert_sound(page)


def test_a_captioning_run_opens_on_what_it_can_do(page, serve, trained, train, tmp_path):
    small = {"trunk.name": "small", "caption.width": 8, "caption.hidden": 8}
    page.goto(address := serve(train(tmp_path / "nic", recipe="nic", steps=1, settings=SMALL | small), trained))
    expect(page.get_by_role("tab", selected=True)).to_have_text("Describe")
    expect(tab(page, "Draw")).to_contain_text("no generator")
    tab(page, "Compare").get_by_label("Image").set_input_files(IMAGE)
    expect(page.locator(".side .description")).to_have_count(2)
    expect(page.locator(".side").first).to_contain_text("no attention over places")
    assert_sound(page)
    page.goto(f"{address}rate")
    expect(page.get_by_text("no images to rate")).to_be_visible()


def test_hostile_captions_stay_text_from_the_rating_page_to_the_reports(page, serve, train, folder, cli, tmp_path):
    data = folder(count=40, caption=lambda example: f"{HOSTILE} {example.label}")
    run = train(tmp_path / NAME, data, settings={"report.write": True})
    rival = shutil.copytree(STORED / "format-1", tmp_path / f"{NAME} too")
    begin(page, serve(run, rival, questions=2), HOSTILE, "matches the text")
    expect(page.locator("#text")).to_contain_text(HOSTILE)
    assert NAME not in page.locator("body").inner_text()
    assert_sound(page)
    page.keyboard.press("ArrowRight")
    expect(page.locator("#count")).to_have_text("2 of 2")
    page.get_by_alt_text("Left image").click()
    expect(page.get_by_text("All 2 of your answers are saved.")).to_be_visible()
    assert [answer.choice for answer in read_answers(run / "ratings.jsonl")] == ["right", "left"]

    page.goto((run / "report.html").as_uri())
    expect(page.locator("h1")).to_have_text(NAME)
    expect(page.locator(".trips b").first).to_contain_text(HOSTILE)
    expect(page.locator("#ratings td").first).to_contain_text(f"better than {NAME} too")
    expect(page.locator("#ratings td.n")).to_have_text([re.compile(r"\d%"), re.compile(r"\d – \d")])
    expect(page.locator("#ratings td .note")).to_contain_text("2 answers by 1 rater.")
    assert_sound(page)

    cli("report", run, "--out", tmp_path)
    page.goto((tmp_path / "comparison.html").as_uri())
    expect(page.locator("body")).to_contain_text(f"human_match_vs_run_{NAME} too")
    assert (tmp_path / "comparison.csv").read_text(encoding="utf-8-sig").splitlines()[1].startswith("'=1+1")


def test_a_rater_is_told_of_an_unsaved_answer_and_goes_on_after_a_reload(page, serve, copied):
    begin(page, address := serve(copied), "script", "Real or generated")
    page.get_by_role("button", name="Generated").dblclick(delay=150)
    expect(page.locator("#count")).to_have_text("2 of 4")
    page.route("**/api/**", lambda route: route.abort(), times=1)
    page.get_by_role("button", name="Real").click()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    begin(page, address, "script", "Real or generated")
    expect(page.locator("#count")).to_have_text("2 of 4")
    assert [answer.choice for answer in read_answers(copied / "ratings.jsonl")] == ["generated"]
    assert_sound(page)


@pytest.mark.parametrize("name", [NAME, "<img src=x onerror=alert(1)>"])
def test_the_attention_page(page, cli, tmp_path, name):
    try:
        picture = shutil.copy(IMAGE, tmp_path / f"{name}.png")
    except OSError:
        pytest.skip("this system allows no such file name")
    cli("caption", picture, "--model", STORED / "format-1", "--attention", tmp_path / "attention.html")
    page.goto((tmp_path / "attention.html").as_uri())
    expect(page.locator("figcaption")).to_have_text(["picture", "with", "a", "white", "square"])
    expect(page.locator("p")).to_contain_text(name)
    assert_sound(page)
