// The viewer: its keys and buttons, and its start.

import { TAG_KEYS, enqueue, isWorking, registerActions } from "../shared/actions.js";
import { getJson } from "../shared/api.js";
import { createSwatch, findElement } from "../shared/dom.js";
import { loadState, saveState } from "../shared/history.js";
import { showMessage } from "../shared/messages.js";
import { onStatus, refreshStatus } from "../shared/panel.js";
import { chooseView, showView } from "../shared/views.js";
import * as editor from "./editor.js";
import { getTileBounds, map, panBy, setExactView, zoomToBounds } from "./map.js";
import { COLOURS } from "./polygons.js";
import { getListedScenes, loadScenes } from "./scenes.js";
import { chooseLayer, chooseStyle, drawProgress, drawReadout, fit, imageLayer, openScene, scene } from "./open_scene.js";
import { goToNextUncertainRegion } from "./uncertain_regions.js";

let sessionId;
let runVersion;
let isMoving = false;

function drawBusy() {
  findElement("main").ariaBusy = drawProgress() || isWorking() || isMoving;
}

function setHidden(overlay, isHidden) {
  findElement(`[data-action=hide][data-value=${overlay}]`).ariaPressed = findElement("#map").classList.toggle(`hide-${overlay}`, isHidden);
}

/** The URL fragment holds a tile (x, y and size) to select, or the centre and the zoom of a view. */
async function openUrlFragment() {
  const query = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const [x, y, size, zoom] = [query.x, query.y, query.size, query.zoom].map(Number);
  const isKnown = getListedScenes().some(({ name }) => name === query.scene);
  if (query.scene && !isKnown) showMessage(`There is no scene ${query.scene}.`);
  if (!isKnown || !Number.isFinite(x + y)) return openScene(isKnown ? query.scene : getListedScenes()[0].name);
  if (!size) return openScene(query.scene, () => setExactView([y, x], zoom || 0));
  await openScene(query.scene, () => zoomToBounds(getTileBounds({ x, y, size }, scene).pad(0.1)));
  editor.select({ tile: { scene: scene.name, x, y, size } });
  await editor.reload();
}

async function startPage() {
  const [session] = await Promise.all([getJson("/session"), loadScenes(), refreshStatus()]);
  sessionId = session.sessionId;
  Object.assign(editor.edits, loadState(sessionId));
  showView(session.view);
  await openUrlFragment();
}

const reloadPage = () => scene && enqueue(() => Promise.all([editor.reload(), loadScenes()]));

registerActions({
  actions: {
    open: (name) => openScene(name).then(() => editor.select()),
    uncertain: async () => {
      const region = await goToNextUncertainRegion();
      editor.select({ tile: region, isUncertain: Boolean(region) });
    },
    fit,
    pan: panBy,
    zoom: (offset) => map.setZoom(map.getZoom() + offset, { animate: false }),
    view: (name) => chooseView(name).finally(() => imageLayer.refresh()),
    style: (name) => {
      chooseStyle(name);
      setHidden("all", false);
    },
    layer: (name) => {
      chooseLayer(name);
      setHidden("all", false);
    },
    hide: (overlay) => setHidden(overlay),
    tool: editor.chooseTool,
    tag: editor.setTag,
    remove: () => editor.setTag(null),
    delete: () => editor.editPolygon(null),
    finish: editor.finish,
    cancel: editor.cancel,
    undo: editor.undo,
    redo: editor.redo,
  },
  keys: {
    ...TAG_KEYS,
    n: ["uncertain"], f: ["fit"], l: ["view"], m: ["style"], d: ["layer"], h: ["hide", "all"], g: ["hide", "tags"],
    c: ["tool", "cloud"], t: ["tool", "thin"], s: ["tool", "shadow"], x: ["tool", "clear"],
    enter: ["finish"], escape: ["cancel"], delete: ["delete"],
    "+": ["zoom", 1], "=": ["zoom", 1], "-": ["zoom", -1],
    arrowleft: ["pan", [-1, 0]], arrowright: ["pan", [1, 0]], arrowup: ["pan", [0, -1]], arrowdown: ["pan", [0, 1]],
  },
  onStart: startPage,
  onComplete: () => {
    drawBusy();
    if (!scene) return;
    editor.drawEditor();
    drawReadout();
    saveState(sessionId, editor.edits);
  },
});

map.on("movestart moveend progress", ({ type }) => {
  if (type !== "progress") isMoving = type === "movestart";
  queueMicrotask(drawBusy); // after the layers have asked for their new tiles
});
addEventListener("focus", reloadPage); // QGIS may have saved meanwhile
onStatus((status) => {
  if (status.runVersion !== runVersion) reloadPage();
  runVersion = status.runVersion;
});
addEventListener("hashchange", () => location.reload());

for (const [tag, colour] of Object.entries(COLOURS)) findElement(`[data-action=tool][data-value=${tag}]`).append(createSwatch(colour));
