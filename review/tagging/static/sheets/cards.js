// Draws a sheet of tiles, and tracks which of its images have been displayed.

import { buildUrl } from "../shared/api.js";
import { createElement, findElement, formatCount, markSelected, sleep } from "../shared/dom.js";
import { formatTileName, getTileFields, isAccepted } from "../shared/tags.js";
import { view } from "../shared/views.js";
import { LETTERS } from "./letters.js";

const MIN_VIEW_TIME = 400; // milliseconds; a second Enter within it is treated as accidental
const CONFIRM_HINT = " If you keep it, it is confirmed, and wins in every run.";
const enlarged = findElement("#enlarged");

/** The sheet on the screen. Another sheet gets another object, and new elements. */
export let shown = { tiles: null, isSeen: false, loaded: new Set() };

export const getDisplayedTag = (tile) => (isAccepted(tile) || tile.saved?.disputed ? tile.saved.tag : tile.proposal);
export const getImageUrl = (tile, extraQuery) => buildUrl("/tile", { ...getTileFields(tile), view, sessionId: tile.sessionId, ...extraQuery });

/** Displays a sheet. The promise resolves when its images have loaded, and `onSeen` is called MIN_VIEW_TIME later. */
export async function displaySheet(tiles, emptyText, onSeen) {
  const sheet = (shown = { tiles, isSeen: false, loaded: new Set() });
  const cards = tiles.map((_, index) => createCard(index));
  findElement("#sheet").replaceChildren(...(tiles.length ? cards : [createElement("p", {}, emptyText)]));
  await Promise.all(cards.map((card, index) => new Promise((resolve) => {
    const image = card.querySelector("img");
    image.onload = image.onerror = ({ type }) => {
      sheet.loaded[type === "load" ? "add" : "delete"](index);
      card.dataset.image = type;
      resolve();
    };
    image.src = getImageUrl(tiles[index]);
  })));
  sleep(MIN_VIEW_TIME).then(() => {
    sheet.isSeen = true;
    onSeen();
  });
}

function createCard(index) {
  const card = findElement("#card").content.firstElementChild.cloneNode(true);
  card.dataset.index = index;
  card.querySelector("kbd").textContent = LETTERS[index].toUpperCase();
  return card;
}

export function drawCards(selected) {
  findElement("#sheet").querySelectorAll("figure").forEach((card, index) => {
    const tile = shown.tiles[index];
    card.ariaCurrent = index === selected;
    card.title = `${formatTileName(tile)}. ${tile.why}.`;
    card.querySelector("img").alt = card.title;
    drawTile(card, tile, getImageUrl(tile));
  });
  const tile = shown.tiles[selected];
  findElement("#where").textContent = tile ? `${formatTileName(tile)}. ${tile.why}.${tile.saved?.disputed ? CONFIRM_HINT : ""}` : "";
  if (!tile) enlarged.close();
  if (enlarged.open) drawEnlarged(tile);
}

function drawEnlarged(tile) {
  const source = getImageUrl(tile, { context: 1 });
  const image = enlarged.querySelector("img");
  // An element goes on showing its old image until the new one has loaded.
  if (image.getAttribute("src") !== source) image.replaceWith(createElement("img", { alt: image.alt }));
  drawTile(enlarged, tile, source);
}

function drawTile(frame, tile, source) {
  const [image, tag] = [frame.querySelector("img"), getDisplayedTag(tile)];
  const isSettled = isAccepted(tile) && !tile.saved.disputed;
  if (image.getAttribute("src") !== source) image.src = source;
  frame.className = tile.isSkipped ? "skipped" : `${tag} ${isSettled ? "saved" : ""}`;
  frame.classList.toggle("conflict", Boolean(tile.conflict));
  frame.querySelector(".tag").textContent = tile.isSkipped ? "left out" : tag + (isSettled ? " ✓" : "?");
  frame.querySelector("mark").textContent =
    tile.conflict ? "⚠ changed elsewhere" : tile.saved?.disputed ? `⚠ the run disagrees: ${tile.saved.finding}` : "";
  frame.querySelector("a").href = `/viewer#${new URLSearchParams(getTileFields(tile))}`;
  markSelected("tag", tile.isSkipped ? "" : tag, frame);
}

export function drawTotals(tags) {
  for (const [tag, total] of Object.entries(tags)) findElement(`#count-${tag}`).textContent = formatCount(total);
}
