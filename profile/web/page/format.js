// Figures as text, in the same way as `vmprof report` has them.

/** @typedef {'time' | 'instructions' | 'count'} Unit */

/**
 * To about three digits, in the largest of `units` that suits it.
 * @param {number} value @param {string[]} units
 */
function scaled(value, units) {
  let unit = 0;
  for (; value >= 999.5 && unit + 1 < units.length; unit++) value /= 1000;
  const isWhole = value >= 99.95 || (unit === 0 && Number.isInteger(value));
  const decimals = value >= 9.995 ? 1 : 2;
  return value.toFixed(isWhole ? 0 : decimals) + units[unit];
}

/** @param {number} ns */
export const showTime = ns => scaled(ns, [' ns', ' µs', ' ms', ' s']);

/** For a table, whose heading says what is counted. @param {number} weight @param {Unit} unit */
export const showFigure = (weight, unit) => (unit === 'time' ? showTime(weight) : scaled(weight, ['', ' k', ' M', ' G']));

/** For a sentence. @param {number} weight @param {Unit} unit */
export const showAmount = (weight, unit) => showFigure(weight, unit) + (unit === 'instructions' ? ' instructions' : '');

/** @param {number} change @param {Unit} unit */
export function showChange(change, unit) {
  // Scaled weights do not cancel exactly.
  const rounded = Math.round(change * 1000) / 1000;
  return (rounded < 0 ? '-' : '+') + showFigure(Math.abs(rounded), unit);
}

/** @param {number} part @param {number} whole */
export const showShare = (part, whole, decimals = 2) => `${(100 * part / (whole || 1)).toFixed(decimals)}%`;

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${count.toLocaleString('en')} ${noun}${count === 1 ? '' : 's'}`;

/** @param {string} path */
export const fileName = path => path.slice(path.lastIndexOf('/') + 1);
