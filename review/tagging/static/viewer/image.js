// The scene's image, in the chosen view.

import { view } from "../shared/views.js";
import { SceneLayer } from "./tiles.js";

export class ImageLayer extends SceneLayer {
  path = "/image";

  getQuery() {
    return { view };
  }

  async decode(response) {
    return createImageBitmap(await response.blob());
  }

  paint(context, bitmap, left, top, scale) {
    context.imageSmoothingEnabled = false;
    context.setTransform(scale, 0, 0, scale, 0, 0);
    context.drawImage(bitmap, -left, -top);
  }
}
