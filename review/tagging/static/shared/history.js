// Undo and redo. A history is plain data, so that it can be stored across a reload.

import { isRefusal } from "./api.js";
import { findElement } from "./dom.js";
import { showMessage } from "./messages.js";

const MAX_STEPS = 200;

export const createHistory = () => ({ done: [], undone: [] });
export const invertChange = (change) => ({ ...change, before: change.after, after: change.before });

export function recordStep(history, step) {
  history.done = [...history.done.slice(1 - MAX_STEPS), step];
  history.undone = [];
}

/** `apply(step, isUndo)` applies a step. One that the server refuses is skipped, so that it blocks no other. */
export async function replayStep(history, isUndo, apply) {
  const [from, to] = isUndo ? [history.done, history.undone] : [history.undone, history.done];
  if (!from.length) return;
  try {
    await apply(from.at(-1), isUndo);
  } catch (error) {
    if (!isRefusal(error)) throw error;
    showMessage(`That step was skipped. ${error.message}`);
  }
  to.push(from.pop());
}

export function drawHistory(history, canUndoMore = false) {
  findElement("[data-action=undo]").disabled = !(history.done.length || canUndoMore);
  findElement("[data-action=redo]").disabled = !history.undone.length;
}

/** Returns the state that this tab stored for this page, unless the server was restarted since. */
export function loadState(sessionId) {
  const stored = JSON.parse(sessionStorage.getItem(location.pathname));
  return stored?.sessionId === sessionId ? stored.state : null;
}

export function saveState(sessionId, state) {
  try {
    sessionStorage.setItem(location.pathname, JSON.stringify({ sessionId, state }));
  } catch {
    sessionStorage.removeItem(location.pathname); // it is full, and an older state would mislead
  }
}
