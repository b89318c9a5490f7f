// Corrections on the map: the saved polygons, the handles of the selected one, and the one being drawn.

import { L, getPointerLatLng, map, snapToPixelCorner, toLatLng } from "./map.js";
import { tints } from "./mask.js";

export const COLOURS = { cloud: tints.thick, thin: tints.thin, shadow: tints.shadow, clear: [90, 230, 110] };

const saved = L.layerGroup().addTo(map);
const pendingLayer = L.layerGroup().addTo(map);
let trace = null; // the pending outline, whose last corner follows the pointer

const getStyle = (tag) => ({ color: `rgb(${COLOURS[tag] ?? COLOURS.cloud})`, weight: 3, fillOpacity: 0.2, smoothFactor: 0 });
const toLatLngs = (parts) => parts.map((rings) => rings.map((ring) => ring.map(toLatLng)));
const createHandleIcon = (className) => L.divIcon({ className, iconSize: [12, 12] });

function getBoundingArea(polygon) {
  const bounds = getPolygonBounds(polygon);
  return (bounds.getNorth() - bounds.getSouth()) * (bounds.getEast() - bounds.getWest());
}

export const getPolygonBounds = ({ parts }) => L.latLngBounds(toLatLngs(parts).flat(2));

/** Draws the smaller polygons on top, as they count. `onEdit` gets the selected one's new parts. */
export function drawPolygons(scene, selected, { onClick, onEdit }) {
  saved.clearLayers();
  for (const polygon of scene.polygons.toSorted((one, other) => getBoundingArea(other) - getBoundingArea(one))) {
    const style = { ...getStyle(polygon.tag), className: "correction", dashArray: polygon.file && "6 6", bubblingMouseEvents: false };
    if (polygon.parts.every((rings) => rings.length === 1)) style.fillRule = "nonzero"; // a run fills loops too
    const shape = L.polygon(toLatLngs(polygon.parts), style).addTo(saved);
    shape.on("click", (event) => onClick(event, polygon));
    if (polygon === selected && !polygon.file) addHandles(shape, polygon.parts, scene, onEdit);
  }
}

function addHandles(shape, parts, scene, onEdit) {
  parts.forEach((rings, part) => rings.forEach((ring, index) => {
    const corners = ring.slice(0, -1); // a saved ring ends with its first corner
    const replaceCorners = (changed) => parts.with(part, rings.with(index, [...changed, changed[0]]));
    const addHandle = (position, className, moveCorner) => {
      const marker = L.marker(toLatLng(position), { icon: createHandleIcon(className), draggable: true, keyboard: false });
      const getEditedParts = () => replaceCorners(moveCorner(snapToPixelCorner(marker.getLatLng(), scene)));
      marker.on("drag", () => shape.setLatLngs(toLatLngs(getEditedParts())));
      return marker.on("dragend", () => onEdit(getEditedParts())).on("click", () => {}).addTo(saved);
    };
    corners.forEach((corner, cornerIndex) => {
      const middle = corner.map((value, axis) => (value + ring[cornerIndex + 1][axis]) / 2);
      addHandle(middle, "midpoint", (to) => corners.toSpliced(cornerIndex + 1, 0, to));
      addHandle(corner, "corner", (to) => corners.with(cornerIndex, to)).setZIndexOffset(1000).on("dblclick contextmenu", () => {
        if (corners.length > 3) onEdit(replaceCorners(corners.toSpliced(cornerIndex, 1)));
      });
    });
  }));
}

export function drawPendingPolygon(corners, tag) {
  pendingLayer.clearLayers();
  trace = null;
  if (!corners.length) return;
  const points = corners.map(toLatLng);
  const shape = L.polygon(points, { ...getStyle(tag), weight: 2, interactive: false }).addTo(pendingLayer);
  for (const point of points) L.marker(point, { icon: createHandleIcon("corner"), interactive: false, keyboard: false }).addTo(pendingLayer);
  trace = (point) => shape.setLatLngs([...points, point]);
}

map.on("mousemove move", () => getPointerLatLng() && trace?.(getPointerLatLng()));
