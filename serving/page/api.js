// Calls to the server. The key is kept in memory only.
let key = null;
const BUSY_RETRIES = 5;

export class ApiError extends Error {
  constructor(status, detail) {
    super(`${detail[0].toUpperCase()}${detail.slice(1)}${detail.endsWith(".") ? "" : "."}`);
    this.status = status;
  }
}

export function useKey(value) {
  key = value;
}

async function call(path, options = {}, retries = BUSY_RETRIES) {
  let reply;
  try {
    reply = await fetch(path, { ...options, headers: key ? { Authorization: `Bearer ${key}` } : {} });
  } catch {
    throw new ApiError(0, "the server cannot be reached");
  }
  if (reply.ok) return reply;
  if (reply.headers.has("Retry-After") && retries) {
    await new Promise((resume) => setTimeout(resume, 1000 * reply.headers.get("Retry-After")));
    return call(path, options, retries - 1);
  }
  const { detail } = await reply.json().catch(() => ({}));
  throw new ApiError(reply.status, typeof detail === "string" ? detail : `the server answered ${reply.status}`);
}

function send(model, route, file, comments) {
  const body = new FormData();
  // The server has no use for the file's name, which may be a child's.
  body.append("image", file, "image");
  for (const comment of comments) body.append("comment", comment);
  return call(`v1/models/${encodeURIComponent(model)}/${route}`, { method: "POST", body });
}

export async function listModels() {
  return (await call("v1/models")).json();
}

export async function answer(model, file, comments) {
  const route = model.routes.includes("score") ? "score" : "caption";
  return (await send(model.model, route, file, comments)).json();
}

export async function heatMap(model, file, comments, attribute) {
  const query = attribute ? `?${new URLSearchParams({ attribute })}` : "";
  return (await send(model.model, `explain${query}`, file, comments)).blob();
}
