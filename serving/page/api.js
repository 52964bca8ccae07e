// Calls to the server. The key is kept in memory only.
let key = null;
const BUSY_RETRIES = 20;
const SECONDS_TO_LIST = 10;
const SECONDS_TO_SCORE = 60;
const SECONDS_TO_DRAW = 240;
// An upload gets more time by its size, as if on a slow link.
const BYTES_A_SECOND = 200_000;

const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}${text.endsWith(".") ? "" : "."}`;

// A fault of one file. The others can go on.
export class FileError extends Error {
  constructor(detail) {
    super(sentence(detail));
  }
}

// A fault of the server or the key, which every other file would meet too.
export class ServerError extends Error {
  constructor(detail, status = 0) {
    super(sentence(detail));
    this.needsKey = status === 401 && !detail.includes("only its own machine");
  }
}

export function useKey(value) {
  if (/[^\x20-\x7e]/.test(value)) {
    throw new ServerError("the key has a curly quote or another character that cannot be sent. Copy it again as plain text", 401);
  }
  key = value;
}

async function exchange(path, { signal, seconds, body }) {
  const patience = new AbortController();
  const timer = setTimeout(() => patience.abort(), 1000 * seconds);
  try {
    const reply = await fetch(path, {
      method: body ? "POST" : "GET",
      headers: key ? { Authorization: `Bearer ${key}` } : {},
      signal: AbortSignal.any([patience.signal, signal].filter(Boolean)),
      body,
    });
    return [reply, await reply.blob()];
  } catch {
    signal?.throwIfAborted();
    const late = `the server did not answer in ${Math.round(seconds)} seconds`;
    throw new ServerError(patience.signal.aborted ? late : "the server cannot be reached");
  } finally {
    clearTimeout(timer);
  }
}

async function call(path, options, retries = BUSY_RETRIES) {
  const [reply, content] = await exchange(path, options);
  if (reply.ok) return content;
  if (reply.headers.has("Retry-After") && retries) {
    await new Promise((resume) => setTimeout(resume, 1000));
    return call(path, options, retries - 1);
  }
  const { detail } = await asJson(content).catch(() => ({}));
  const isOurs = typeof detail === "string";
  if (reply.status === 413) throw new FileError(isOurs ? detail : "the file is too large for the server");
  if (isOurs && [400, 500].includes(reply.status)) throw new FileError(detail);
  throw new ServerError(isOurs ? detail : `the server has stopped or is restarting (it answered ${reply.status})`, reply.status);
}

async function asJson(content) {
  try {
    return JSON.parse(await content.text());
  } catch {
    throw new ServerError("something other than Kallos answered");
  }
}

async function checkIsReadable(file) {
  try {
    await file.slice(0, 1).arrayBuffer();
  } catch {
    throw new FileError("the file was moved, renamed or changed after it was chosen. Add it again");
  }
}

async function send(path, file, comments, signal, seconds) {
  const body = new FormData();
  // The server has no use for the file's name, which may be a child's.
  body.append("image", file, "image");
  for (const comment of comments) body.append("comment", comment);
  try {
    await checkIsReadable(file);
    return await call(path, { body, signal, seconds: seconds + file.size / BYTES_A_SECOND });
  } catch (error) {
    // A browser reports a file that has gone as it does a server that has.
    if (error instanceof ServerError) await checkIsReadable(file);
    throw error;
  }
}

const routeOf = (model, route) => `v1/models/${encodeURIComponent(model.model)}/${route}`;

export async function listModels() {
  return asJson(await call("v1/models", { seconds: SECONDS_TO_LIST }));
}

export async function answer(model, file, comments, signal) {
  const route = routeOf(model, model.routes.includes("score") ? "score" : "caption");
  return asJson(await send(route, file, comments, signal, SECONDS_TO_SCORE));
}

export function heatMap(model, file, comments, attribute, signal) {
  const query = attribute ? `?${new URLSearchParams({ attribute })}` : "";
  return send(routeOf(model, `explain${query}`), file, comments, signal, SECONDS_TO_DRAW);
}

export function preview(file, signal) {
  return send("v1/preview", file, [], signal, SECONDS_TO_SCORE);
}
