// The page's controls, and keeping what it shows in step with the batch.
import { ServerError, listModels, useKey } from "./api.js";
import { Batch } from "./batch.js";
import { card } from "./cards.js";
import { asCsv } from "./csv.js";
import { chosen, dropped } from "./files.js";

const byId = (id) => document.getElementById(id);
const cards = new WeakMap();
const batch = new Batch(showSoon);
let isShowDue = false;
let connection = 0;

const sortedBy = () => byId("sort").value;
const isDescending = () => !batch.model.attributes || byId("direction").selectedIndex === 0;
const typedComments = () => byId("comment").value.split("\n").map((line) => line.trim()).filter(Boolean);

// Scores first, then what is still waiting, then what failed.
function ranked() {
  const [attribute, sign] = [sortedBy(), isDescending() ? -1 : 1];
  const keyed = batch.items.map((item) => {
    const { reply, error } = batch.outcome(item) ?? {};
    const value = (attribute ? reply?.attributes[attribute] : reply?.score) ?? 0;
    return { item, group: reply ? 0 : error ? 2 : 1, value: sign * value };
  });
  return keyed.sort((a, b) => a.group - b.group || a.value - b.value).map(({ item }) => item);
}

function cardOf(item, index) {
  const outcome = batch.outcome(item);
  const shows = [batch.question(item), Boolean(outcome), sortedBy()].join();
  if (cards.get(item)?.shows !== shows) cards.set(item, { shows, made: card(batch, item, sortedBy()) });
  const { made } = cards.get(item);
  const [rank, textContent] = [made.querySelector(".rank"), outcome?.reply?.score === undefined ? "" : `${index + 1}`];
  if (rank.textContent !== textContent) Object.assign(rank, { hidden: !textContent, textContent });
  return made;
}

function showCards() {
  const [list, wanted] = [byId("results"), ranked().map(cardOf)];
  const kept = new Set(wanted);
  for (const old of [...list.children]) if (!kept.has(old)) old.remove();
  // Only cards that are out of place move, so that the keyboard's focus stays where it is.
  let next = list.firstElementChild;
  for (const made of wanted) {
    if (made === next) next = next.nextElementSibling;
    else list.insertBefore(made, next);
  }
}

function order() {
  if (!batch.model.routes.includes("score")) return "";
  // Some attributes, such as chaos, are no better for being high.
  if (!batch.model.attributes) return ", best first";
  return `, ${isDescending() ? "highest" : "lowest"} ${sortedBy() || "mean"} first`;
}

function showProgress() {
  const outcomes = batch.items.map((item) => batch.outcome(item)).filter(Boolean);
  const [done, total] = [outcomes.length, batch.items.length];
  const failed = outcomes.filter(({ error }) => error).length;
  const finished = total ? `${done - failed} done${order()}${failed ? `; ${failed} failed` : ""}.` : "";
  const partial = batch.trouble ? `Paused at ${done} of ${total}.` : `${done} of ${total}…`;
  byId("status").textContent = done < total ? partial : finished;
  Object.assign(byId("progress"), { hidden: done === total, max: total || 1, value: done });
  byId("download").textContent = done < total ? "Download CSV (partial)" : "Download CSV";
  byId("actions").hidden = !total;
  const typed = typedComments().join("\n");
  byId("rescore").hidden = batch.items.every((item) => item.comments.join("\n") === typed);
}

function showTrouble() {
  const { trouble, model, items } = batch;
  const kept = trouble && items.length ? " Scoring is paused, and the results so far are kept." : "";
  const text = `${trouble?.message ?? model?.rollout_error ?? ""}${kept}`;
  if (byId("problem").textContent !== text) byId("problem").textContent = text;
  byId("banner").hidden = !text;
  byId("retry").hidden = !trouble || Boolean(trouble.needsKey);
  if (trouble?.needsKey) askForKey();
}

function askForKey() {
  if (!byId("key-form").hidden) return;
  byId("key-form").hidden = false;
  byId("key").focus();
}

// Replies can come faster than thousands of cards can be sorted, so each showing takes in several.
function showSoon() {
  if (isShowDue) return;
  isShowDue = true;
  setTimeout(() => {
    isShowDue = false;
    showTrouble();
    if (!batch.model) return;
    showCards();
    showProgress();
  }, batch.items.length / 10);
}

function describe(model) {
  const { attributes, routes } = model;
  const what = attributes ? `Rates ${attributes.join(", ")}.` : "Gives each image a score.";
  byId("about").textContent = routes.includes("score") ? what : "Writes a comment for each image.";
  byId("comment-field").hidden = !model.reads_comments;
  const before = sortedBy();
  const choices = (attributes ?? []).map((name) => new Option(`By ${name}`, name, false, name === before));
  byId("sort").replaceChildren(new Option("By the mean of all", ""), ...choices);
  byId("sorting").hidden = !attributes;
}

function listChoices(models, name) {
  const label = ({ model, version }) => (version ? `${model}, version ${version}` : model);
  const options = models.map((model) => new Option(label(model), model.model));
  if (!models.some(({ model }) => model === name)) {
    options.push(Object.assign(new Option(`${name}, no longer served`, name), { disabled: true }));
  }
  byId("model").replaceChildren(...options);
  byId("model").value = name;
}

// The server is asked before anything changes, so that an outage leaves the results as they are.
async function connect({ name = batch.model?.model, key, comments } = {}) {
  const mine = ++connection;
  try {
    if (key !== undefined) useKey(key);
    byId("retry").ariaBusy = "true";
    const models = await listModels();
    if (mine !== connection) return;
    const model = models.find((each) => each.model === name) ?? (batch.items.length ? null : models[0]);
    listChoices(models, model?.model ?? batch.model.model);
    [byId("key-form").hidden, byId("controls").hidden] = [true, false];
    if (key !== undefined) byId("model").focus();
    if (!model) throw new ServerError(`the server no longer has ${name}. Choose another model`);
    if (comments) for (const item of batch.items) item.comments = comments;
    describe(model);
    batch.resume(model);
  } catch (error) {
    if (mine !== connection) return;
    if (batch.model) byId("model").value = batch.model.model;
    if (error.needsKey && key === undefined && !batch.model) askForKey();
    else batch.pause(error);
  } finally {
    if (mine === connection) byId("retry").ariaBusy = "false";
  }
}

// Images that are added just after a change of model wait for it.
let connecting = connect();
const reconnect = (changes) => (connecting = connect(changes));

async function add({ found, skipped }) {
  await connecting;
  if (!batch.model) return;
  const passedOver = skipped ? `Passed over ${skipped} ${skipped === 1 ? "file that is" : "files that are"} hidden or not an image.` : "";
  const textContent = `${found.length ? "" : "No images were found. "}${passedOver}`;
  Object.assign(byId("skipped"), { hidden: !textContent, textContent });
  batch.add(found, batch.model.reads_comments ? typedComments() : []);
}

function download() {
  const [items, done] = [ranked(), batch.items.filter((item) => batch.outcome(item)).length];
  const partial = done < items.length ? `-partial-${done}-of-${items.length}` : "";
  const href = URL.createObjectURL(asCsv(batch, items));
  Object.assign(document.createElement("a"), { href, download: `kallos-scores${partial}.csv` }).click();
}

const on = (id, event, handle) => byId(id).addEventListener(event, handle);
on("key-form", "submit", (event) => {
  event.preventDefault();
  reconnect({ key: byId("key").value.trim() });
});
on("retry", "click", () => reconnect());
on("model", "change", ({ target }) => reconnect({ name: target.value }));
on("rescore", "click", () => reconnect({ comments: typedComments() }));
on("choose-folder", "click", () => byId("folder").click());
on("download", "click", download);
for (const id of ["comment", "sort", "direction"]) on(id, "input", showSoon);
for (const id of ["files", "folder"]) {
  on(id, "change", ({ target }) => {
    add(chosen(target));
    target.value = "";
  });
}
on("clear", "click", () => {
  batch.clear();
  byId("skipped").hidden = true;
  byId("files").focus();
});
for (const name of ["dragover", "dragleave", "drop"]) {
  window.addEventListener(name, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", name === "dragover");
    if (name !== "drop") return;
    dropped(event.dataTransfer).then(add, () => {
      Object.assign(byId("skipped"), { hidden: false, textContent: "The folder cannot be read, so nothing was added." });
    });
  });
}
window.addEventListener("beforeunload", (event) => {
  if (batch.items.length) event.preventDefault();
});
