// The sheets of saved tags: their filters and their pages.

import { postJson } from "../shared/api.js";
import { createElement, findElement } from "../shared/dom.js";

const FILTERS = ["tag", "scene", "order"];

const mapFilters = (getValue) => Object.fromEntries(FILTERS.map((name) => [name, getValue(name)]));

/** Returns the sheet for `filters` from the index `start` on, after the tiles that were `passed`. */
export async function fetchSavedSheet({ filters, start = 0, passed = [], sessionId }) {
  const { tiles, scenes, ...range } = await postJson("/saved-sheet", { ...filters, start, passed });
  const names = ["", ...new Set([...scenes, filters.scene].filter(Boolean))];
  const select = findElement("#filter-scene");
  // New options would end a search by typing.
  if (JSON.stringify(names) !== JSON.stringify([...select.options].map(({ value }) => value))) {
    select.replaceChildren(...names.map((name) => createElement("option", { value: name }, name || "All scenes")));
  }
  return { tiles: tiles.map((tile) => ({ ...tile, sessionId })), filters, ...range };
}

/** Returns the filters and the first index in the page's URL. */
export function getUrlQuery() {
  const query = new URLSearchParams(location.search);
  return [mapFilters((name) => query.get(name) ?? ""), Number.parseInt(query.get("start"), 10) || 0];
}

export const getSelectedFilters = () => mapFilters((name) => findElement(`#filter-${name}`).value);

export function drawFilters({ tiles, filters, start, total }) {
  for (const name of FILTERS) findElement(`#filter-${name}`).value = filters[name];
  findElement("#range").textContent = tiles.length ? `${start + 1} to ${start + tiles.length} of ${total}` : "";
  findElement("[data-action=previous]").disabled = !start;
  findElement("[data-action=next]").disabled = start + tiles.length >= total;
  history.replaceState(null, "", `?${new URLSearchParams({ ...filters, start })}`);
}
