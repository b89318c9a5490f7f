// Turns keys and buttons into actions, and runs those one after another, so that none is lost.

import { clearReadMessages, showMessage } from "./messages.js";

const HISTORY_KEYS = {
  backspace: ["undo"], "ctrl+z": ["undo"],
  "shift+backspace": ["redo"], "ctrl+shift+z": ["redo"], "ctrl+y": ["redo"],
};
export const TAG_KEYS = { 1: ["tag", "clear"], 2: ["tag", "cloudy"], 3: ["tag", "overcast"], 0: ["remove"] };

let queue = Promise.resolve();
let pendingCount = 0;
let draw = () => {};
let initialize = null; // the page's start, until it has succeeded

export const isWorking = () => pendingCount > 0;

async function initializeOnce() {
  await initialize?.();
  initialize = null;
}

/** Runs `action` after all earlier ones. If the page's start has failed, that is tried again first. */
export function enqueue(action = () => {}) {
  pendingCount += 1;
  document.querySelector("main").ariaBusy = true;
  queue = queue.then(clearReadMessages).then(initializeOnce).then(action).catch((error) => showMessage(error.message)).then(() => {
    pendingCount -= 1;
    draw();
  }).catch(reportError);
}

/**
 * `actions` are functions of a value and of what `captureContext(target)` gave when the user acted.
 * `keys` maps a key to an action's name and value, as `data-action` and `data-value` do for a button.
 * `onStart` loads the page's data, and `onComplete` draws the page after each action.
 */
export function registerActions({ actions, keys, captureContext = () => {}, onStart, onComplete }) {
  draw = onComplete;
  initialize = onStart;
  enqueue();
  const startAction = (name, value, target) => {
    const context = captureContext(target);
    enqueue(() => actions[name](value, context));
  };
  document.addEventListener("keydown", (event) => {
    const key = event.key.toLowerCase();
    // A control keeps the keyboard until the user leaves it, so that no typed letter acts as a key.
    if (event.target.closest("input, select")) {
      if (key === "escape") event.target.blur();
      return;
    }
    const command = event.ctrlKey || event.metaKey ? "ctrl+" : "";
    const all = { ...HISTORY_KEYS, ...keys };
    // Some keyboards need Shift for digits.
    const binding = all[command + (event.shiftKey ? "shift+" : "") + key] ?? all[command + key];
    const isActivating = ["enter", " "].includes(key) && event.target.matches(":is(button, a):focus-visible");
    if (!binding || event.altKey || isActivating) return;
    event.preventDefault();
    if (!event.repeat || key.startsWith("arrow")) startAction(binding[0], binding[1], document.body);
  });
  document.addEventListener("click", (event) => {
    const control = event.target.closest("[data-action]");
    if (!control) return;
    if (event.detail) control.blur(); // or the next Enter would press it again
    const { action, shiftAction, value } = control.dataset;
    startAction((event.shiftKey && shiftAction) || action, value, control);
  });
}
