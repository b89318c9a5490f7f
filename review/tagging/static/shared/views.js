// True colour, false colour or haze, with a legend. The server remembers the choice.

import { postJson } from "./api.js";
import { createElement, createLegend, findElement, markSelected } from "./dom.js";

export const VIEW_NAMES = { true: "True colour", false: "False colour", haze: "Haze" };

const HELP = {
  true: { text: "As the eye would see it.", colours: {} },
  haze: { text: "Thin cloud glows brighter than the ground around it. So may snow and roofs.", colours: { "no haze": "#1b0c41", "haze or cloud": "#f6d746" } },
};
// False colour depends on a scene's longest infrared band.
const FALSE_COLOUR_HELP = {
  swir1: {
    text: "With shortwave infrared, ice cloud is cyan, like snow: look for its soft edge and shadow.",
    colours: { "water cloud": "#fff", "ice cloud or snow": "#6de", plants: "#5b3" },
  },
  nir: { text: "With near infrared only, cloud and snow are both white.", colours: { "cloud or snow": "#fff", "plants in near infrared": "#d43" } },
  "": { text: "A scene with no infrared shows its visible bands.", colours: {} },
};

export let view = "true";
let infraredBands = [];

/** Sets the longest infrared bands of the scenes that the page shows, with "" for none. */
export function showInfrared(bands) {
  infraredBands = bands;
  showView(view);
}

export function showView(name) {
  view = name;
  markSelected("view", view);
  const parts = view === "false" ? infraredBands.map((band) => FALSE_COLOUR_HELP[band]) : [HELP[view]];
  const colours = Object.assign({}, ...parts.map((part) => part.colours), { "no data": "#808080" });
  findElement("#view-help").replaceChildren(
    createElement("p", {}, parts.map(({ text }) => text).join(" ")),
    ...createLegend(colours),
  );
}

/** Changes to the named view, or to the next. */
export function chooseView(name) {
  const names = Object.keys(VIEW_NAMES);
  showView(name ?? names[(names.indexOf(view) + 1) % names.length]);
  return postJson("/view", { view });
}
