// Trees of calls in typed arrays, which stay quick at a million nodes.

export const ROOT = 0;
/** The root's label, and any index that is missing. */
export const NONE = -1;

/** Nodes are in depth-first order, so those beneath one run from it to its `end`. */
export class Tree {
  /** @param {Int32Array} parent @param {Int32Array} label */
  constructor(parent, label) {
    this.parent = parent;
    this.label = label;
    const end = (this.end = new Int32Array(parent.length));
    for (let node = end.length - 1; node >= ROOT; node--) {
      if (end[node] === 0) end[node] = node + 1;
      if (end[parent[node]] === 0) end[parent[node]] = end[node];
    }
  }

  /** @param {Int32Array} depth @param {Int32Array} label */
  static fromDepths(depth, label) {
    const parent = new Int32Array(depth.length);
    const lastAt = [ROOT];
    for (let node = 1; node < depth.length; node++) {
      parent[node] = lastAt[depth[node] - 1];
      lastAt[depth[node]] = node;
    }
    return new Tree(parent, label);
  }

  /** @param {number} node */
  children(node) {
    const children = [];
    for (let child = node + 1; child < this.end[node]; child = this.end[child]) children.push(child);
    return children;
  }

  /** Goes down from the root, as far as the tree has these labels. @param {number[]} trail */
  follow(trail) {
    let node = ROOT;
    for (const label of trail) {
      const child = this.children(node).find(it => this.label[it] === label);
      if (child === undefined) break;
      node = child;
    }
    return node;
  }

  /** The labels from the root down. @param {number} node */
  trailTo(node) {
    const trail = [];
    for (; node !== ROOT; node = this.parent[node]) trail.push(this.label[node]);
    return trail.reverse();
  }
}

/** A tree, and the node at which each sample ends. @typedef {{ tree: Tree, leaf: Int32Array }} Stacks */

/** @param {Int32Array} indexes @param {Int32Array} table */
export function lookUp(indexes, table) {
  const found = new Int32Array(indexes.length);
  for (let at = 0; at < found.length; at++) found[at] = indexes[at] === NONE ? NONE : table[indexes[at]];
  return found;
}

/**
 * The tree whose nodes have these parents, which come before their children, and each one's place in it.
 * @param {Int32Array} parents @param {Int32Array} labels
 */
function inDepthOrder(parents, labels) {
  const count = parents.length;
  const size = new Int32Array(count).fill(1);
  for (let node = count - 1; node > ROOT; node--) size[parents[node]] += size[node];
  const [places, free, parent, label] = [0, 1, 2, 3].map(() => new Int32Array(count));
  free[ROOT] = 1;
  label[ROOT] = NONE;
  for (let node = 1; node < count; node++) {
    const at = (places[node] = free[parents[node]]);
    free[parents[node]] += size[node];
    free[node] = at + 1;
    parent[at] = places[parents[node]];
    label[at] = labels[node];
  }
  return { tree: new Tree(parent, label), places };
}

/**
 * Gives the nodes new labels, and merges the siblings that then have the same.
 * @param {Stacks} stacks @param {Int32Array} labels by node @param {number} labelCount
 * @param {boolean} foldsRecursion whether a label that comes again leads back to where it first came
 * @returns {Stacks}
 */
export function merge({ tree, leaf }, labels, labelCount, foldsRecursion) {
  const count = labels.length;
  const [merged, parents, newLabels] = [0, 1, 2].map(() => new Int32Array(count));
  // A hash table of the new nodes, by parent and label.
  const slots = new Int32Array(2 ** Math.ceil(Math.log2(2 * count)));
  const mask = slots.length - 1;
  // By label, the end of the last subtree that has it at its top.
  const openUntil = new Int32Array(labelCount);
  let made = 1;
  for (let node = 1; node < count; node++) {
    const label = labels[node];
    const parent = merged[tree.parent[node]];
    if (node >= openUntil[label]) {
      openUntil[label] = tree.end[node];
    } else if (foldsRecursion) {
      let outer = parent;
      while (outer !== ROOT && newLabels[outer] !== label) outer = parents[outer];
      merged[node] = outer;
      if (outer !== ROOT) continue;
    }
    // Nodes are met in order, so this keeps the table's reads close together.
    let slot = (2 * parent + (Math.imul(label, 0x9e3779b1) >>> 20)) & mask;
    for (let step = 1; slots[slot] && (parents[slots[slot]] !== parent || newLabels[slots[slot]] !== label); step++) {
      slot = (slot + step) & mask;
    }
    if (!slots[slot]) {
      parents[made] = parent;
      newLabels[made] = label;
      slots[slot] = made++;
    }
    merged[node] = slots[slot];
  }
  const ordered = inDepthOrder(parents.subarray(0, made), newLabels);
  return { tree: ordered.tree, leaf: lookUp(leaf, lookUp(merged, ordered.places)) };
}
