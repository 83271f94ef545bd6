// Each view asks the server, and returns what to show.

import { element, paragraph, post, reporting } from "./common.js";

const block = (className, ...children) => element("div", { className }, ...children);
const heading = (text) => element("h3", {}, text);
const warnings = (reply) => reply.warnings.map((text) => paragraph("warning", text));
const figure = (src, alt, ...caption) =>
  element("figure", {}, element("img", { src, alt }), element("figcaption", {}, ...caption));
const wordMaps = (words) => block("words", words.map(([word, src]) => figure(src, `Attention for ${word}`, word)));

function explanation({ stages, attention }) {
  const pictures = stages.map(({ src, size }, at) => figure(src, `Stage ${at + 1}`, `Stage ${at + 1}, ${size} px`));
  const maps = attention.flatMap(({ size, words }) => [
    attention.length > 1 && paragraph("note", `On the ${size} × ${size} grid`),
    wordMaps(words),
  ]);
  return block(
    "explanation",
    block("", heading("Stages"), block("stages", pictures)),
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
    element("button", { onclick: () => choose(copy) }, element("img", { src, alt: `Image ${copy + 1}` })),
  );

  function choose(copy) {
    buttons.forEach((button, at) => button.setAttribute("aria-pressed", at === copy));
    return reporting(status, async () => {
      const explained = await post("explain", { ...fields, copy });
      if (buttons[copy].getAttribute("aria-pressed") === "true") details.replaceChildren(explanation(explained));
    });
  }

  await choose(0);
  return block("", warnings(reply), paragraph("said", reply.prompt), block("gallery", buttons), details, status);
}

export async function description(fields) {
  const reply = await post("describe", fields);
  const { src, size } = reply.picture;
  const said = block(
    "attention",
    paragraph("said", reply.caption),
    paragraph("note", `Confidence ${reply.confidence.toFixed(2)}`),
    heading("Where it looks for each word"),
    reply.words.length ? wordMaps(reply.words) : paragraph("note", "This captioner gives no attention over places."),
  );
  return block("", warnings(reply), block("description", figure(src, "Your image", `As seen, at ${size} px`), said));
}

export async function roundTrip(fields) {
  const reply = await post("cycle", fields);
  const step = (title, picture, text) =>
    element(
      "li",
      {},
      heading(title),
      picture && element("img", { src: picture.src, alt: `${title}: image` }),
      paragraph(picture ? "" : "start", text),
    );
  const rounds = reply.rounds.map(({ picture, caption }, at) => step(`Round ${at + 1}`, picture, caption));
  return block(
    "",
    warnings(reply),
    paragraph("note", "Each image is drawn from the caption before it, and then described."),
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
