// Places a flame graph's boxes.

/** @typedef {import('./boxes.js').Box} Box @typedef {{ box: Box, x: number, width: number }} Placed */

const NARROWEST_BOX = 0.75;
/** Rows that take longer than this are worked out only when they are scrolled to. */
const EAGER_MS = 25;

export class FlameLayout {
  /** @type {Placed[][]} */
  #rows;

  /** @param {Box} root @param {number} width @param {import('./measures.js').Measures} measures */
  constructor(root, width, measures) {
    this.measures = measures;
    this.#rows = [[{ box: root, x: 0, width }]];
    this.scale = width / root.width;
    const deadline = performance.now() + EAGER_MS;
    for (let depth = 1; this.row(depth).length > 0 && performance.now() < deadline;) depth++;
  }

  /** A box is painted as running on its left, so the children that ran go there. @param {Box} parent */
  #drawnChildren(parent) {
    /** @param {Box} box */
    const waiting = box => this.measures.waiting(box.total) / box.width;
    const drawn = parent.children.filter(box => box.width * this.scale >= NARROWEST_BOX);
    return waiting(parent) > 0 ? drawn.sort((a, b) => waiting(a) - waiting(b)) : drawn;
  }

  /** From left to right. Past the deepest, rows are empty. @param {number} depth */
  row(depth) {
    while (depth >= this.#rows.length && this.#rows[this.#rows.length - 1].length > 0) {
      const row = [];
      for (const parent of this.#rows[this.#rows.length - 1]) {
        let { x } = parent;
        for (const box of this.#drawnChildren(parent.box)) {
          const width = box.width * this.scale;
          row.push({ box, x, width });
          x += width;
        }
      }
      this.#rows.push(row);
    }
    return this.#rows[depth] ?? [];
  }

  /** How many rows have been found so far. */
  get knownRows() {
    return this.#rows.length;
  }

  /** Every box that is wide enough to draw. */
  all() {
    this.row(Infinity);
    return this.#rows.flat().map(placed => placed.box);
  }

  /** `box`, or else the nearest above it that is drawn. @param {Box} box @returns {Placed} */
  nearest(box) {
    for (let above = /** @type {Box | null} */ (box); above; above = above.parent) {
      const placed = this.row(above.depth).find(it => it.box === above);
      if (placed) return placed;
    }
    return this.#rows[0][0];
  }
}
