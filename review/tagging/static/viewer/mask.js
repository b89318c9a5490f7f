// The mask as an outline, a fill, classes or a probability, or its difference from another, with a legend.

import { getJson } from "../shared/api.js";
import { createLegend, createSwatch, findElement } from "../shared/dom.js";
import { getTileZoom, map } from "./map.js";
import { MAP_TILE_SIZE, SceneLayer } from "./tiles.js";

export const STYLES = ["outline", "fill", "classes", "probability"];
export const { codes, tints, ramp } = await getJson("/legend");

const PADDED_SIZE = MAP_TILE_SIZE + 2; // a tile's data has a border
const NAMES = { clear: "clear", thick: "thick cloud", thin: "thin cloud", shadow: "shadow", nodata: "no data" };
const DIFFERENCES = { "cloud added": tints.thick, "cloud removed": [0, 230, 255], "other change": tints.thin };
const KEYS = {
  difference: DIFFERENCES,
  outline: { cloud: tints.thick, shadow: tints.shadow },
  fill: { cloud: tints.thick },
  classes: { [NAMES.thick]: tints.thick, [NAMES.thin]: tints.thin, shadow: tints.shadow },
};

/** Returns the colour of each of the 256 values, packed as in ImageData. Others are transparent. */
function createPalette(colours, alpha) {
  const bytes = new Uint8Array(4 * 256);
  for (const [value, colour] of Object.entries(colours)) bytes.set([...colour, alpha], 4 * value);
  return new Uint32Array(bytes.buffer);
}

const cloud = { [codes.thick]: tints.thick, [codes.thin]: tints.thick };
const PENDING_PALETTE = createPalette({ [codes.pending]: [0, 0, 0] }, 110); // so that it is not taken for clear
const PALETTES = {
  outline: createPalette({ ...cloud, [codes.shadow]: tints.shadow }, 255),
  fill: createPalette(cloud, 120),
  classes: createPalette({ ...cloud, [codes.thin]: tints.thin, [codes.shadow]: tints.shadow }, 130),
  probability: createPalette(ramp, 215),
  difference: createPalette([[0, 0, 0], ...Object.values(DIFFERENCES)], 200).fill(0, 0, 1),
};

const image = new ImageData(MAP_TILE_SIZE, MAP_TILE_SIZE);
const pixels = new Uint32Array(image.data.buffer);

export class MaskLayer extends SceneLayer {
  path = "/mask";

  /** `layer` is one of `scene.layers`. The planes of a difference are the classes of the two masks. */
  constructor(scene, layer, style) {
    super(scene, { className: "mask", zIndex: 2 });
    this.query = { layer, key: scene.layers[layer].key };
    this.isDifference = isDifference(layer);
    this.style = style;
  }

  getQuery() {
    return this.query;
  }

  async decode(response) {
    const bytes = new Uint8Array(await response.arrayBuffer());
    const [classes, second] = [bytes.subarray(0, PADDED_SIZE * PADDED_SIZE), bytes.subarray(PADDED_SIZE * PADDED_SIZE)];
    if (!this.isDifference) return { classes, percent: second };
    return { classes, baseline: second, differences: classes.map((code, index) => classifyDifference(code, second[index])) };
  }

  paint(context, { classes, percent, differences }, left, top, scale) {
    const style = differences ? "difference" : this.style;
    const [values, colours] = [differences ?? (style === "probability" ? percent : classes), PALETTES[style]];
    const paintPixel = style === "outline" ? outlinePixel : fillPixel;
    pixels.fill(0);
    for (let y = 0, row = top + 1; y < MAP_TILE_SIZE; y += scale, row += 1) {
      for (let x = 0, index = row * PADDED_SIZE + left + 1; x < MAP_TILE_SIZE; x += scale, index += 1) {
        if (values[index] === codes.pending) fillPixel(y * MAP_TILE_SIZE + x, scale, values, index, PENDING_PALETTE);
        else paintPixel(y * MAP_TILE_SIZE + x, scale, values, index, colours);
      }
    }
    context.putImageData(image, 0, 0);
  }

  /** Returns the class and the probability at a point, in words, if they have been loaded. */
  describe(point) {
    const { x, y } = map.project(point, getTileZoom());
    const { url, left, top } = this.locateSourceTile(x, y, getTileZoom());
    const data = this.cache.get(url)?.data;
    if (!data) return "";
    const index = PADDED_SIZE * (top + 1) + left + 1;
    const code = data.classes[index];
    if (code === codes.pending) return "not masked yet";
    if (code === codes.nodata) return NAMES.nodata;
    if (!data.baseline) return `${getClassName(code)}, probability ${data.percent[index]} %`;
    return `${getClassName(code)}, ${data.baseline[index] === code ? "as before" : `was ${getClassName(data.baseline[index])}`}`;
  }
}

export const isDifference = (layer) => layer.endsWith("-difference");
const isCloud = (code) => code === codes.thick || code === codes.thin;
const getClassName = (code) => NAMES[Object.keys(codes).find((name) => codes[name] === code)];

/** Returns 0 if the class `code` equals `baseline`, or else the 1-based index in DIFFERENCES. */
function classifyDifference(code, baseline) {
  if (code === codes.pending) return code;
  if (code === baseline) return 0;
  return isCloud(code) === isCloud(baseline) ? 3 : isCloud(code) ? 1 : 2;
}

/** Paints the square of `pixels` from `corner` on that shows `values[at]`. */
function fillPixel(corner, scale, values, index, colours) {
  const colour = colours[values[index]];
  for (let row = 0; colour && row < scale; row += 1) drawLine(corner + row * MAP_TILE_SIZE, 1, scale, colour);
}

/** Likewise. An outline lies just inside its area, and when pixels are enlarged, just outside it too. */
function outlinePixel(corner, scale, values, index, colours) {
  const colour = colours[values[index]];
  if (!colour && scale === 1) return;
  const left = getColourOr(colour, values[index - 1], colours);
  const right = getColourOr(colour, values[index + 1], colours);
  const above = getColourOr(colour, values[index - PADDED_SIZE], colours);
  const below = getColourOr(colour, values[index + PADDED_SIZE], colours);
  if (left !== colour) drawLine(corner, MAP_TILE_SIZE, scale, colour || left);
  if (right !== colour) drawLine(corner + scale - 1, MAP_TILE_SIZE, scale, colour || right);
  if (above !== colour) drawLine(corner, 1, scale, colour || above);
  if (below !== colour) drawLine(corner + (scale - 1) * MAP_TILE_SIZE, 1, scale, colour || below);
}

const getColourOr = (fallback, value, colours) => (value === codes.pending ? fallback : colours[value]);

function drawLine(start, step, length, colour) {
  for (let index = 0; index < length; index += 1) pixels[start + index * step] = colour;
}

export function drawLegend(style) {
  const gradient = `linear-gradient(to right, ${ramp.map((colour) => `rgb(${colour})`)})`;
  const entries = style === "probability"
    ? ["0 %", createSwatch(gradient, "ramp"), "100 % cloud"]
    : createLegend(KEYS[style]);
  findElement("#legend").replaceChildren(...entries);
}
