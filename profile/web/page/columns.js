// The columns that the tables share.

import { kindColor } from './colors.js';
import { make, swatch } from './dom.js';
import { showChange, showFigure, showShare } from './format.js';

/**
 * @typedef {import('./scene.js').Scene} Scene
 * @typedef {import('./costs.js').Figures & { func?: number }} Costed `func` if these are all of its costs
 * @typedef {'own' | 'total'} Part
 * @typedef {import('./grid.js').Column<Costed> & { width: number, need: number }} CostColumn
 * Where there is no room for all, those with the least `need` go first.
 */

const ALWAYS = Infinity;
const ROOM_FOR_NAMES = 280;
/** With fewer, a rate can easily be off by a third. */
const FEW_SAMPLES = 9.5;
const TITLES = { own: 'Self', total: 'Total' };

/** @param {Scene} scene @param {Part[]} parts @returns {CostColumn[]} */
function changeColumns({ measures, profile, isJudged }, parts) {
  const [old, now] = measures.all;
  return parts.flatMap(part => {
    /** @param {Costed} row */
    const change = row => row[part][1] - row[part][0];
    /** @param {Costed} row */
    const cell = row => {
      if (!row[part].some(Boolean)) return '';
      const verdicts = isJudged && row.func !== undefined ? profile.functions[row.func].changed : null;
      const isNoise = !(verdicts?.[part === 'own' ? 0 : 1] ?? measures.isBeyondNoise(row[part]));
      const direction = change(row) > 0 ? 'grew' : 'shrank';
      return make('span', isNoise ? 'faint' : direction, (isNoise ? '~' : '') + showChange(change(row), now.unit));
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
    if (profile.isComparison && series !== 0) return [];
    const isLeading = index === 0 || profile.isComparison;
    // Every sleeper's leaf is the scheduler, so its self cost says little.
    const main = state === 'waiting' && parts.includes('total') ? 'total' : parts[0];
    const columns = parts.flatMap(part => /** @satisfies {CostColumn[]} */ ([
      {
        group,
        title: TITLES[part],
        // It may be all that is left under its group's title.
        width: (!isLeading || parts.length === 1) && part === main ? Math.min(Math.max(group.length * 7 + 12, 68), 110) : 68,
        need: isLeading || part === main ? ALWAYS : 2,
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
    const base = measures.all.findIndex(it => it.series === profile.series[series].perThousandOf && it.state === state);
    if (base < 0 || parts[0] !== 'own') return columns;
    /** @param {Costed} row */
    const cell = ({ own }) => {
      if (!own[base]) return '';
      const isRough = [index, base].some(at => own[at] > 0 && own[at] < FEW_SAMPLES * measures.quantum(at));
      return (isRough ? '~' : '') + (1000 * own[index] / own[base]).toFixed(2);
    };
    return [...columns, { group, title: 'MPKI', width: 66, need: 3, cell }];
  });
}

/**
 * @param {Scene} scene @param {Part[]} parts the first matters most @param {number} room in pixels
 * @param {number[]} [wholes] for rows of code, what their shares are of, by measure. Two runs' code is not compared
 */
export function costColumns(scene, parts, room, wholes) {
  const isCompared = scene.profile.isComparison && !wholes;
  let columns = isCompared ? changeColumns(scene, parts) : shareColumns(scene, parts, wholes ?? scene.measures.wholes);
  for (let need = 0; need <= 3 && columns.reduce((sum, it) => sum + it.width, ROOM_FOR_NAMES) > room; need++) {
    columns = columns.filter(it => it.need > need);
  }
  return columns;
}

/** A function's colour, name and module. @param {import('./data.js').Func} func @param {...Node} before */
export function functionCell({ name, module, kind, isInlined }, ...before) {
  const where = isInlined ? `inlined, ${module}` : module;
  const cell = make('span', '', ...before, swatch(kindColor(kind)), make('span', 'name', name), ' ', make('span', 'faint module', where));
  return Object.assign(cell, { title: `${name}\n${where}` });
}
