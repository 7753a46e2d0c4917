// The tree from the leaves up.

import { Box } from './boxes.js';
import { NONE, ROOT } from './tree.js';

/** @typedef {import('./costs.js').Costs} Costs @typedef {import('./measures.js').Measures} Measures */

/** Hot functions have thousands of callers. Those with less of the whole are under a pixel on any screen. */
const LEAST_INVERTED_SHARE = 1 / 5000;

/** Grows a tree from the leaves. The stacks of one box lie side by side in its arrays. */
class Inversion {
  /** @param {Costs} costs @param {Measures} measures @param {number} functionCount */
  constructor(costs, measures, functionCount) {
    this.costs = costs;
    this.measures = measures;
    this.least = measures.width(costs.at(ROOT).total) * LEAST_INVERTED_SHARE;
    this.nothing = costs.own.map(() => 0);
    const all = leavesOf(costs);
    // By stack, its leaf and the node that it has next, with room to sort both.
    this.leaves = all.slice();
    this.next = all.slice();
    this.sortedLeaves = new Int32Array(all.length);
    this.sortedNext = new Int32Array(all.length);
    /** By function. It is all zeroes between calls. */
    this.sizes = new Int32Array(functionCount);
  }

  /** Sorts some stacks by their next function, and moves each on. @param {number} from @param {number} to */
  #sort(from, to) {
    const { leaves, next, sortedLeaves, sortedNext, sizes, costs: { tree: { parent, label } } } = this;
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
      sortedLeaves[sorted] = leaves[at];
      sortedNext[sorted] = parent[next[at]];
    }
    for (let at = from; at < to; at++) {
      leaves[at] = sortedLeaves[at];
      next[at] = sortedNext[at];
    }
    for (const func of funcs) sizes[func] = 0;
    return { funcs, starts };
  }

  /** @param {Box} box @param {number} from @param {number} to its stacks @returns {Box[]} */
  expand(box, from, to) {
    const { costs, measures, leaves } = this;
    const { funcs, starts } = this.#sort(from, to);
    const children = [];
    for (let index = 0; index < funcs.length; index++) {
      const start = starts[index];
      const end = starts[index + 1];
      const total = end - start === to - from ? box.total : costs.own.map(own => sumAt(own, leaves, start, end));
      if (measures.width(total) < this.least) continue;
      const figures = { own: box.parent ? this.nothing : total, total };
      children.push(new Box(box, funcs[index], figures, measures, child => this.expand(child, start, end)));
    }
    return children;
  }
}

/** The nodes at which any sample ends. @param {Costs} costs */
function leavesOf({ own, tree }) {
  const leaves = new Int32Array(tree.label.length);
  let count = 0;
  for (let node = 1; node < leaves.length; node++) {
    let weight = 0;
    for (let measure = 0; measure < own.length; measure++) weight += own[measure][node];
    if (weight > 0) leaves[count++] = node;
  }
  return leaves.subarray(0, count);
}

/** @param {Costs} costs @param {Measures} measures @param {number} functionCount */
export function fromTheLeaves(costs, measures, functionCount) {
  const inversion = new Inversion(costs, measures, functionCount);
  return new Box(null, NONE, costs.at(ROOT), measures, box => inversion.expand(box, 0, inversion.leaves.length));
}

/** @param {Float64Array} values @param {Int32Array} indexes @param {number} from @param {number} to */
function sumAt(values, indexes, from, to) {
  let sum = 0;
  for (let at = from; at < to; at++) sum += values[indexes[at]];
  return sum;
}
