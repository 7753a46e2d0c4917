// A function's instructions, with the cost of each.

import { make } from './dom.js';
import { fileName } from './format.js';
import { codeCell, codeSheet } from './lines.js';
import { plainRow } from './neighbours.js';

/** @typedef {import('./scene.js').Scene} Scene @typedef {import('./neighbours.js').Detail} Detail */

/** @param {Scene} scene */
function whyNoCode({ profile, func, byFunction }) {
  if (!['user', 'kernel'].includes(profile.functions[func].kind)) return 'A script\'s function has lines, and no instructions of its own. See Source.';
  if (!byFunction.get(func)?.own.some(Boolean)) return 'No sample stopped in this function itself, so its code was not kept.';
  return 'Its code is not in the recording: it was generated with no jitdump, is 32-bit, or its file was not found.';
}

/**
 * An inlined function's are those of the functions that hold it.
 * @param {Scene} scene @param {import('./sources.js').Sources} sources @param {number} room
 * @returns {import('./neighbours.js').Sheet}
 */
export function instructionSheet(scene, sources, room) {
  const { func, profile: { listings, samples: { codeRow, weight }, functions, files } } = scene;
  const held = listings.filter(listing => listing.functions.includes(func));
  if (held.length === 0) return { rows: [], columns: [], note: whyNoCode(scene) };
  const rowCount = listings.reduce((sum, listing) => sum + listing.rows.length, 0);
  const costs = scene.samples.map(samples => {
    const byRow = new Float64Array(rowCount + 1);
    // A sample in no listing goes to the first.
    for (let at = 0; at < samples.length; at++) byRow[codeRow[samples[at]] + 1] += weight[samples[at]];
    return byRow.subarray(1);
  });

  /** @type {Detail[]} */
  const rows = [];
  const gap = () => plainRow('', () => '…');
  for (const listing of held) {
    rows.push(plainRow('heading', () => `${functions[listing.function].name} at ${listing.place}`));
    let [next, lastPlace] = [0, ''];
    listing.rows.forEach(([index, offset, label, text, line], at) => {
      if (index > next) rows.push(gap());
      if (line && String(line) !== lastPlace) {
        const source = () => `${fileName(files[line[0]])}:${line[1]}  ${sources.lines(line[0])?.[line[1]]?.trim() ?? ''}`;
        rows.push(plainRow('', () => make('span', 'faint', codeCell(source()))));
      }
      [next, lastPlace] = [index + 1, String(line)];
      const own = costs.map(byRow => byRow[listing.firstRow + at]);
      rows.push({ own, total: own, number: offset.toString(16), text: () => codeCell(`${label.padEnd(5)} ${text}`) });
    });
    if (next < listing.length) rows.push(gap());
  }
  const wholes = costs.map((_, measure) => rows.reduce((sum, row) => sum + (row.own[measure] ?? 0), 0));
  return { ...codeSheet(scene, rows, ['own'], wholes, ['Offset', 'Instruction'], room), note: 'Shares are of the samples in this code.' };
}
