// Building the page. Text is only ever set as text, never parsed as HTML.

export const findElement = (selector) => document.querySelector(selector);

export function createElement(name, properties = {}, ...children) {
  const node = Object.assign(document.createElement(name), properties);
  node.append(...children);
  return node;
}

export function createSwatch(colour, className = "") {
  const square = createElement("i", { className: `swatch ${className}` });
  square.style.background = Array.isArray(colour) ? `rgb(${colour})` : colour;
  return square;
}

/** Returns the entries of a legend, for an object that maps names to colours. */
export const createLegend = (colours) => Object.entries(colours).map(([name, colour]) => createElement("span", {}, createSwatch(colour), name));

/** Shows which of the buttons for an action is the chosen one. */
export function markSelected(action, value, root = document) {
  for (const button of root.querySelectorAll(`[data-action=${action}][data-value]`)) {
    button.ariaPressed = button.dataset.value === value;
  }
}

export const formatCount = ({ count, target }) => (count < target ? `${count}, ${target - count} to go` : `${count} ✓`);

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
