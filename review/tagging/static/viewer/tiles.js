// A map layer whose tiles fill in as the server gets them ready, and stay sharp at any zoom.

import { buildUrl, sendRequest } from "../shared/api.js";
import { createElement, sleep } from "../shared/dom.js";
import { showMessage } from "../shared/messages.js";
import { L, MAX_ZOOM, getSceneBounds, getTileZoom, map, pointer } from "./map.js";

export const MAP_TILE_SIZE = 512;
const CACHE_SIZE = 128;

/**
 * A subclass gives `path`, `getQuery()`, `decode(response)` and `paint(context, data, left, top, scale)`,
 * which draws the data from (left, top) on, with `scale` pixels of the canvas for each of its own.
 * The layer fires "progress" whenever `getReadyFraction()` may have changed.
 */
export class SceneLayer extends L.GridLayer {
  cache = new Map();
  canvases = new Map(); // each one's coordinates, and the fraction of it that is drawn

  constructor(scene, options) {
    const minZoom = -Math.log2(scene.maxStep);
    super({ tileSize: MAP_TILE_SIZE, bounds: getSceneBounds(scene), minZoom, maxZoom: MAX_ZOOM, keepBuffer: 1, updateInterval: 30, ...options });
    this.scene = scene;
    this.on("tileunload", ({ tile }) => this.canvases.delete(tile));
  }

  getEvents() {
    // Without `viewprereset`, the old zoom's tiles stay up, scaled, until the new ones have come.
    const { viewprereset, moveend, ...events } = super.getEvents();
    events.moveend = () => {
      moveend.call(this);
      this.prefetchNeighbours();
    };
    return events;
  }

  createTile(coords, done) {
    const canvas = createElement("canvas", { width: MAP_TILE_SIZE, height: MAP_TILE_SIZE });
    this.fill(canvas, coords, () => done(null, canvas));
    return canvas;
  }

  /** Draws every tile again in place, so that the map never goes blank. */
  refresh() {
    for (const [canvas, { coords, done }] of this.canvases) this.fill(canvas, coords, done);
  }

  /** Returns the fraction of the tiles in view that is drawn. */
  getReadyFraction() {
    let [drawn, all] = [0, 0];
    for (const { coords, fraction } of this.canvases.values()) {
      if (!isInView(coords)) continue;
      const clipLength = (length, index) => Math.min(length * 2 ** coords.z - index * MAP_TILE_SIZE, MAP_TILE_SIZE);
      const area = clipLength(this.scene.width, coords.x) * clipLength(this.scene.height, coords.y);
      drawn += fraction * area;
      all += area;
    }
    return all ? drawn / all : 1;
  }

  async fill(canvas, coords, done) {
    const job = { coords, done, fraction: 0 };
    const isCurrent = () => this.canvases.get(canvas) === job;
    const { url, left, top, scale } = this.locateSourceTile(coords.x * MAP_TILE_SIZE, coords.y * MAP_TILE_SIZE, coords.z);
    this.canvases.set(canvas, job);
    this.fire("progress");
    for (let round = 0; isCurrent() && job.fraction < 1; round += 1) {
      // The server drops the work that nobody asks for any more.
      if (!round || (isInView(coords) && !document.hidden)) {
        const { data, fraction } = await this.load(url).catch((error) => {
          showMessage(error.message);
          return { fraction: 1 };
        });
        if (!isCurrent()) return;
        if (data) this.paint(canvas.getContext("2d", { willReadFrequently: true }), data, left, top, scale);
        job.fraction = fraction;
        job.done?.();
        job.done = null;
        this.fire("progress");
        if (this.getReadyFraction() === 1) this.prefetchNeighbours();
      }
      if (job.fraction < 1) await sleep(Math.min(30 * round, 600));
    }
  }

  /** While the user looks, loads what a zoom or a pan would show, one tile at a time. */
  async prefetchNeighbours() {
    const prefetchId = (this.prefetchId = {});
    await sleep(30);
    const [zoom, centre, half] = [getTileZoom(), getVisibleBounds().getCenter(), map.getSize().divideBy(2)];
    const anchor = centre.add(pointer?.subtract(half) ?? [0, 0]); // a zoom by the wheel keeps it fixed
    const views = [[1, centre.add(anchor), half], [0, centre, half.add([MAP_TILE_SIZE / 2, MAP_TILE_SIZE / 2])], [-1, centre.subtract(anchor.divideBy(2)), half]];
    for (const [zoomOffset, middle, radius] of views) {
      for (const { x, y } of this.iterateTiles(zoom + zoomOffset, L.bounds(middle.subtract(radius), middle.add(radius)))) {
        if (this.prefetchId !== prefetchId || !map.hasLayer(this) || this.getReadyFraction() < 1) return;
        const { url } = this.locateSourceTile(x * MAP_TILE_SIZE, y * MAP_TILE_SIZE, zoom + zoomOffset);
        await this.load(url).catch(() => {}); // it is reported if the user goes there
      }
    }
  }

  *iterateTiles(zoom, { min, max }) {
    if (zoom < this.options.minZoom) return;
    const [right, bottom] = [this.scene.width, this.scene.height].map((length) => length * 2 ** zoom);
    for (let y = Math.max(Math.floor(min.y / MAP_TILE_SIZE), 0); y * MAP_TILE_SIZE < Math.min(max.y, bottom); y += 1) {
      for (let x = Math.max(Math.floor(min.x / MAP_TILE_SIZE), 0); x * MAP_TILE_SIZE < Math.min(max.x, right); x += 1) yield { x, y };
    }
  }

  /** Returns the server's tile that holds a point of the map, and where it lies in that. */
  locateSourceTile(x, y, zoom) {
    const [step, scale] = [2 ** Math.max(-zoom, 0), 2 ** Math.max(zoom, 0)];
    const [left, top] = [Math.floor(x / scale), Math.floor(y / scale)];
    const tileIndex = { step, column: Math.floor(left / MAP_TILE_SIZE), row: Math.floor(top / MAP_TILE_SIZE) };
    const url = buildUrl(this.path, { scene: this.scene.name, ...this.getQuery(), ...tileIndex });
    return { url, left: left % MAP_TILE_SIZE, top: top % MAP_TILE_SIZE, scale };
  }

  load(url) {
    const entry = this.cache.get(url) ?? {};
    this.cache.delete(url);
    this.cache.set(url, entry);
    if (this.cache.size > CACHE_SIZE) this.cache.delete(this.cache.keys().next().value);
    entry.loading ??= sendRequest(url).then(async (response) => {
      const fraction = Number(response.headers.get("Ready-Fraction"));
      entry.data = await this.decode(response);
      if (fraction < 1) entry.loading = null;
      return { data: entry.data, fraction };
    }).catch((error) => {
      entry.loading = null;
      throw error;
    });
    return entry.loading;
  }
}

/** Returns the window's bounds in the pixels of the tiles that it shows. */
function getVisibleBounds() {
  const [{ min, max }, scale] = [map.getPixelBounds(), map.getZoomScale(getTileZoom())];
  return L.bounds(min.multiplyBy(scale), max.multiplyBy(scale));
}

function isInView({ x, y, z }) {
  return z === getTileZoom() && getVisibleBounds().overlaps(L.bounds([x * MAP_TILE_SIZE, y * MAP_TILE_SIZE], [(x + 1) * MAP_TILE_SIZE, (y + 1) * MAP_TILE_SIZE]));
}
