// A scene's tags, drawn where they lie.

import { createElement } from "../shared/dom.js";
import { L, getTileBounds, map } from "./map.js";

const renderer = L.svg({ pane: "tags" });
const drawn = L.layerGroup().addTo(map);
const selection = L.layerGroup().addTo(map);

export function drawTags(scene) {
  drawn.clearLayers();
  for (const tile of scene.tags) {
    const { tag, auto, disputed } = tile.saved;
    const bounds = getTileBounds(tile, scene, tile.size / 100); // so that neighbours' frames both show
    const className = `tagged ${tag} ${auto ? "automatic" : ""} ${tile.conflict ? "conflict" : ""}`;
    L.rectangle(bounds, { renderer, className: disputed ? "contradicted" : className, interactive: false }).addTo(drawn);
    if (!disputed) continue;
    const icon = L.divIcon({ className: "warning", html: createElement("span", {}, `⚠ ${tag}`), iconSize: null, iconAnchor: [0, 0] });
    L.marker(bounds.getSouthWest(), { icon, pane: "tags", interactive: false, keyboard: false }).addTo(drawn);
  }
}

export function drawSelectedTile(tile, scene) {
  selection.clearLayers();
  if (tile) L.rectangle(getTileBounds(tile, scene), { className: "selected-tile", interactive: false }).addTo(selection);
}

/** Returns the smallest tagged tile at a point of the scene, or else the tile of the grid. */
export function findTileAt(point, scene) {
  const [tagged] = scene.tags.filter((tile) => getTileBounds(tile, scene).contains(point)).sort((one, other) => one.size - other.size);
  const [x, y] = [point.lng, point.lat].map((value) => Math.floor(value / scene.tileSize) * scene.tileSize);
  const size = Math.min(scene.tileSize, Math.max(scene.width - x, scene.height - y));
  return tagged ?? { scene: scene.name, x, y, size, saved: null };
}
