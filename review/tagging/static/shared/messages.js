// Messages, which stay for their display duration, and then until the user's next action.

import { createElement, findElement } from "./dom.js";

const getDisplayDuration = (text) => 4000 + 60 * text.length; // milliseconds

export function showMessage(text, { isProblem = true } = {}) {
  const list = findElement("#problem");
  [...list.children].find((message) => message.firstChild.textContent === text)?.remove();
  const close = createElement("button", { ariaLabel: "Dismiss", onclick: () => message.remove() }, "×");
  const message = createElement("p", { className: isProblem ? "problem" : "" }, createElement("span", {}, text), close);
  message.dataset.readBy = Date.now() + getDisplayDuration(text);
  list.append(message);
  if (isProblem) findElement("dialog")?.close(); // which would cover it
}

export function clearReadMessages() {
  for (const message of [...findElement("#problem").children]) {
    if (Date.now() > message.dataset.readBy) message.remove();
  }
}
