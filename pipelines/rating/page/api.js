// Calls to the server, and the pictures that it sends.

const SECONDS_TO_WAIT = 20;

export class Failure extends Error {
  // A status of 0 is no answer at all.
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function useKey(key) {
  sessionStorage.setItem("key", key);
}

async function send(path, body, isSlow) {
  const key = sessionStorage.getItem("key");
  if (/[^ -~]/.test(key)) throw new Failure(401, "the API key has a character that no key has");
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const signal = isSlow ? null : AbortSignal.timeout(1000 * SECONDS_TO_WAIT);
  const options = body ? { method: "POST", body: JSON.stringify(body) } : {};
  let response, content;
  try {
    response = await fetch(`api/${path}`, { headers, signal, ...options });
    const isJson = response.headers.get("Content-Type") === "application/json";
    content = await (isJson ? response.json() : response.blob());
  } catch {
    throw new Failure(0, "Kallos does not answer. Is “kallos rate” still running?");
  }
  if (response.ok) return content;
  const isText = typeof content.detail === "string";
  throw new Failure(response.status, isText ? content.detail : `Kallos answered ${response.status}.`);
}

export const get = (path) => send(path);
export const post = (path, body, { isSlow = false } = {}) => send(path, body, isSlow);

// An <img> that is decoded and ready to show. An address alone could not carry the key.
export async function picture({ number, name }, isSmall = false) {
  const image = new Image();
  image.src = URL.createObjectURL(await get(`images/${number}?small=${isSmall}`));
  image.alt = name;
  image.draggable = false;
  await image.decode();
  return image;
}

export function release(image) {
  URL.revokeObjectURL(image.src);
}
