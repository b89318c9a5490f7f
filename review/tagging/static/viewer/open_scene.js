// The open scene: its data from the server, its layers on the map, and its position in the URL.

import { getJson } from "../shared/api.js";
import { findElement, markSelected } from "../shared/dom.js";
import { showMessage } from "../shared/messages.js";
import { showInfrared } from "../shared/views.js";
import { fitScene, getPointerLatLng, map } from "./map.js";
import { MaskLayer, STYLES, drawLegend, isDifference } from "./mask.js";
import { ImageLayer } from "./image.js";
import { markScene } from "./scenes.js";
import { drawTags } from "./tags.js";

export let scene = null;
export let imageLayer = null;
export let mask = null;
let style = STYLES[0];
let chosenLayer = "current"; // it is shown wherever a scene has it

const LAYERS = ["current", "start", "start-difference", "previous-difference"];

export const fit = () => fitScene(scene);
export const isInScene = ({ lat, lng }) => lng >= 0 && lat >= 0 && lng < scene.width && lat < scene.height;

/** Opens a scene, or reloads the open one. `setView` sets the map's view of a new one. */
export async function openScene(name, setView = fit) {
  const before = scene;
  scene = await getJson("/scene", { scene: name });
  scene.errors.forEach((error) => showMessage(error));
  if (before?.name !== name) {
    mask?.remove();
    mask = null;
    imageLayer?.remove();
    map.options.minZoom = -Math.log2(scene.maxStep); // the setter would start to zoom
    setView();
    imageLayer = addLayer(new ImageLayer(scene));
    markScene(name);
  }
  drawMask();
  drawTags(scene);
  showInfrared([scene.infrared]);
  findElement("#scene-name").textContent = name;
  findElement("#status").textContent = `Polygons are saved in ${scene.corrections}`;
}

function addLayer(layer) {
  return layer.on("progress", () => map.fire("progress")).addTo(map);
}

const getShownLayer = () => (scene.layers[chosenLayer] ? chosenLayer : "current");

function describeLayer(layer) {
  const { producer, run } = scene.layers[layer] ?? {};
  if (!producer) return "No mask: the ready model cannot take this scene";
  return isDifference(layer) ? `The last run against ${producer}` : `The mask of ${producer}${run && `, in ${run}`}`;
}

/** Shows the chosen layer in the chosen style. */
function drawMask() {
  const layer = getShownLayer();
  if (mask?.query.key !== scene.layers[layer]?.key) {
    mask?.remove();
    mask = scene.layers[layer] ? addLayer(new MaskLayer(scene, layer, style)) : null;
  }
  if (mask && mask.style !== style) Object.assign(mask, { style }).refresh();
  markSelected("layer", layer);
  markSelected("style", isDifference(layer) ? "" : style);
  drawLegend(isDifference(layer) ? "difference" : style);
  findElement("#origin").textContent = describeLayer(layer);
  findElement("#layers").hidden = Object.keys(scene.layers).length < 2;
  for (const button of document.querySelectorAll("[data-action=layer]")) button.hidden = !scene.layers[button.dataset.value];
}

/** Changes to the named layer of the scene, or to the next. */
export function chooseLayer(name) {
  const available = LAYERS.filter((layer) => scene.layers[layer]);
  chosenLayer = name ?? available[(available.indexOf(getShownLayer()) + 1) % available.length] ?? chosenLayer;
  drawMask();
}

/** Changes to the named style of the mask, or to the next. A difference has none, so the mask replaces it. */
export function chooseStyle(name) {
  if (isDifference(getShownLayer())) chosenLayer = "current";
  else name ??= STYLES[(STYLES.indexOf(style) + 1) % STYLES.length];
  style = name ?? style;
  drawMask();
}

/** Shows the loading progress, and returns whether any tile is pending. */
export function drawProgress() {
  const [verb, layer] = [["Reading", imageLayer], ["Masking", mask]].find(([, layer]) => layer?.getReadyFraction() < 1) ?? [];
  const fraction = layer?.getReadyFraction();
  findElement("#progress").textContent = layer ? `${verb}… ${fraction ? `${Math.floor(100 * fraction)} %` : ""}` : "";
  return Boolean(layer);
}

map.on("moveend", () => {
  const { lat, lng } = map.getCenter();
  const position = { scene: scene.name, x: Math.round(lng), y: Math.round(lat), zoom: map.getZoom() };
  history.replaceState(null, "", `#${new URLSearchParams(position)}`);
});

/** Shows the pixel that is under the pointer now. */
export function drawReadout() {
  const point = scene && getPointerLatLng();
  const details = point && isInScene(point) ? [`x ${Math.floor(point.lng)}, y ${Math.floor(point.lat)}`, mask?.describe(point)] : [];
  findElement("#pixel").textContent = details.filter(Boolean).join(": ");
}

map.on("mousemove mouseout move progress", drawReadout);
