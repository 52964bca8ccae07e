// The images on the page, what each model said of them, and the requests that are under way.
import { FileError, ServerError, answer, preview } from "./api.js";

const AT_ONCE = 4;

function canBeShown(src) {
  return new Promise((settle) => {
    Object.assign(new Image(), { onload: () => settle(true), onerror: () => settle(false), src });
  });
}

export class Batch {
  items = [];
  model = null;
  // The ServerError that paused it.
  trouble = null;
  #waiting = [];
  #senders = 0;
  #requests = new AbortController();

  constructor(onChange) {
    this.onChange = onChange;
  }

  // Ends with the next change of model, pause or clearing.
  get signal() {
    return this.#requests.signal;
  }

  commentsOf(item) {
    return this.model.reads_comments ? item.comments : [];
  }

  // Answers are kept by what was asked, so one ranking never holds two models' or versions' scores.
  question(item) {
    return JSON.stringify([this.model.model, this.model.version, this.commentsOf(item)]);
  }

  // {reply} or {error}, or nothing if it is still to be scored.
  outcome(item) {
    return item.outcomes.get(this.question(item));
  }

  add(files, comments) {
    for (const { file, name } of files) {
      const item = { file, name, comments, preview: URL.createObjectURL(file), outcomes: new Map() };
      this.items.push(item);
      this.#waiting.push(item);
    }
    this.#send();
  }

  // Goes on with whatever this model has not yet answered.
  resume(model) {
    this.#cancel();
    [this.model, this.trouble] = [model, null];
    this.#waiting = this.items.filter((item) => !this.outcome(item));
    this.#send();
  }

  pause(trouble) {
    this.#cancel();
    this.trouble = trouble;
    this.onChange();
  }

  clear() {
    this.#cancel();
    for (const item of this.items) URL.revokeObjectURL(item.preview);
    [this.items, this.trouble] = [[], null];
    this.onChange();
  }

  #cancel() {
    this.#requests.abort();
    [this.#requests, this.#waiting, this.#senders] = [new AbortController(), [], 0];
  }

  #send() {
    while (!this.trouble && this.#senders < AT_ONCE && this.#waiting.length) this.#sendWaiting(this.signal);
    this.onChange();
  }

  async #sendWaiting(signal) {
    this.#senders += 1;
    while (this.#waiting.length) {
      const item = this.#waiting.shift();
      const outcome = await this.#ask(item, signal).then((reply) => ({ reply }), (error) => ({ error }));
      if (signal.aborted) return;
      if (outcome.error && !(outcome.error instanceof FileError)) return this.pause(outcome.error);
      item.outcomes.set(this.question(item), outcome);
      this.onChange();
    }
    this.#senders -= 1;
  }

  async #ask(item, signal) {
    const { model } = this;
    const reply = await answer(model, item.file, this.commentsOf(item), signal);
    if (reply.version !== model.version) {
      throw new ServerError(`the server now has another version of ${model.model}, so all must be scored again`);
    }
    // Most browsers cannot show HEIC or TIFF.
    if (model.reads_image && !(await canBeShown(item.preview))) {
      const small = await preview(item.file, signal);
      URL.revokeObjectURL(item.preview);
      item.preview = URL.createObjectURL(small);
    }
    return reply;
  }
}
