// A function's source, with the cost of each line.

import { costColumns } from './columns.js';
import { make } from './dom.js';
import { plainRow } from './neighbours.js';
import { NONE } from './tree.js';

/**
 * @typedef {import('./scene.js').Scene} Scene
 * @typedef {import('./neighbours.js').Detail} Detail
 * @typedef {import('./neighbours.js').Sheet} Sheet
 */

/**
 * A listing whose shares are of `wholes`, and which starts at its costliest row.
 * @param {Scene} scene @param {Detail[]} rows @param {import('./columns.js').Part[]} parts @param {number[]} wholes
 * @param {string[]} titles of the rows' numbers and of their text @param {number} room
 */
export function codeSheet(scene, rows, parts, wholes, titles, room) {
  const leading = scene.profile.isComparison ? 1 : 0;
  const weights = rows.map(row => row.total[leading] ?? 0);
  const heaviest = weights.reduce((most, weight) => Math.max(most, weight), 0);
  rows.forEach((row, index) => {
    if (weights[index] > 0) row.kind = weights[index] >= heaviest / 4 ? 'hot' : 'warm';
  });
  /** @type {Sheet['columns']} */
  const columns = [
    // Code needs more room than a name does.
    ...costColumns(scene, parts, room - 200, wholes),
    { title: titles[0], width: 58, cell: row => make('span', 'faint', row.number ?? '') },
    { title: titles[1], cell: row => row.text() },
  ];
  return { rows, columns, start: heaviest > 0 ? weights.indexOf(heaviest) : NONE };
}

/** @param {string} text */
export const codeCell = text => Object.assign(make('code', '', text), { title: text.trim() });

/** @param {Scene} scene @param {import('./sources.js').Sources} sources @param {number} room @returns {Sheet} */
export function lineSheet(scene, sources, room) {
  const { siteCosts, func, profile: { sites, files, isServed, isComparison } } = scene;
  const { label } = siteCosts.tree;
  /** By file, and then by line. @type {Map<number, Map<number, import('./costs.js').Figures>>} */
  const costs = new Map();
  for (const [site, figures] of siteCosts.grouped(sites.file.length, node => (sites.function[label[node]] === func ? label[node] : NONE))) {
    // The old run's lines are of another source.
    if (isComparison && figures.total[1] === 0) continue;
    costs.set(sites.file[site], (costs.get(sites.file[site]) ?? new Map()).set(sites.line[site], figures));
  }
  const lineless = costs.get(NONE)?.get(0);
  costs.delete(NONE);
  if (costs.size === 0) return { rows: [], columns: [], note: 'The recording has no lines for this function. They come from debug information, which --symfs or debuginfod can add.' };

  /** @type {Detail[]} */
  const rows = [];
  const missing = [];
  for (const [file, byLine] of costs) {
    const lines = sources.lines(file);
    if (!lines) missing.push(files[file]);
    rows.push(plainRow('heading', () => Object.assign(make('span', '', files[file]), { title: files[file] })));
    const numbers = [...new Set([...byLine.keys(), ...Object.keys(lines ?? {}).map(Number)])].sort((a, b) => a - b);
    numbers.forEach((line, index) => {
      if (lines && index > 0 && numbers[index - 1] < line - 1) rows.push(plainRow('', () => '…'));
      rows.push({ ...plainRow('', () => codeCell(lines?.[line] ?? '')), ...byLine.get(line), number: String(line) });
    });
  }
  if (lineless) rows.push({ ...plainRow('', () => make('span', 'faint', 'No line is known')), ...lineless, number: '?' });
  const where = isServed ? 'was not found; --symfs names a folder to look in' : 'is not in this page; `vmprof view` looks for it';
  const absence = sources.pending > 0 ? 'Looking for the source…' : `${missing.join(', ')} ${where}.`;
  const wholes = scene.byFunction.get(func)?.total ?? [];
  return {
    ...codeSheet(scene, rows, ['own', 'total'], wholes, ['Line', 'Source'], room),
    note: missing.length > 0 ? absence : 'Shares are of this function\'s total.',
  };
}
