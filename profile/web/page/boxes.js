// The trees that people see: from the outermost functions down, or from the leaves up.

import { NONE, ROOT } from './tree.js';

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

/** @param {Costs} costs @param {Measures} measures @param {number} functionCount */
export function fromTheLeaves(costs, measures, functionCount) {
  const { parent, label } = costs.tree;
  // The stacks of a box lie side by side here: each one's leaf, and the node that it has next.
  const all = new Int32Array(parent.length);
  let count = 0;
  for (let node = 1; node < parent.length; node++) {
    let weight = 0;
    for (let measure = 0; measure < costs.own.length; measure++) weight += costs.own[measure][node];
    if (weight > 0) all[count++] = node;
  }
  const [leaves, next, spareLeaves, spareNext] = [0, 1, 2, 3].map(() => all.slice(0, count));
  const sizes = new Int32Array(functionCount);

  /** Sorts a box's stacks by their next function. @param {Box} box @param {number} from @param {number} to @returns {Box[]} */
  function expand(box, from, to) {
    const funcs = [];
    for (let at = from; at < to; at++) {
      const func = label[next[at]];
      if (func !== NONE && sizes[func]++ === 0) funcs.push(func);
    }
    const starts = [from];
    for (const func of funcs) {
      const start = starts[starts.length - 1];
      starts.push(start + sizes[func]);
      sizes[func] = start;
    }
    for (let at = from; at < to; at++) {
      if (next[at] === ROOT) continue;
      const sorted = sizes[label[next[at]]]++;
      spareLeaves[sorted] = leaves[at];
      spareNext[sorted] = parent[next[at]];
    }
    leaves.set(spareLeaves.subarray(from, to), from);
    next.set(spareNext.subarray(from, to), from);
    return funcs.map((func, index) => {
      sizes[func] = 0;
      const total = costs.own.map(own => sumAt(own, leaves, starts[index], starts[index + 1]));
      const own = box.parent ? total.map(() => 0) : total;
      return new Box(box, func, { own, total }, measures, child => expand(child, starts[index], starts[index + 1]));
    });
  }
  return new Box(null, NONE, costs.at(ROOT), measures, box => expand(box, 0, count));
}

/** @param {Float64Array} values @param {Int32Array} indexes @param {number} from @param {number} to */
function sumAt(values, indexes, from, to) {
  let sum = 0;
  for (let at = from; at < to; at++) sum += values[indexes[at]];
  return sum;
}
