// Results as CSV, with the columns that `kallos score --out` writes.
function flat(fields, prefix = "") {
  return Object.entries(fields).flatMap(([key, value]) => {
    if (key === "comments_used") return [[key, value.join("\n")]];
    if (Array.isArray(value)) {
      const label = (at) => (!prefix && key === "distribution" ? at + 1 : ["low", "high"][at]);
      return value.map((item, at) => [`${prefix}${key}_${label(at)}`, item]);
    }
    return typeof value === "object" ? flat(value, `${prefix}${key}_`) : [[`${prefix}${key}`, value]];
  });
}

function cell(value = "") {
  if (typeof value !== "string") return value;
  // A spreadsheet would run text that starts like a formula.
  const text = /^([\t\r]|\s*[=+\-@])/.test(value) ? `'${value}` : value;
  return `"${text.replaceAll('"', '""')}"`;
}

// An image that is still to be scored has a row too, so that a partial table says that it is.
export function asCsv(batch, items) {
  const rows = items.map((item) => {
    const { reply, error } = batch.outcome(item) ?? { error: { message: "Not scored yet. This table is partial." } };
    const comments = batch.commentsOf(item);
    const said = comments.length ? { comments: comments.join("\n") } : {};
    return new Map(flat({ image: item.name, ...reply, ...said, ...(error ? { error: error.message } : {}) }));
  });
  const found = new Set(rows.flatMap((row) => [...row.keys()]));
  const names = [...[...found].filter((name) => name !== "error"), "error"];
  const lines = [names, ...rows.map((row) => names.map((name) => row.get(name)))];
  return new Blob(["\ufeff", ...lines.map((line) => `${line.map((value) => cell(value)).join(",")}\r\n`)], {
    type: "text/csv",
  });
}
