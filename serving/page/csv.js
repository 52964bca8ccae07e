// Results as CSV, with the columns that `kallos score --out` writes.
function flat(fields, prefix = "") {
  return Object.entries(fields).flatMap(([key, value]) => {
    if (Array.isArray(value)) {
      const label = (at) => (!prefix && key === "distribution" ? at + 1 : ["low", "high"][at]);
      return value.map((item, at) => [`${prefix}${key}_${label(at)}`, item]);
    }
    return typeof value === "object" ? flat(value, `${prefix}${key}_`) : [[`${prefix}${key}`, value]];
  });
}

function cell(value = "") {
  if (typeof value === "number") return value;
  // A spreadsheet would run text that starts like a formula.
  const text = /^([\t\r]|\s*[=+\-@])/.test(value) ? `'${value}` : value;
  return `"${text.replaceAll('"', '""')}"`;
}

export function asCsv(items) {
  const rows = items.map(({ file, reply, error, comments }) => {
    const said = comments.length ? { comments: comments.join("\n") } : {};
    return new Map(flat({ image: file.name, ...reply, ...said, ...(error ? { error } : {}) }));
  });
  const found = new Set(rows.flatMap((row) => [...row.keys()]));
  const names = [...[...found].filter((name) => name !== "error"), "error"];
  const lines = [names, ...rows.map((row) => names.map((name) => row.get(name)))];
  return new Blob(["\ufeff", ...lines.map((line) => `${line.map((value) => cell(value)).join(",")}\r\n`)], {
    type: "text/csv",
  });
}
