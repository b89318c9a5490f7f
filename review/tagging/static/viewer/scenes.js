// The list of scenes, with its search and its order.

import { getJson } from "../shared/api.js";
import { createElement, findElement, markSelected, sleep } from "../shared/dom.js";
import { showMessage } from "../shared/messages.js";

const MAX_ROWS = 300;
const compareNames = new Intl.Collator(undefined, { numeric: true }).compare;
const foldCase = (text) => text.normalize().toLowerCase();

let scenes = [];
let pending = 0;
let selectedName = "";
let isPolling = false;

/** Returns the scenes that fit the search, in the chosen order. */
export function getListedScenes() {
  const [words, sortKey] = [foldCase(findElement("#search").value).replace(/\.(tiff?|jp2|jpe?g|png)\b/g, "").split(/\s+/), findElement("#sort").value];
  const getSortValue = (scene) => (sortKey === "name" ? 0 : scene[sortKey] ?? -1);
  return scenes
    .filter(({ name }) => words.every((word) => foldCase(name).includes(word)))
    .sort((one, other) => getSortValue(other) - getSortValue(one) || compareNames(one.name, other.name));
}

/** Loads the list, and goes on doing so while the ready model is measuring scenes. */
export async function loadScenes() {
  ({ scenes, pending } = await getJson("/scenes"));
  // Rows must not move from under the pointer.
  if (!pending || !findElement("#scenes").matches(":hover") || !findElement("#scenes").children.length) drawScenes();
  if (!pending || isPolling) return;
  isPolling = true;
  sleep(1000 + scenes.length).then(() => {
    isPolling = false;
    return loadScenes();
  }).catch((error) => showMessage(error.message));
}

export function markScene(name) {
  selectedName = name;
  markSelected("open", name);
  findElement("#scenes [aria-pressed=true]")?.scrollIntoView({ block: "nearest" });
}

function drawScenes() {
  const rows = getListedScenes();
  findElement("#scenes").replaceChildren(...rows.slice(0, MAX_ROWS).map(createRow));
  markSelected("open", selectedName);
  findElement("#scenes-note").textContent = [
    rows.length > MAX_ROWS ? `${MAX_ROWS} of ${rows.length} scenes; search for others.` : `Scenes: ${rows.length}.`,
    pending ? `Still to be measured: ${pending}.` : "",
  ].join(" ");
}

function createRow({ name, cloud_cover: cover, doubt, is_estimate: isEstimate, disputed, changed }) {
  const formatPercent = (fraction) => `${isEstimate ? "≈" : ""}${(100 * fraction).toFixed(1)} %`;
  const details = cover === null ? [] : [`cloud ${formatPercent(cover)}`, `doubt ${formatPercent(doubt)}`];
  if (changed) details.push(`${changed.toLocaleString("en")}\u00a0px changed`);
  if (disputed) details.push(`⚠\u00a0${disputed}`);
  const row = createElement("button", {}, createElement("b", {}, name), createElement("small", {}, details.join(" · ")));
  Object.assign(row.dataset, { action: "open", value: name });
  return row;
}

findElement("#search").oninput = findElement("#sort").onchange = () => {
  drawScenes();
  findElement("#scenes").scrollTop = 0;
};
findElement("#search").onkeydown = ({ key, target }) => {
  if (key !== "Enter") return;
  findElement("#scenes button")?.click();
  target.blur();
};
