// A card's heat map: its controls, and the legend that names what the picture now shows.
import { heatMap } from "./api.js";
import { element } from "./elements.js";

const MEAN = "the mean of the attributes";

export function heatControls(batch, item, picture) {
  const [model, comments] = [batch.model, batch.commentsOf(item)];
  const button = element("button", "", "Show heat map");
  const problem = Object.assign(element("p", "problem"), { hidden: true, role: "alert" });
  const names = (model.attributes ?? []).map((name) => new Option(name, name));
  const choice = names.length && element("select", "", new Option("mean of all", ""), ...names);
  const title = element("span", "legend-title");
  const ramp = element("span", "legend-ramp quiet", "least", element("span", "ramp"), "most");
  const legend = Object.assign(element("div", "legend", title, ramp), { hidden: true });
  let latest = null;

  function hide() {
    latest?.abort();
    if (!legend.hidden) URL.revokeObjectURL(picture.src);
    Object.assign(picture, { src: item.preview, alt: "" });
    Object.assign(button, { textContent: "Show heat map", ariaBusy: "false" });
    [latest, legend.hidden, problem.hidden] = [null, true, true];
  }

  async function show() {
    // The last map goes at once, and its request too, so that none stands under another's name.
    hide();
    const request = (latest = new AbortController());
    const attribute = choice ? choice.value : "";
    Object.assign(button, { textContent: "Cancel heat map", ariaBusy: "true" });
    try {
      const signal = AbortSignal.any([request.signal, batch.signal]);
      const blob = await heatMap(model, item.file, comments, attribute, signal);
      if (latest !== request) return;
      title.textContent = `What raises ${attribute || (choice ? MEAN : "the score")}`;
      Object.assign(picture, { src: URL.createObjectURL(blob), alt: `Heat map. ${title.textContent}`, hidden: false });
      Object.assign(button, { textContent: "Hide heat map", ariaBusy: "false" });
      legend.hidden = false;
    } catch (error) {
      if (latest !== request) return;
      hide();
      if (error.name !== "AbortError") Object.assign(problem, { hidden: false, textContent: error.message });
    }
  }

  button.addEventListener("click", () => (latest ? hide() : show()));
  if (choice) {
    choice.ariaLabel = "Attribute for the heat map";
    choice.addEventListener("change", show);
  }
  return { legend, controls: [element("div", "inline heat", button, choice), problem] };
}
