// Selecting, tagging and drawing, with their undo. Every change is saved at once.

import { enqueue } from "../shared/actions.js";
import { postChange } from "../shared/api.js";
import { findElement, markSelected } from "../shared/dom.js";
import { createHistory, drawHistory, invertChange, recordStep, replayStep } from "../shared/history.js";
import { showMessage } from "../shared/messages.js";
import { createChange, getTileKey, saveTags } from "../shared/tags.js";
import { getTileBounds, map, snapToPixelCorner, toLatLng, zoomToBounds } from "./map.js";
import { drawPendingPolygon, drawPolygons, getPolygonBounds } from "./polygons.js";
import { loadScenes } from "./scenes.js";
import { isInScene, openScene, scene } from "./open_scene.js";
import { drawSelectedTile, drawTags, findTileAt } from "./tags.js";

const SNAP_DISTANCE = 8; // pixels of the screen, within which a click is on a corner

const HAS_TAGS = document.body.matches(".has-tags");

/**
 * A step of the `history` is a change of a tile's tag, or of a polygon. `tool` is the tag of the polygons being
 * drawn, or "" to select. `drafts` has the corners of each scene's unfinished polygon, as [name, corners] pairs.
 */
export const edits = { history: createHistory(), tool: "", drafts: [] };
let selected = {}; // a `tile`, which `isUncertain` or not, and a `polygon`; both are optional
let drawn = {};
let isDraftLatest = true; // whether undo applies to the draft, and not to the history

const getDraft = () => new Map(edits.drafts).get(scene.name) ?? [];

function setDraft(corners) {
  edits.drafts = [...new Map(edits.drafts).set(scene.name, corners)];
  isDraftLatest = true;
}

export function select(selection = {}) {
  selected = selection;
}

export function chooseTool(name) {
  edits.tool = name;
  selected = {};
  if (!name) setDraft([]);
}

export const cancel = () => (getDraft().length ? setDraft([]) : chooseTool(""));

/** Reads the scene's tags and polygons again, and selects the same as before. */
export async function reload() {
  await openScene(scene.name);
  const { tile, polygon } = selected;
  selected = {
    ...selected,
    tile: tile && (scene.tags.find((other) => getTileKey(other) === getTileKey(tile)) ?? { ...tile, saved: null }),
    polygon: polygon && scene.polygons.find((other) => other.feature && other.feature === polygon.feature),
  };
}

async function saveTag(step) {
  const { applied, tiles } = await saveTags([step]);
  const tile = { ...step, ...tiles.get(getTileKey(step)) };
  scene.tags = [...scene.tags.filter((other) => getTileKey(other) !== getTileKey(tile)), ...(tile.saved ? [tile] : [])];
  select({ tile });
  drawTags(scene);
  if (step.before?.disputed || tile.saved?.disputed) loadScenes().catch(() => {}); // only its counts
  return applied.length > 0;
}

/** Saves a change of a polygon, and returns it with both polygons as the file had and has them. */
async function savePolygon({ scene: name, before, after }) {
  try {
    const saved = await postChange("/polygons", { scene: name, before, after });
    select(edits.tool ? {} : { polygon: saved.after });
    return { scene: name, isPolygon: true, before: saved.before ?? before, after: saved.after };
  } finally {
    await reload().catch((error) => showMessage(error.message));
    drawn = {};
  }
}

/** Returns whether `bounds` are in view. If not, it says so, since no key may change what is hidden. */
function requireVisible(bounds, noun, isHidden = false) {
  const isVisible = map.getBounds().intersects(bounds) && !isHidden;
  if (!isVisible) showMessage(`The selected ${noun} is not in view, so it was not changed.`, { isProblem: false });
  return isVisible;
}

export async function setTag(tag) {
  const { tile } = selected;
  if (!tile || !HAS_TAGS || !requireVisible(getTileBounds(tile, scene), "tile")) return;
  const step = createChange(tile, tag);
  if (!(await saveTag(step))) return;
  recordStep(edits.history, step);
  isDraftLatest = false;
}

async function replacePolygon(before, after) {
  recordStep(edits.history, await savePolygon({ scene: scene.name, before, after }));
}

/** Applies `changes` to the selected polygon, or with null deletes it. */
export function editPolygon(changes) {
  const { polygon } = selected;
  const isHidden = findElement("#map").matches(".hide-all");
  if (!polygon || polygon.file || !requireVisible(getPolygonBounds(polygon), "polygon", isHidden)) return;
  return replacePolygon(polygon, changes && { ...polygon, ...changes });
}

export async function finish() {
  const corners = getDraft();
  if (corners.length < 3 || !edits.tool) return;
  await replacePolygon(null, { tag: edits.tool, parts: [[[...corners, corners[0]]]] });
  setDraft([]);
}

export function undo() {
  if (getDraft().length && isDraftLatest) return setDraft(getDraft().slice(0, -1));
  isDraftLatest = true;
  return replayStep(edits.history, true, applyStep);
}

export const redo = () => replayStep(edits.history, false, applyStep);

async function applyStep(step, isUndo) {
  if (step.scene !== scene.name) await openScene(step.scene);
  const bounds = step.isPolygon ? getPolygonBounds(step.before ?? step.after) : getTileBounds(step, scene);
  if (!map.getBounds().intersects(bounds)) zoomToBounds(bounds);
  const orient = isUndo ? invertChange : (change) => change;
  if (step.isPolygon) Object.assign(step, orient(await savePolygon(orient(step))));
  else await saveTag(orient(step));
}

function handleClick({ latlng, originalEvent }, polygon) {
  const isSecond = originalEvent.detail > 1; // of a double click
  const isAt = (corner) => map.project(toLatLng(corner)).distanceTo(map.project(latlng)) < SNAP_DISTANCE;
  enqueue(() => {
    if (!edits.tool) return select({ polygon, tile: HAS_TAGS && isInScene(latlng) ? findTileAt(latlng, scene) : null });
    const [corners, corner] = [getDraft(), snapToPixelCorner(latlng, scene)];
    select();
    if (isSecond || (corners.length > 2 && isAt(corners[0]))) return finish();
    if (String(corner) !== String(corners.at(-1))) setDraft([...corners, corner]);
  });
}

function getHint() {
  const { tile, polygon, isUncertain } = selected;
  if (isUncertain && !tile.saved) return `The mask is unsure here. ${HAS_TAGS ? "Tag the framed region, or repair" : "Repair"} it with a polygon if it is wrong.`;
  if (polygon?.file) return `This polygon says ${polygon.tag}. It is in ${polygon.file}: edit it in a GIS.`;
  if (polygon) return "Drag a corner, or a midpoint to add one. Double-click a corner to remove it.";
  if (tile) return describeTile(tile);
  if (getDraft().length) return "Click the next corner. To finish, click the first one or double-click.";
  if (edits.tool) return `Click the corners of an area that is ${edits.tool === "thin" ? "thin cloud" : edits.tool}.`;
  return HAS_TAGS ? "Click a tile to tag it, or a polygon to edit it." : "Click a polygon to edit it.";
}

function describeTile({ x, y, saved }) {
  const state = saved ? `${saved.auto ? "automatically " : ""}tagged ${saved.tag}${saved.confirmed ? ", and confirmed" : ""}` : "not tagged";
  const advice = saved?.disputed ? ` The run disagrees: ${saved.finding}. Change the tag, or give it again so that it wins in every run.` : "";
  return `The tile at x ${x}, y ${y} is ${state}.${advice}`;
}

export function drawEditor() {
  const { tile, polygon } = selected;
  // Drawing them anew would drop a handle that is being dragged.
  if (drawn.polygons !== scene.polygons || drawn.polygon !== polygon) {
    drawPolygons(scene, polygon, { onClick: handleClick, onEdit: (parts) => enqueue(() => editPolygon({ parts })) });
    drawn = { polygons: scene.polygons, polygon };
  }
  const corners = edits.tool ? getDraft() : [];
  drawSelectedTile(tile, scene);
  drawPendingPolygon(corners, edits.tool);
  drawHistory(edits.history, corners.length > 0);
  markSelected("tool", edits.tool);
  markSelected("tag", tile?.saved?.tag);
  findElement("#map").classList.toggle("drawing", Boolean(edits.tool));
  findElement("#hint").textContent = getHint();
  if (polygon) findElement("#polygon-tag").value = ["cloudy", "overcast"].includes(polygon.tag) ? "cloud" : polygon.tag;
  const rows = { drawing: corners.length, tile: HAS_TAGS && tile, polygon: polygon && !polygon.file };
  for (const row of document.querySelectorAll("[data-for]")) row.hidden = !rows[row.dataset.for];
}

map.on("click", (event) => scene && handleClick(event));
findElement("#polygon-tag").onchange = ({ target: { value } }) => enqueue(() => editPolygon({ tag: value }));
