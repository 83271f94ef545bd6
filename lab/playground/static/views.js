// Each view asks the server, and returns what to show.

import { element, paragraph, post, reporting } from "./common.js";

const block = (className, ...children) => element("div", { className }, ...children);
const heading = (text) => element("h3", {}, text);
const warnings = (reply) => reply.warnings.map((text) => paragraph("warning", text));
const unfamiliar = (reply) =>
  reply.unfamiliar && paragraph("warning", "Your image is unlike this model's training images, so its caption may be wrong.");
const fileName = (name) => `${name.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-").slice(0, 100)}.png`;
const saver = (src, name, ...children) =>
  element("a", { href: src, download: fileName(name), title: "Save this image" }, ...children);
const savable = (src, alt) => saver(src, alt, element("img", { src, alt }));
const figure = (src, alt, ...caption) => element("figure", {}, savable(src, alt), element("figcaption", {}, ...caption));
const wordMaps = (words) => block("words", words.map(([word, src]) => figure(src, `Attention for ${word}`, word)));

function explanation(copy, { stages, attention }) {
  const pictures = stages.map(({ src, size }, at) => figure(src, `Stage ${at + 1}`, `Stage ${at + 1}, ${size} px`));
  const maps = attention.flatMap(({ size, words }) => [
    attention.length > 1 && paragraph("note", `On the ${size} × ${size} grid`),
    wordMaps(words),
  ]);
  return block(
    "explanation",
    block("", heading(`Stages of image ${copy + 1}`), block("stages", pictures)),
    block(
      "attention",
      heading("Where it draws each word"),
      maps.length ? maps : paragraph("note", "This generator has no word attention."),
    ),
  );
}

export async function drawing(fields) {
  const reply = await post("draw", fields);
  const [status, details] = [block("status"), block("details")];
  const buttons = reply.pictures.map(({ src }, copy) =>
    element("button", { onclick: () => reveal(copy) }, element("img", { src, alt: `Image ${copy + 1}` })),
  );
  const tiles = reply.pictures.map(({ src }, copy) =>
    block("tile", buttons[copy], saver(src, `seed ${fields.seed} image ${copy + 1} ${reply.prompt}`, "Save")),
  );

  function choose(copy) {
    buttons.forEach((button, at) => button.setAttribute("aria-pressed", at === copy));
    details.style.minHeight = `${details.offsetHeight}px`; // so that the page does not jump
    details.replaceChildren();
    return reporting(status, async () => {
      const explained = await post("explain", { ...fields, copy });
      if (buttons[copy].getAttribute("aria-pressed") === "true") details.replaceChildren(explanation(copy, explained));
    });
  }

  async function reveal(copy) {
    await choose(copy);
    (status.hasChildNodes() ? status : details).scrollIntoView({ block: "nearest" });
  }

  await choose(0);
  return block("", warnings(reply), paragraph("said", reply.prompt), block("gallery", tiles), status, details);
}

export async function description(fields) {
  const reply = await post("describe", fields);
  const { src, size } = reply.picture;
  const said = block(
    "attention",
    paragraph("said", reply.caption),
    unfamiliar(reply),
    paragraph("note", `Confidence ${reply.confidence.toFixed(2)}`),
    heading("Where it looks for each word"),
    reply.words.length ? wordMaps(reply.words) : paragraph("note", "This captioner gives no attention over places."),
  );
  return block("", warnings(reply), block("description", figure(src, "Your image", `As seen, at ${size} px`), said));
}

export async function editing(fields) {
  const reply = await post("edit", fields);
  const step = (title, { src }, name) => element("li", {}, heading(title), savable(src, name));
  return block(
    "",
    warnings(reply),
    paragraph("note", "It redraws the central square from a small code, which holds the layout and rough colours."),
    element(
      "ol",
      { className: "trip" },
      step("Your image", reply.picture, "Your image"),
      step("Redrawn", reply.redrawn, "Redrawn"),
      step("Edited", reply.edited, fields.text),
    ),
  );
}

export async function roundTrip(fields) {
  const reply = await post("cycle", fields);
  const step = (title, picture, text) =>
    element(
      "li",
      {},
      heading(title),
      picture && savable(picture.src, `${title}: image`),
      paragraph(picture ? "" : "start", text),
    );
  const marked = (changes) => changes.flatMap(([words, changed]) => [changed ? element("mark", {}, words) : words, " "]);
  const rounds = reply.rounds.map(({ picture, changes }, at) => step(`Round ${at + 1}`, picture, marked(changes)));
  const ending = reply.settled
    ? `It settled in round ${reply.settled}: that image is described as it was asked for, so later rounds repeat it.`
    : "It has not settled: the last caption differs from the one before.";
  return block(
    "",
    warnings(reply),
    unfamiliar(reply),
    paragraph("note", "Each image is drawn from the caption before it, and then described. New words are marked."),
    paragraph("ending", ending),
    element("ol", { className: "trip" }, step("Start", reply.picture, reply.text), rounds),
  );
}

export async function comparison(fields) {
  const view = "picture" in fields || !("text" in fields) ? description : drawing;
  const sides = [...document.querySelectorAll(".runs b")].map(async (name, run) =>
    block("side", element("h2", {}, name.textContent), await view({ ...fields, run })),
  );
  return block("sides", await Promise.all(sides));
}
