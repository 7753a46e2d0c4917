// Paints on a canvas.

import { place } from './dom.js';

/**
 * Sizes a canvas in CSS pixels, sharp on any display, and returns its cleared context.
 * @param {HTMLElement} parent that holds it @param {number} width @param {number} height
 */
export function clearCanvas(parent, width, height) {
  const canvas = /** @type {HTMLCanvasElement} */ (parent.querySelector('canvas'));
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const context = /** @type {CanvasRenderingContext2D} */ (place(canvas, { width, height }).getContext('2d'));
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

/** Rectangles to paint, which go by colour since a canvas is slow to change that. */
export class Rectangles {
  /** @type {Map<string, number[]>} */
  #byColor = new Map();

  /** @param {string} color @param {number} x @param {number} y @param {number} width @param {number} height */
  add(color, x, y, width, height) {
    if (!this.#byColor.has(color)) this.#byColor.set(color, []);
    if (width > 0) this.#byColor.get(color)?.push(x, y, width, height);
  }

  /** @param {CanvasRenderingContext2D} context */
  paint(context) {
    for (const [color, sides] of this.#byColor) {
      context.fillStyle = color;
      for (let at = 0; at < sides.length; at += 4) context.fillRect(sides[at], sides[at + 1], sides[at + 2], sides[at + 3]);
    }
  }
}
