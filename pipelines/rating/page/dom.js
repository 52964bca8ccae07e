export const byId = (id) => document.getElementById(id);

// Text is only ever set as text, because file names are the user's.
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Shows the text, or hides the element if there is none.
export function tell(id, text) {
  byId(id).textContent = text ?? "";
  byId(id).hidden = !text;
}

export const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
