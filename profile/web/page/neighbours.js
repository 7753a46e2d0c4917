// A function's callers and callees, by total cost.

import { costColumns, functionCell } from './columns.js';
import { make } from './dom.js';
import { NONE } from './tree.js';

/**
 * A row of a function's details.
 * @typedef {import('./costs.js').Figures & { text: () => Node | string, kind?: string, number?: string, link?: number }} Detail
 * @typedef {{ rows: Detail[], columns: import('./grid.js').Column<Detail>[], note: string, start?: number }} Sheet
 * `start` is the row to show first.
 */

/** A row that has no cost. @param {string} kind @param {() => Node | string} text @returns {Detail} */
export const plainRow = (kind, text) => ({ own: [], total: [], kind, text });

/** @param {import('./scene.js').Scene} scene @param {number} room @returns {Sheet} */
export function neighbourSheet(scene, room) {
  const { costs, func, measures, profile: { functions } } = scene;
  const { label, parent } = costs.tree;
  /** @param {string} title @param {string} nothing @param {(node: number) => number} neighbourAt */
  const section = (title, nothing, neighbourAt) => {
    const found = [...costs.grouped(functions.length, neighbourAt)];
    found.sort(([, a], [, b]) => b.total[measures.drawn[0]] - a.total[measures.drawn[0]] || measures.width(b.total) - measures.width(a.total));
    const rows = found.map(([link, figures]) => ({ ...figures, link, kind: 'link', text: () => functionCell(functions[link]) }));
    return [plainRow('heading', () => title), ...(rows.length > 0 ? rows : [plainRow('', () => make('span', 'faint', nothing))])];
  };
  return {
    rows: [
      ...section('Callers', 'None: it is the outermost function', node => (label[node] === func ? label[parent[node]] : NONE)),
      ...section('Callees', 'None was sampled', node => (label[parent[node]] === func ? label[node] : NONE)),
    ],
    columns: [...costColumns(scene, ['total'], room), { title: 'Function', cell: row => row.text() }],
    note: '',
  };
}
