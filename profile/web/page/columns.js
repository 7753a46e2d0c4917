// The columns that the tables share.

import { kindColor } from './colors.js';
import { make } from './dom.js';
import { showChange, showFigure, showShare } from './format.js';

/**
 * @typedef {import('./scene.js').Scene} Scene
 * @typedef {import('./costs.js').Figures & { func?: number }} Costed `func` if these are all of its costs
 * @typedef {'own' | 'total'} Part
 * @typedef {import('./grid.js').Column<Costed> & { width: number, need: number }} CostColumn
 * Where there is no room for all, those with the least `need` go first.
 */

const ALWAYS = Infinity;
const ROOM_FOR_NAMES = 300;
const TITLES = { own: 'Self', total: 'Total' };

/** @param {Scene} scene @param {Part[]} parts @returns {CostColumn[]} */
function changeColumns({ measures: { all: [old, now] }, profile, isJudged }, parts) {
  return parts.flatMap(part => {
    /** @param {Costed} row */
    const change = row => row[part][1] - row[part][0];
    /** @param {Costed} row */
    const cell = row => {
      if (!row[part].some(Boolean)) return '';
      const isNoise = isJudged && row.func !== undefined && !profile.functions[row.func].changed?.[part === 'own' ? 0 : 1];
      const direction = change(row) > 0 ? 'grew' : 'shrank';
      return make('span', isNoise || !change(row) ? 'faint' : direction, (isNoise ? '~' : '') + showChange(change(row), now.unit));
    };
    const group = TITLES[part];
    return [
      { group, title: 'Change', width: 88, need: ALWAYS, sort: `${part}-change`, value: row => Math.abs(change(row)), cell },
      ...[old, now].map(({ title, unit }, index) => /** @satisfies {CostColumn} */ ({
        group,
        title,
        width: 72,
        need: index * 2 + Number(part === parts[0]),
        sort: `${part}${index}`,
        value: row => row[part][index],
        cell: row => (row[part][index] ? showFigure(row[part][index], unit) : ''),
      })),
    ];
  });
}

/** @param {Scene} scene @param {Part[]} parts @param {number[]} wholes @returns {CostColumn[]} */
function shareColumns({ measures, profile }, parts, wholes) {
  return measures.all.flatMap(({ title: group, unit, series, state }, index) => {
    const isLeading = index === 0;
    const columns = parts.flatMap(part => /** @satisfies {CostColumn[]} */ ([
      {
        group,
        title: TITLES[part],
        width: measures.all.length > 1 ? 76 : 68,
        need: isLeading || part === parts[0] ? ALWAYS : 2,
        sort: `${part}${index}`,
        value: row => row[part][index],
        cell: row => (row[part][index] ? showShare(row[part][index], wholes[index]) : ''),
      },
      {
        group,
        title: '',
        width: 66,
        need: Number(isLeading),
        cell: row => make('span', 'faint', row[part][index] ? showFigure(row[part][index], unit) : ''),
      },
    ]));
    const base = measures.all.findIndex(it => it.series === profile.series[series].instructions && it.state === state);
    if (base < 0 || parts[0] !== 'own') return columns;
    /** @param {Costed} row */
    const cell = ({ own }) => (own[base] ? (1000 * own[index] / own[base]).toFixed(2) : '');
    return [...columns, { group, title: 'MPKI', width: 60, need: 3, cell }];
  });
}

/**
 * @param {Scene} scene @param {Part[]} parts the first matters most @param {number} room in pixels
 * @param {number[]} wholes what shares are of, by measure
 */
export function costColumns(scene, parts, room, wholes = scene.measures.wholes) {
  let columns = scene.profile.isComparison ? changeColumns(scene, parts) : shareColumns(scene, parts, wholes);
  for (let need = 0; need <= 3 && columns.reduce((sum, it) => sum + it.width, ROOM_FOR_NAMES) > room; need++) {
    columns = columns.filter(it => it.need > need);
  }
  return columns;
}

/** A function's colour, name and module. @param {import('./data.js').Func} func @param {...Node} before */
export function functionCell({ name, module, kind, isInlined }, ...before) {
  const swatch = make('i', 'swatch');
  swatch.style.background = kindColor(kind);
  const where = isInlined ? `inlined, ${module}` : module;
  const cell = make('span', '', ...before, swatch, make('span', 'name', name), ' ', make('span', 'faint module', where));
  return Object.assign(cell, { title: `${name}\n${where}` });
}
