// Asking and answering. The page moves on only once the server has the answer on disk.

import { get, picture, post, release, useKey } from "./api.js";
import { byId, counted, element, tell } from "./dom.js";
import { showProgress, wirePanel } from "./panel.js";

const MS_BETWEEN_POLLS = 1000;
const [NO_KEY, OUT_OF_DATE, UNUSABLE] = [401, 409, 410];

let state = null;
// The question whose images are on screen. No other can be answered.
let shown = null;
let isBusy = false;
let isLost = false;
// Each waiting question's pictures, as a promise, by its id.
const loading = new Map();
const buttonsByKey = new Map();

function choices() {
  if (state.pairs) {
    const isStacked = matchMedia("(orientation: portrait)").matches;
    return isStacked ? [
      { value: 1, label: "Top", hint: "key ↑", keys: ["arrowup", "arrowleft"] },
      { value: 0.5, label: "Equal", hint: "key =", keys: ["="] },
      { value: 0, label: "Bottom", hint: "key ↓", keys: ["arrowdown", "arrowright"] },
    ] : [
      { value: 1, label: "Left", hint: "key ←", keys: ["arrowleft"] },
      { value: 0.5, label: "Equal", hint: "key ↓", keys: ["arrowdown", "="] },
      { value: 0, label: "Right", hint: "key →", keys: ["arrowright"] },
    ];
  }
  const [low, high] = state.scale;
  return Array.from({ length: high - low + 1 }, (_, step) => {
    const value = low + step;
    const key = value < 10 ? `${value}` : low > 0 ? "0" : "x";
    const hint = { [low]: "worst", [high]: "best", 10: `best (${key.toUpperCase()})` }[value];
    return { value, label: `${value}`, hint: hint ?? "", keys: [key] };
  });
}

const labelOf = (value) => choices().find((choice) => choice.value === value).label;

function buildDesk() {
  buttonsByKey.clear();
  for (const key of ["u", "backspace"]) buttonsByKey.set(key, byId("undo"));
  buttonsByKey.set("s", byId("skip"));
  byId("answers").replaceChildren(...choices().map(({ value, label, hint, keys }) => {
    const button = element("button", { type: "button" }, label, element("small", { ariaHidden: "true" }, hint));
    button.onclick = () => answer(value, button);
    for (const key of keys) buttonsByKey.set(key, button);
    return button;
  }));
  document.body.classList.toggle("pairs", state.pairs);
  byId("where").textContent = [`${state.folder} → ${state.table}`, state.rater].filter(Boolean).join(" · ");
  byId("name").value ||= state.model_name;
  byId("saved").textContent ||= state.pairs ? "Which is better?" : "How good is it?";
  byId("desk").hidden = byId("model").hidden = false;
  byId("key-form").hidden = true;
}

function picturesOf(question) {
  if (!loading.has(question.id)) {
    const pictures = Promise.all(question.images.map((image) => picture(image)));
    // The failure is met again, and dealt with, if the question's turn comes.
    pictures.catch(() => loading.delete(question.id));
    loading.set(question.id, pictures);
  }
  return loading.get(question.id);
}

async function show(next) {
  state = next;
  const [question] = state.questions;
  byId("count").textContent = counted(state.answers, state.pairs ? "choice" : "rating");
  byId("undo").disabled = !state.last;
  if (shown?.id !== question?.id) {
    shown = null;
    byId("stage").replaceChildren();
  }
  for (const [id, pictures] of loading) {
    if (state.questions.some((waiting) => waiting.id === id)) continue;
    loading.delete(id);
    pictures.then((images) => images.forEach(release), () => {});
  }
  if (question) {
    let images;
    try {
      images = await picturesOf(question);
    } catch (failure) {
      if (failure.status !== UNUSABLE) throw failure;
      return show(await get("state"));
    }
    if (state.pairs) images.forEach((image, at) => (image.onclick = () => answer(1 - at)));
    byId("stage").replaceChildren(...images);
    shown = question;
    // After this picture is painted, so that fetching the next ones does not hold it up.
    requestAnimationFrame(() => setTimeout(() => state.questions.forEach(picturesOf)));
  }
  byId("names").textContent = question?.images.map((image) => image.name).join("  ·  ") ?? "";
  for (const button of [byId("skip"), ...byId("answers").children]) button.disabled = !question;
  const skipped = state.skipped ? ` The ${state.skipped} that you skipped will come again next time.` : "";
  tell("finished", question ? null : `Nothing is left to ask. Your answers are in ${state.table}.${skipped}`);
}

// One thing at a time. A key that is pressed meanwhile would be about an image not yet seen.
async function act(work, ifItFails = "") {
  if (isBusy) return;
  isBusy = true;
  try {
    await work();
    isLost = false;
    tell("trouble", null);
  } catch (failure) {
    byId("saved").textContent = "";
    isLost = !failure.status;
    if (failure.status === NO_KEY) askForKey(failure);
    else if (failure.status !== OUT_OF_DATE) tell("trouble", `${shown ? ifItFails : ""} ${failure.message}`);
    else {
      await load().catch(() => (isLost = true));
      tell("trouble", "This page was out of date, so that was not taken. Here is the current question.");
    }
  } finally {
    isBusy = false;
  }
}

function answer(value, button) {
  if (!shown) return;
  act(async () => {
    button?.classList.add("pressed");
    const sent = post("answer", { question: shown.id, value });
    const next = await sent.finally(() => button?.classList.remove("pressed"));
    byId("saved").textContent = value === null ? "Skipped" : `Saved: ${labelOf(value)}`;
    await show(next);
  }, "That answer is not confirmed.");
}

function undo() {
  act(async () => {
    const { id, value } = state.last;
    await show(await post("undo", { question: id }));
    byId("saved").textContent = value === null ? "Took back the skip" : `Took back: ${labelOf(value)}`;
  }, "The undo is not confirmed.");
}

async function load() {
  state = await get("state");
  buildDesk();
  await show(state);
}

function askForKey(failure) {
  byId("key-form").hidden = false;
  byId("desk").hidden = byId("model").hidden = true;
  byId("key").focus();
  tell("trouble", sessionStorage.getItem("key") && `Locked: ${failure.message}.`);
}

async function poll() {
  if (isLost) await act(load);
  if (state && byId("key-form").hidden) {
    await get("progress").then(
      (progress) => showProgress(progress, state),
      (failure) => {
        isLost = true;
        tell("trouble", failure.message);
      },
    );
  }
  setTimeout(poll, MS_BETWEEN_POLLS);
}

document.onkeydown = (event) => {
  if (event.repeat || event.altKey || event.target.matches("input") || byId("best").open) return;
  const key = event.key.toLowerCase();
  // On some keyboards the digits need Shift, so their places count too.
  const digit = event.code.match(/^Digit(\d)$/)?.[1];
  const isCommand = event.ctrlKey || event.metaKey;
  const button = isCommand ? key === "z" && byId("undo") : (buttonsByKey.get(key) ?? buttonsByKey.get(digit));
  if (!button || byId("desk").hidden) return;
  event.preventDefault();
  button.click();
};
byId("undo").onclick = undo;
byId("skip").onclick = () => answer(null);
byId("key-form").onsubmit = (event) => {
  event.preventDefault();
  useKey(byId("key").value.trim());
  byId("key").blur();
  act(load);
};
matchMedia("(orientation: portrait)").onchange = () => state?.pairs && act(load);
// Showing the best changes which questions wait.
wirePanel(() => act(load));
await act(load);
poll();
