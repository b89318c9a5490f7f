// The tagging sheets, and at /saved the same sheets of saved tags.

import { TAG_KEYS, enqueue, isWorking, registerActions } from "../shared/actions.js";
import { getJson, postJson } from "../shared/api.js";
import { findElement } from "../shared/dom.js";
import { createHistory, drawHistory, invertChange, loadState, recordStep, replayStep, saveState } from "../shared/history.js";
import { showMessage } from "../shared/messages.js";
import { onStatus, refreshStatus } from "../shared/panel.js";
import { createChange, formatTileName, getTileFields, getTileKey, saveTags } from "../shared/tags.js";
import { chooseView, showInfrared, showView } from "../shared/views.js";
import { displaySheet, drawCards, drawTotals, getDisplayedTag, getImageUrl, shown } from "./cards.js";
import { COLUMNS, LETTERS } from "./letters.js";
import { drawFilters, fetchSavedSheet, getSelectedFilters, getUrlQuery } from "./saved.js";

const IS_SAVED_VIEW = location.pathname === "/saved";
const EMPTY = IS_SAVED_VIEW ? "No saved tag fits." : "No tiles are left. Label points, or press Run.";
const enlarged = findElement("#enlarged");

// `sheets` are all that this tab has shown. A step of `history` names its sheet by number.
let state = { sheets: [], current: 0, selected: 0, history: createHistory() };
let sessionId;
let prefetched;
let runVersion; // of the latest run that the server has reported
let announcedVersion;
let isWaiting = true; // whether the user has not acted since the latest run began, or since leaving the page
let isRunning = false;

const getSheet = () => state.sheets[state.current];

async function saveChanges(changes, tiles = getSheet().tiles) {
  const getLetter = (tile) => LETTERS[tiles.findIndex((other) => getTileKey(other) === getTileKey(tile))].toUpperCase();
  const outcome = await saveTags(changes, (tile) => `tile ${getLetter(tile)} (${formatTileName(tile)})`);
  for (const tile of state.sheets.flatMap(({ tiles }) => tiles)) {
    Object.assign(tile, outcome.tiles.get(getTileKey(tile)));
    if (tile.conflict) tile.isSkipped = false;
  }
  runVersion = outcome.runVersion;
  refreshStatus();
  return outcome;
}

/** Tags a tile, or with no tag removes its tag and leaves it out. */
async function setTag(index, tag, context) {
  const tile = getSheet().tiles[index];
  if (!tile) return;
  if (enlarged.open && index !== state.selected) return; // the enlarged tile hides it
  if (context.shown !== shown || !context.loaded.has(index)) {
    return showMessage("That tile was not tagged, since its image was not yet shown.");
  }
  state.selected = index;
  const skipped = { before: Boolean(tile.isSkipped), after: !tag };
  const { applied, hasConflict } = await saveChanges([createChange(tile, tag)]);
  if (hasConflict) return;
  tile.isSkipped = !tag;
  recordStep(state.history, { sheet: state.current, selected: index, changes: applied, skipped });
}

function toggle(index, context) {
  const tile = getSheet().tiles[index];
  return tile && setTag(index, getDisplayedTag(tile) === "cloudy" ? "clear" : "cloudy", context);
}

async function accept(_, context) {
  const { tiles } = getSheet();
  if (!tiles.length) return;
  if (context.shown !== shown || !context.isSeen) {
    return showMessage("This sheet was not accepted, since its images were not yet shown.", { isProblem: false });
  }
  const accepted = tiles.filter((tile, index) => !tile.isSkipped && context.loaded.has(index));
  const { applied, hasConflict } = await saveChanges(accepted.map((tile) => createChange(tile, getDisplayedTag(tile))));
  const step = { sheet: state.current, selected: state.selected, changes: applied };
  recordStep(state.history, step);
  if (hasConflict) return showSheet(state.current, state.selected); // so that the marked tiles are seen
  try {
    const next = state.sheets[state.current + 1] ?? (await prefetched);
    if (next?.runVersion === runVersion) state.sheets[state.current + 1] = next;
    else step.nextSheet = state.sheets.push(await fetchSheet()) - 1;
  } catch (error) {
    throw new Error(`The sheet was saved, but the next one could not be loaded. ${error.message}`);
  }
  showSheet((step.nextSheet ??= state.current + 1));
}

async function applyStep(step, isUndo) {
  const { tiles } = state.sheets[step.sheet];
  if (step.changes.length > 1) enlarged.close(); // which would hide the other tiles
  const { hasConflict } = await saveChanges(isUndo ? step.changes.map(invertChange) : step.changes, tiles);
  if (step.skipped && !hasConflict) tiles[step.selected].isSkipped = step.skipped[isUndo ? "before" : "after"];
  const targetIndex = isUndo || hasConflict ? step.sheet : step.nextSheet ?? step.sheet;
  state.selected = step.selected;
  if (targetIndex !== state.current) showSheet(targetIndex, targetIndex === step.sheet ? step.selected : 0);
}

/** After a run, only the tiles that were left out stay excluded, since it may contradict any tag. */
async function fetchSheet() {
  const passed = state.sheets.flatMap((sheet) => sheet.tiles.filter((tile) => tile.isSkipped || sheet.runVersion === runVersion));
  const sheet = await postJson("/sheet", { passed: passed.map(getTileFields) });
  if (sheet.runVersion === runVersion) return { ...sheet, tiles: sheet.tiles.map((tile) => ({ ...tile, sessionId })) };
  runVersion = sheet.runVersion;
  return fetchSheet();
}

async function showNewSheet() {
  showSheet(state.sheets.push(await fetchSheet()) - 1);
}

async function showSaved(filters, start, passed) {
  showSheet(state.sheets.push(await fetchSavedSheet({ filters, start, passed, sessionId })) - 1);
}

/** Shows a finished run's contradicted tags at once, unless the user is at work on the sheet. */
async function takeUpRun(disputedCount) {
  if (getSheet().runVersion === runVersion) return;
  if (!getSheet().tiles.length || (disputedCount && isWaiting && !enlarged.open)) return showNewSheet();
  if (disputedCount) showMessage(`The run has finished. The next sheet starts with the tags that it contradicts (${disputedCount}).`, { isProblem: false });
}

function handleStatus(status) {
  drawTotals(status.tags);
  const wasRunning = isRunning;
  isRunning = status.activity.state === "running";
  if (isRunning && !wasRunning) isWaiting = true;
  if (status.runVersion === announcedVersion) return;
  announcedVersion = runVersion = status.runVersion;
  if (shown.tiles && !IS_SAVED_VIEW) enqueue(() => takeUpRun(status.disputedCount));
}

async function startPage() {
  const session = await getJson("/session");
  sessionId = session.sessionId;
  showInfrared(session.infrared);
  showView(session.view);
  state = loadState(sessionId) ?? state;
  await refreshStatus();
  if (IS_SAVED_VIEW) return showSaved(...getUrlQuery());
  if (!getSheet()?.tiles.length || getSheet().runVersion !== runVersion) return showNewSheet();
  const { tiles } = getSheet();
  const { results } = await postJson("/tags", { changes: tiles.map((tile) => createChange({ ...tile, saved: null })) });
  results.forEach(({ saved }, index) => Object.assign(tiles[index], { saved, isSkipped: tiles[index].isSkipped && !saved }));
  showSheet(state.current, state.selected);
}

/** Shows a sheet, and prefetches the one after the last. */
function showSheet(current, selected = 0) {
  Object.assign(state, { current, selected });
  const loading = displaySheet(getSheet().tiles, EMPTY, draw);
  if (IS_SAVED_VIEW || current < state.sheets.length - 1) return;
  prefetched = loading.then(fetchSheet).then((next) => {
    for (const tile of next.tiles) new Image().src = getImageUrl(tile);
    return next;
  }).catch(() => null);
}

function draw() {
  findElement("#sheet").ariaBusy = isWorking() || Boolean(shown.tiles && !shown.isSeen);
  if (!shown.tiles) return;
  drawCards(state.selected);
  drawHistory(state.history);
  if (IS_SAVED_VIEW && !isWorking()) drawFilters(getSheet());
  saveState(sessionId, state);
}

const getTargetIndex = (context) => context.index ?? state.selected;
const actions = {
  accept,
  enter: (_, context) => (enlarged.open ? enlarged.close() : IS_SAVED_VIEW ? actions.next() : accept(_, context)),
  undo: () => replayStep(state.history, true, applyStep),
  redo: () => replayStep(state.history, false, applyStep),
  view: chooseView,
  toggle: (index, context) => toggle(index ?? getTargetIndex(context), context),
  overcast: (index, context) => setTag(index ?? getTargetIndex(context), "overcast", context),
  tag: (tag, context) => setTag(getTargetIndex(context), tag, context),
  remove: (_, context) => setTag(getTargetIndex(context), null, context),
  move: (offset) => { if (getSheet().tiles[state.selected + Number(offset)]) state.selected += Number(offset); },
  enlarge: (_, context) => {
    state.selected = getTargetIndex(context);
    if (enlarged.open) return enlarged.close();
    enlarged.showModal();
    enlarged.focus(); // not its first button, which Space or Enter would press
  },
  next: () => {
    const { filters, start, tiles, total } = getSheet();
    return start + tiles.length < total && showSaved(filters, start, tiles.map(getTileFields));
  },
  previous: () => showSaved(getSheet().filters, getSheet().start - LETTERS.length),
};

registerActions({
  actions,
  keys: {
    ...TAG_KEYS,
    ...Object.fromEntries(LETTERS.flatMap((letter, index) => [
      [letter, ["toggle", index]],
      [`shift+${letter}`, ["overcast", index]],
    ])),
    enter: ["enter"], " ": ["enlarge"], l: ["view"],
    arrowleft: ["move", -1], arrowright: ["move", 1], arrowup: ["move", -COLUMNS], arrowdown: ["move", COLUMNS],
  },
  // What was on the screen when the user acted, which may be long before the action's turn.
  captureContext: (control) => {
    const card = control.closest("#sheet figure");
    isWaiting = false;
    return { shown, isSeen: shown.isSeen, loaded: new Set(shown.loaded), index: card ? Number(card.dataset.index) : null };
  },
  onStart: startPage,
  onComplete: draw,
});
onStatus(handleStatus);
addEventListener("blur", () => { isWaiting = true; });
enlarged.onclick = (event) => event.target.closest("button, a") || enlarged.close();
findElement("#filters").onchange = () => {
  const filters = getSelectedFilters();
  enqueue(() => showSaved(filters));
};
// The back button may bring this page back as it was left, with tags that have changed since.
addEventListener("pageshow", (event) => event.persisted && location.reload());

document.body.classList.add(IS_SAVED_VIEW ? "saved-view" : "tagging-view");
