// Adds samples up over a tree.

import { NONE, ROOT } from './tree.js';

/** Self and total cost, by measure. @typedef {{ own: number[], total: number[] }} Figures */

export class Costs {
  /** @param {import('./tree.js').Stacks} stacks @param {Int32Array[]} samples by measure @param {Float64Array} weight */
  constructor({ tree, leaf }, samples, weight) {
    const { parent } = tree;
    this.tree = tree;
    /** By measure, and then by node. */
    this.own = samples.map(chosen => {
      const own = new Float64Array(parent.length);
      for (let at = 0; at < chosen.length; at++) own[leaf[chosen[at]]] += weight[chosen[at]];
      return own;
    });
    this.total = this.own.map(own => {
      const total = own.slice();
      for (let node = total.length - 1; node > ROOT; node--) total[parent[node]] += total[node];
      return total;
    });
  }

  /** @param {number} node @returns {Figures} */
  at(node) {
    return { own: this.own.map(it => it[node]), total: this.total.map(it => it[node]) };
  }

  /**
   * The figures of each group of nodes that has any. A sample counts once in a group, however often
   * its stack passes through it.
   * @param {number} groupCount @param {(node: number) => number} groupOf which may be NONE
   */
  grouped(groupCount, groupOf) {
    const { end } = this.tree;
    const sums = this.own.map((own, measure) => {
      const total = this.total[measure];
      const sum = { own: new Float64Array(groupCount), total: new Float64Array(groupCount) };
      const countedUntil = new Int32Array(groupCount);
      for (let node = 1; node < end.length; node = total[node] > 0 ? node + 1 : end[node]) {
        const group = total[node] > 0 ? groupOf(node) : NONE;
        if (group === NONE) continue;
        sum.own[group] += own[node];
        if (node < countedUntil[group]) continue;
        sum.total[group] += total[node];
        countedUntil[group] = end[node];
      }
      return sum;
    });
    /** @type {Map<number, Figures>} */
    const groups = new Map();
    for (let group = 0; group < groupCount; group++) {
      if (!sums.some(it => it.total[group] > 0)) continue;
      groups.set(group, { own: sums.map(it => it.own[group]), total: sums.map(it => it.total[group]) });
    }
    return groups;
  }

  /** The figures of all the nodes that `isWanted`. @param {(node: number) => boolean} isWanted @returns {Figures} */
  of(isWanted) {
    const nothing = this.own.map(() => 0);
    return this.grouped(1, node => (isWanted(node) ? 0 : NONE)).get(0) ?? { own: nothing, total: nothing };
  }
}
