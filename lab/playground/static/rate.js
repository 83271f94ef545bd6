// The rating page. It is never told where a picture came from.

import { element, post, reporting } from "./common.js";

const STUDIES = {
  match: { title: "Which picture matches the text better?", choices: ["Left", "Right"] },
  hype: { title: "Is this picture real or generated?", choices: ["Real", "Generated"] },
};
const [welcome, question, thanks] = ["welcome", "question", "thanks"].map((id) => document.getElementById(id));
const buttons = [...question.querySelectorAll(".choices button")];
let rater, kind, token;
let waiting = false;

function reveal(part) {
  if (!part.hidden) return;
  for (const one of [welcome, question, thanks]) one.hidden = one !== part;
  part.querySelector("h2").focus();
}

// Pictures are decoded first, so that they appear together.
async function showQuestion({ done, total, text, pictures }) {
  const { title, choices } = STUDIES[kind];
  const pair = pictures.length > 1;
  const images = pictures.map((src, side) =>
    element("img", { src, alt: pair ? `${choices[side]} image` : "Image", onclick: pair ? () => answer(side) : null }),
  );
  await Promise.all(images.map((image) => image.decode()));
  question.querySelector("#count").textContent = `${done + 1} of ${total}`;
  Object.assign(question.querySelector("progress"), { max: total, value: done });
  question.querySelector("h2").textContent = title;
  Object.assign(question.querySelector("#text"), { textContent: text, hidden: !pair });
  question.querySelector(".shown").replaceChildren(...images);
  buttons.forEach((button, side) => (button.querySelector("span").textContent = choices[side]));
  reveal(question);
}

function showThanks({ total }) {
  thanks.querySelector("p").textContent = `All ${total} of your answers are saved.`;
  reveal(thanks);
}

async function send(fields) {
  if (waiting) return;
  waiting = true;
  await reporting(document.querySelector(".status"), async () => {
    const reply = await post(`rate/${kind}`, { rater, ...fields });
    await (reply.token ? showQuestion(reply) : showThanks(reply));
    token = reply.token;
  });
  waiting = false;
}

const answer = (side) => send({ token, choice: STUDIES[kind].choices[side].toLowerCase() });

welcome.onsubmit = (event) => {
  event.preventDefault();
  if (!waiting) ({ rater, kind } = Object.fromEntries(new FormData(welcome)));
  send({});
};
// The second click of a double click, or a held key, would answer a question that nobody has looked at.
question.addEventListener("click", (event) => event.detail > 1 && event.stopPropagation(), { capture: true });
buttons.forEach((button, side) => (button.onclick = () => answer(side)));
document.onkeydown = (event) => {
  if (question.hidden || event.altKey || event.ctrlKey || event.metaKey) return;
  const side = ["ArrowLeft", "ArrowRight"].indexOf(event.key);
  if (event.repeat && event.key === "Enter") event.preventDefault();
  if (side >= 0 && !event.repeat) answer(side);
};
