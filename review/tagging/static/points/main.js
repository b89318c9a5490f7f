// The page for points: one key for each answer. It never shows what a model says.

import { isWorking, registerActions } from "../shared/actions.js";
import { getJson, postChange, postJson } from "../shared/api.js";
import { findElement, formatCount, markSelected } from "../shared/dom.js";
import { createHistory, drawHistory, invertChange, loadState, recordStep, replayStep, saveState } from "../shared/history.js";
import { showMessage } from "../shared/messages.js";
import { onStatus, refreshStatus } from "../shared/panel.js";
import { formatTileName } from "../shared/tags.js";
import { chooseView, showInfrared, showView } from "../shared/views.js";
import { drawImage, loadImage } from "./images.js";

const SPLIT_HELP = {
  train: "Training points teach the model.",
  test: "Test points measure the accuracy, and never train. They are a random sample, so answer each in turn.",
};

let state = { split: "train", history: createHistory() };
let sessionId;
let shown = null; // { point, image }, once the image is on the screen
let isExhausted = false;

const fetchQueue = async () => (await postJson("/next-points", { split: state.split })).queue;

/** Shows the first point of `queue`, or of a new one. Further points are drawn and loaded meanwhile. */
async function showQueue(queue = []) {
  shown = null;
  const [point] = queue.length ? queue : await fetchQueue();
  isExhausted = !point;
  if (!point) return;
  shown = { point, image: await loadImage(point, sessionId) };
  fetchQueue().then((points) => Promise.all(points.map((next) => loadImage(next, sessionId)))).catch(() => {}); // it is reported when that point is due
}

/** Saves a change of a point's label, and returns whether the file then has that label. */
async function saveChange(change) {
  const { saved, queue } = await postChange("/point-label", change);
  if (saved !== change.after) showMessage(`Changed elsewhere, and not overwritten: ${formatTileName(change)} is ${saved ?? "unlabelled"}.`);
  refreshStatus();
  return { isSaved: saved === change.after, queue };
}

async function answer(label, seen) {
  if (!shown) return showQueue();
  // A key that was pressed before this point appeared was not meant for it.
  if (seen !== shown) return showMessage("That answer was not saved, since its point was not yet shown.", { isProblem: false });
  const change = { ...shown.point, before: null, after: label };
  const { isSaved, queue } = await saveChange(change);
  if (isSaved) recordStep(state.history, change);
  await showQueue(queue);
}

async function applyStep(step, isUndo) {
  const { queue } = await saveChange(isUndo ? invertChange(step) : step);
  state.split = step.split;
  await showQueue(queue).catch((error) => showMessage(error.message));
}

function chooseSplit(split) {
  state.split = split ?? (state.split === "train" ? "test" : "train");
  return showQueue();
}

function draw() {
  findElement("main").ariaBusy = isWorking();
  findElement("#empty").hidden = !isExhausted;
  drawImage(shown?.image);
  drawHistory(state.history);
  markSelected("split", state.split);
  const last = state.history.done.at(-1);
  findElement("#where").textContent = [shown && `${formatTileName(shown.point)}.`, last && `Last answer: ${last.after}.`].filter(Boolean).join(" ");
  if (!sessionId) return;
  history.replaceState(null, "", `?split=${state.split}`);
  saveState(sessionId, state);
}

async function startPage() {
  const session = await getJson("/session");
  state = loadState(session.sessionId) ?? state;
  const split = new URLSearchParams(location.search).get("split");
  if (Object.hasOwn(SPLIT_HELP, split)) state.split = split;
  sessionId = session.sessionId;
  showInfrared(session.infrared);
  showView(session.view);
  await Promise.all([showQueue(), refreshStatus()]);
}

registerActions({
  actions: {
    answer,
    split: (split) => chooseSplit(split).finally(refreshStatus),
    view: chooseView,
    undo: () => replayStep(state.history, true, applyStep),
    redo: () => replayStep(state.history, false, applyStep),
  },
  keys: {
    1: ["answer", "clear"], 2: ["answer", "cloud"], 3: ["answer", "thin"], 4: ["answer", "shadow"], 0: ["answer", "unsure"],
    s: ["split"], l: ["view"],
  },
  captureContext: () => shown,
  onStart: startPage,
  onComplete: draw,
});
onStatus(({ points }) => {
  findElement("#split-help").textContent = `${formatCount(points[state.split])}. ${SPLIT_HELP[state.split]}`;
});
addEventListener("pageshow", (event) => event.persisted && location.reload());
