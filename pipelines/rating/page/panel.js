// The model's side of the page: its figures, the folder's best, and registering it.

import { picture, post, release } from "./api.js";
import { byId, counted, element, tell } from "./dom.js";

const TRENDS = {
  rising: "Yes. It is clearly better than with half as many.",
  level: "Only a little. It is about as good as with half as many.",
  unclear: "Not clear yet. Keep going.",
};

export function showProgress({ images, images_read: read, unusable, figures, problem }, { pairs }) {
  tell("no-model", problem && `There is no model, so images come at random. Your answers are still saved. ${problem}`);
  const reading = byId("reading");
  if (read) Object.assign(reading, { max: images, value: read });
  else reading.removeAttribute("value");
  reading.hidden = read === images || Boolean(problem);
  const all = counted(images, "image");
  const progress = read === images || problem ? `${all}.`
    : read ? `The model has read ${read.toLocaleString("en")} of ${all}.`
    : `${all}. The model is loading, and you can start.`;
  tell("read", progress + (unusable ? ` ${unusable} could not be opened. The terminal says which.` : ""));
  showFigures(figures, pairs ? "pair" : "image");
}

function showFigures(figures, noun) {
  const isKnown = (figures?.value ?? null) !== null;
  byId("figure").hidden = byId("growth").hidden = !isKnown;
  byId("towards").hidden = isKnown || !figures;
  if (!isKnown) {
    const lacking = figures ? figures.needed - figures.tested : 0;
    if (figures) Object.assign(byId("towards"), { max: figures.needed, value: figures.tested });
    const wait = lacking > 0 ? `The first figure needs ${lacking} more of those.`
      : figures ? "The first figure needs answers that differ." : "";
    return tell("basis", `Some ${noun}s are drawn at random, to test the model fairly. ${wait}`);
  }
  const isShare = figures.metric === "accuracy";
  const written = (value) => (isShare ? `${Math.round(100 * value)}%` : value.toFixed(2));
  tell("value", written(figures.value));
  tell("range", `likely ${figures.interval.map(written).join(" to ")}`);
  const meaning = isShare ? "How often it picks as you did (50% is chance)" : "Rank correlation (0 is chance, 1 is perfect)";
  tell("basis", `${meaning}, on ${counted(figures.tested, `random ${noun}`)}, each left out of the fit that predicted it.`);
  tell("trend", TRENDS[figures.trend]);
  drawCurve(figures.curve, written);
}

function drawCurve(curve, written) {
  const svg = byId("curve");
  const shape = (tag, attributes, text = "") => {
    const made = document.createElementNS(svg.namespaceURI, tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    made.textContent = text;
    return made;
  };
  const values = curve.map(([, value]) => value);
  // At least this much height, so that noise does not look like a climb.
  const top = Math.max(...values), span = Math.max(0.3, top - Math.min(...values));
  const points = values.map((value, at) => [30 + (200 * at) / Math.max(curve.length - 1, 1), 22 + (50 * (top - value)) / span]);
  svg.replaceChildren(shape("polyline", { points: points.join(" ") }), ...points.flatMap(([x, y], at) => [
    shape("circle", { cx: x, cy: y, r: 3.5 }),
    shape("text", { x, y: y - 9 }, written(values[at])),
    shape("text", { x, y: 92 }, curve[at][0]),
  ]), shape("text", { x: 130, y: 107 }, "answers learned from"));
  svg.ariaLabel = curve.map(([answers, value]) => `${written(value)} from ${answers} answers`).join(", ");
}

function note(id, text, className) {
  Object.assign(byId(id), { textContent: text, className });
}

async function whileBusy(button, noteId, waiting, work) {
  if (button.ariaBusy === "true") return;
  button.ariaBusy = "true";
  note(noteId, waiting, "quiet");
  await work().catch((failure) => note(noteId, failure.message, "problem"));
  button.ariaBusy = "false";
}

async function showBest() {
  byId("gallery").querySelectorAll("img").forEach(release);
  byId("gallery").replaceChildren();
  const { best } = await post("best", {}, { isSlow: true });
  const images = await Promise.all(best.map((image) => picture(image, true).catch(() => "")));
  byId("gallery").replaceChildren(...best.map(({ name, rating }, at) => element(
    "li", {}, images[at], element("strong", {}, `${at + 1}. `), name,
    element("span", { className: "quiet" }, rating === null ? "" : ` · you gave ${rating}`),
  )));
  note("best-note", "Of the images that the model has read. Seeing their rank could sway you, so these are now asked about last.", "quiet");
}

async function register() {
  const { name, version, champion, gate } = await post("register", { name: byId("name").value.trim() }, { isSlow: true });
  note("registered", `Registered. ${gate}`, "");
  byId("registered").append(element("code", {}, `kallos score ${champion ? name : `${name}/${version}`} FOLDER`));
}

export function wirePanel(afterBest) {
  byId("show-best").onclick = async ({ target }) => {
    byId("best").showModal();
    await whileBusy(target, "best-note", "Ranking the folder…", showBest);
    afterBest();
  };
  byId("register").onsubmit = (event) => {
    event.preventDefault();
    // The keys must rate again, and not type into the name.
    byId("name").blur();
    whileBusy(event.target.querySelector("button"), "registered", "Training and saving. You can go on rating.", register);
  };
}
