// The colours of what is drawn on a canvas. Boxes are pale in either theme, under dark text.

/** Hue and saturation by a function's kind. @type {Record<string, number[]>} */
const HUES = { user: [24, 85], kernel: [207, 85], python: [120, 50], java: [258, 70], javascript: [50, 80], ruby: [346, 80] };

export const NEUTRAL_COLOR = 'hsl(40 18% 80%)';
export const WAITING_COLOR = 'hsl(216 12% 72%)';
export const MATCH_COLOR = '#e58be8';
export const SELECTED_COLOR = '#4fd8c4';

const SHADES = 11;

/** By kind, its shades and then those faded. */
const PALETTES = Object.fromEntries(Object.entries(HUES).map(([kind, [hue, saturation]]) => [
  kind,
  [[saturation, 68], [saturation / 2, 80]].map(([strength, lightness]) =>
    Array.from({ length: SHADES }, (_, shade) => `hsl(${hue + shade} ${strength}% ${lightness + shade * 0.8}%)`)),
]));

/** @param {string} kind @param {number} key varies the shade, so that neighbours differ */
export const kindColor = (kind, key = 0, isFaded = false) => PALETTES[kind][Number(isFaded)][key % SHADES];

/** They keep clear of the orange and blue of running. @type {Record<string, string>} */
const WAIT_COLORS = {
  'run-queue': '#e0483e', futex: '#a05fd6', 'kernel-lock': '#ee7fc0', disk: '#8d6a45', 'page-fault': '#d6b81f', pipe: '#23b3a8',
  socket: '#3d9b45', poll: '#b1d685', timer: '#b9bfc9', child: '#6673b8', stopped: '#4d545e',
};

/** @param {string} wait */
export const waitColor = wait => (Object.hasOwn(WAIT_COLORS, wait) ? WAIT_COLORS[wait] : '#8b919b');

/** Red for growth and blue for shrinkage, at their deepest for 1 and -1. @param {number} change */
export function changeColor(change) {
  return change ? `hsl(${change > 0 ? 4 : 214} 85% ${Math.round(84 - 22 * Math.sqrt(Math.abs(change)))}%)` : NEUTRAL_COLOR;
}

/** @param {string} name one of the style sheet's variables */
export const themeColor = name => getComputedStyle(document.documentElement).getPropertyValue(name);
