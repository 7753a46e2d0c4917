// The tree that people see, from the outermost functions down.

import { ROOT } from './tree.js';

/** @typedef {import('./costs.js').Costs} Costs @typedef {import('./measures.js').Measures} Measures */

/** A function at one place in a tree. Its children are worked out only when they are wanted. */
export class Box {
  /** @type {Box[] | undefined} */
  #children;

  /**
   * @param {Box | null} parent @param {number} func @param {import('./costs.js').Figures} figures
   * @param {Measures} measures @param {(box: Box) => Box[]} expand
   */
  constructor(parent, func, { own, total }, measures, expand) {
    this.parent = parent;
    this.func = func;
    this.own = own;
    this.total = total;
    this.width = measures.width(total);
    this.expand = expand;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
  }

  /** The widest first. @returns {Box[]} */
  get children() {
    return (this.#children ??= this.expand(this).sort((a, b) => b.width - a.width || a.func - b.func));
  }

  /** The functions from the root to it. @returns {number[]} */
  get trail() {
    const trail = [];
    for (let box = /** @type {Box} */ (this); box.parent; box = box.parent) trail.push(box.func);
    return trail.reverse();
  }

  /** The box as far down `trail` as there is one. @param {number[]} trail */
  follow(trail) {
    let box = /** @type {Box} */ (this);
    for (const func of trail) {
      const child = box.children.find(it => it.func === func);
      if (!child) break;
      box = child;
    }
    return box;
  }
}

/** @param {Costs} costs @param {Measures} measures */
export function fromTheTop(costs, measures) {
  const { tree } = costs;
  /** @param {Box | null} parent @param {number} node @returns {Box} */
  const boxAt = (parent, node) => new Box(parent, tree.label[node], costs.at(node), measures, box =>
    tree.children(node).filter(child => costs.total.some(total => total[child] > 0)).map(child => boxAt(box, child)));
  return boxAt(null, ROOT);
}
