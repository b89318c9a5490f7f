// Draws a point in each view: in its surroundings, and enlarged.

import { buildUrl, sendRequest } from "../shared/api.js";
import { VIEW_NAMES, view } from "../shared/views.js";

const ZOOMED_SIZE = 33; // pixels of the scene
const SCALES = [2, 16]; // pixels of the canvas for each one of the scene

const images = new Map();

/** Returns a promise of the point's image, whose squares are the views from left to right. */
export function loadImage(point, sessionId) {
  const url = buildUrl("/point-image", { ...point, sessionId });
  if (!images.has(url)) {
    const loading = sendRequest(url).then(async (response) => createImageBitmap(await response.blob()));
    loading.catch(() => images.delete(url));
    images.set(url, loading);
    if (images.size > 16) images.delete(images.keys().next().value);
  }
  return images.get(url);
}

/** Draws `image`, with the chosen view in the first figure. With no image, the figures are hidden. */
export function drawImage(image) {
  const names = Object.keys(VIEW_NAMES);
  const ordered = [view, ...names.filter((name) => name !== view)];
  document.querySelectorAll("main figure").forEach((figure, index) => {
    figure.hidden = !image;
    if (!image) return;
    figure.querySelector("figcaption").textContent = VIEW_NAMES[ordered[index]];
    const left = names.indexOf(ordered[index]) * image.height;
    figure.querySelectorAll("canvas").forEach((canvas, isZoomed) => {
      drawSquare(canvas, image, left, isZoomed ? ZOOMED_SIZE : image.height, SCALES[isZoomed]);
    });
  });
}

/** Draws the central `size` pixels of the view at `left`, with marks that leave the point itself visible. */
function drawSquare(canvas, image, left, size, scale) {
  canvas.width = canvas.height = size * scale;
  const context = canvas.getContext("2d");
  const inset = (image.height - size) / 2;
  context.imageSmoothingEnabled = false;
  context.drawImage(image, left + inset, inset, size, size, 0, 0, canvas.width, canvas.height);
  context.translate(canvas.width / 2, canvas.height / 2);
  const marks = new Path2D();
  for (const [x, y] of [[1, 0], [-1, 0], [0, 1], [0, -1]]) {
    marks.moveTo(12 * x, 12 * y);
    marks.lineTo(48 * x, 48 * y);
  }
  if (size === ZOOMED_SIZE) marks.rect(-scale / 2 - 3, -scale / 2 - 3, scale + 6, scale + 6);
  for (const [strokeStyle, lineWidth] of [["#000", 6], ["#0ff", 3]]) Object.assign(context, { strokeStyle, lineWidth }).stroke(marks);
}
