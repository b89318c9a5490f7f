// The map. Its coordinates are a scene's pixels, and at zoom 0 each is one pixel of the screen.

import * as L from "/leaflet/leaflet-src.esm.js";

export { L };
export const MAX_ZOOM = 5;

const crs = L.extend({}, L.CRS.Simple, { transformation: new L.Transformation(1, 0, 1, 0) });
export const map = L.map("map", {
  crs, maxZoom: MAX_ZOOM, attributionControl: false, doubleClickZoom: false, keyboard: false,
  fadeAnimation: false, inertia: false, zoomAnimation: false, wheelDebounceTime: 20,
});
map.createPane("tags");
map.on("moveend", () => map.getContainer().classList.toggle("sharp", Number.isInteger(map.getZoom())));

/** The pointer's position in the map's container, or null if it is elsewhere. */
export let pointer = null;
map.on("mousemove mouseout", ({ type, containerPoint }) => { pointer = type === "mousemove" ? containerPoint : null; });
// The panel above the map changes its height.
new ResizeObserver(() => map.invalidateSize({ pan: false })).observe(map.getContainer());

export const getPointerLatLng = () => pointer && map.containerPointToLatLng(pointer);
export const getTileZoom = () => Math.round(map.getZoom());
export const toLatLng = ([x, y]) => L.latLng(y, x);
export const getSceneBounds = (scene) => L.latLngBounds([0, 0], [scene.height, scene.width]);

/** Returns a tile's bounds, clipped to its scene. */
export function getTileBounds({ x, y, size }, scene, inset = 0) {
  const [right, bottom] = [Math.min(x + size, scene.width), Math.min(y + size, scene.height)];
  return L.latLngBounds([y + inset, x + inset], [bottom - inset, right - inset]);
}

/** Returns the nearest corner of a pixel in the scene, as [x, y]. */
export function snapToPixelCorner({ lat, lng }, scene) {
  const clamp = (value, maximum) => Math.min(Math.max(Math.round(value), 0), maximum);
  return [clamp(lng, scene.width), clamp(lat, scene.height)];
}

export function zoomToBounds(bounds) {
  map.fitBounds(bounds, { maxZoom: 2, animate: false });
}

/** Zooms are whole numbers, at which pixels are sharp, except in a view that is set here. */
export function setExactView(centre, zoom) {
  map.options.zoomSnap = 0;
  map.setView(centre, zoom, { reset: true });
  map.options.zoomSnap = 1;
}

export function fitScene(scene) {
  const { x, y } = map.getSize();
  const scale = Math.min(x / scene.width, y / scene.height);
  const unit = 2 ** (Math.round(Math.log2(scale)) - 6); // whole pixels for each tile, so that no seam shows
  setExactView(getSceneBounds(scene).getCenter(), Math.log2(Math.floor(scale / unit) * unit));
}

export function panBy([across, down]) {
  const { x, y } = map.getSize();
  map.panBy([(across * x) / 4, (down * y) / 4], { animate: false });
}
