// The page's state: the chosen model, and an item for each file.
import { answer, listModels, useKey } from "./api.js";
import { card } from "./cards.js";
import { asCsv } from "./csv.js";

const AT_ONCE = 4;
const byId = (id) => document.getElementById(id);
const waiting = [];
let models = [];
let items = [];
let sending = 0;

const chosenModel = () => models[byId("model").selectedIndex];
const isDone = (item) => Boolean(item.reply || item.error);

function ranked() {
  const order = (item) => item.reply?.score ?? (item.error ? -Infinity : -Number.MAX_VALUE);
  return items.toSorted((first, second) => order(second) - order(first) || 0);
}

function showProblem(text) {
  Object.assign(byId("problem"), { hidden: !text, textContent: text });
}

function refresh() {
  const list = byId("results");
  const cards = ranked().map((item, index) => {
    const hidden = item.reply?.score === undefined;
    Object.assign(item.card.querySelector(".rank"), { hidden, textContent: index + 1 });
    return item.card;
  });
  const kept = new Set(cards);
  for (const old of [...list.children]) if (!kept.has(old)) old.remove();
  // Only cards that are out of place move, so that the keyboard's focus stays where it is.
  cards.forEach((made, index) => list.children[index] === made || list.insertBefore(made, list.children[index]));

  const done = items.filter(isDone).length;
  const failed = items.filter((item) => item.error).length;
  const outcome = `${done - failed} done, best first${failed ? `; ${failed} failed` : ""}.`;
  byId("status").textContent = done < items.length ? `${done} of ${items.length}…` : done ? outcome : "";
  byId("actions").hidden = !items.length;
}

async function sendWaiting() {
  sending += 1;
  while (waiting.length) {
    const item = waiting.shift();
    try {
      item.reply = await answer(item.model, item.file, item.comments);
    } catch (error) {
      item.error = error.message;
      if (error.status === 401) byId("key-form").hidden = false;
    }
    item.card = card(item);
    refresh();
  }
  sending -= 1;
}

function add(files) {
  const model = chosenModel();
  if (!model) return;
  const typed = model.reads_comments ? byId("comment").value.split("\n") : [];
  const comments = typed.map((line) => line.trim()).filter(Boolean);
  for (const file of files) {
    const item = { file, model, comments, preview: URL.createObjectURL(file) };
    item.card = card(item);
    items.push(item);
    waiting.push(item);
  }
  refresh();
  while (sending < AT_ONCE && waiting.length) sendWaiting();
}

function clear() {
  const files = items.map((item) => item.file);
  for (const item of items) URL.revokeObjectURL(item.preview);
  items = [];
  waiting.length = 0;
  byId("rescore").hidden = true;
  refresh();
  return files;
}

function describeModel() {
  const { attributes, routes, reads_comments: reads, rollout_error: stuck } = chosenModel();
  const what = attributes ? `Rates ${attributes.join(", ")}.` : "Gives each image a score.";
  byId("about").textContent = routes.includes("score") ? what : "Writes a comment for each image.";
  byId("comment-field").hidden = !reads;
  showProblem(stuck);
}

async function connect(keyWasTyped) {
  try {
    models = await listModels();
  } catch (error) {
    const needsKey = error.status === 401 && !error.message.includes("only its own machine");
    byId("key-form").hidden = !needsKey;
    showProblem(needsKey && !keyWasTyped ? "" : error.message);
    if (needsKey) byId("key").focus();
    return;
  }
  const label = ({ model, version }) => (version ? `${model}, version ${version}` : model);
  byId("model").replaceChildren(...models.map((model) => new Option(label(model), model.model)));
  [byId("key-form").hidden, byId("controls").hidden] = [true, false];
  describeModel();
  if (keyWasTyped) byId("model").focus();
}

byId("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  useKey(byId("key").value.trim());
  connect(true);
});
byId("model").addEventListener("change", () => {
  describeModel();
  add(clear());
});
byId("files").addEventListener("change", ({ target }) => {
  add([...target.files]);
  target.value = "";
});
byId("comment").addEventListener("input", () => (byId("rescore").hidden = !items.length));
byId("rescore").addEventListener("click", () => add(clear()));
byId("clear").addEventListener("click", () => {
  clear();
  byId("files").focus();
});
byId("download").addEventListener("click", () => {
  const href = URL.createObjectURL(asCsv(ranked().filter(isDone)));
  Object.assign(document.createElement("a"), { href, download: "kallos-scores.csv" }).click();
});
for (const name of ["dragover", "dragleave", "drop"]) {
  window.addEventListener(name, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", name === "dragover");
    if (name === "drop") add([...event.dataTransfer.files]);
  });
}

connect(false);
