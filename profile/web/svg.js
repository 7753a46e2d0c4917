// Zooms and searches a flame graph's SVG, and keeps both in its address.

import { nameTest } from './search.js';

const MARGIN = 10;
const LETTER = 7.3;

/** @param {string} id */
const part = id => /** @type {HTMLElement} */ (document.getElementById(id));

/** In depth-first order. A box's `start` and `weight` place it in the whole. */
const boxes = [...part('frames').querySelectorAll('g')].map(group => {
  const [depth, start, weight, waiting] = String(group.dataset.box).split(' ').map(Number);
  const title = group.querySelector('title')?.textContent ?? '';
  return { group, depth, start, weight, waiting, title, name: title.slice(0, title.lastIndexOf(' (')) };
});

const chosen = () => new URLSearchParams(location.hash.slice(1) || location.search);
const zoomed = () => boxes[Number(chosen().get('zoom'))] ?? boxes[0];

/** @param {'zoom' | 's'} what @param {string} value */
function choose(what, value) {
  const choices = chosen();
  choices.set(what, value);
  history.pushState(null, '', `#${choices}`);
  show();
}

/** @param {string} name @param {number} pixels */
function shortened(name, pixels) {
  const letters = Math.floor((pixels - 6) / LETTER);
  if (letters < 3) return '';
  return name.length <= letters ? name : `${name.slice(0, letters - 1)}…`;
}

function layOut() {
  const focus = zoomed();
  const width = document.documentElement.getBoundingClientRect().width - 2 * MARGIN;
  part('frames').setAttribute('width', String(width));
  for (const id of ['search', 'matched']) part(id).setAttribute('x', String(width + MARGIN));
  part('unzoom').classList.toggle('hide', focus === boxes[0]);
  for (const box of boxes) {
    const from = Math.max((box.start - focus.start) / focus.weight, 0);
    const to = Math.min((box.start + box.weight - focus.start) / focus.weight, 1);
    box.group.classList.toggle('hide', to <= from);
    box.group.classList.toggle('outer', box.depth < focus.depth);
    if (to <= from) continue;
    const waiting = box.depth < focus.depth ? focus.waiting : box.waiting;
    const starts = [from, to - waiting / focus.weight];
    box.group.querySelectorAll('rect').forEach((rect, index) => {
      rect.setAttribute('x', `${100 * starts[index]}%`);
      rect.setAttribute('width', `${100 * (to - starts[index])}%`);
    });
    const label = /** @type {SVGTextElement} */ (box.group.lastElementChild);
    label.setAttribute('x', `${100 * from}%`);
    label.textContent = shortened(box.name, (to - from) * width);
  }
}

/** The share of `within` that has a match anywhere in its stack. @param {typeof boxes} found @param {typeof boxes[0]} within */
function matchedShare(found, within) {
  const end = within.start + within.weight;
  let [covered, sum] = [within.start, 0];
  for (const { start, weight } of found) {
    const to = Math.min(start + weight, end);
    sum += Math.max(to - Math.max(start, covered), 0);
    covered = Math.max(covered, to);
  }
  return `${(100 * sum / within.weight).toFixed(2)}%`;
}

function markMatches() {
  const text = chosen().get('s')?.trim() ?? '';
  // Names are full of what a regular expression takes for syntax, so plain text is tried first.
  const tests = text ? ['part', 'regex'].map(form => nameTest(text, form)) : [];
  const found = tests.map(test => boxes.slice(1).filter(box => test?.(box.name))).find(it => it.length > 0) ?? [];
  boxes.forEach(box => box.group.classList.remove('match'));
  found.forEach(box => box.group.classList.add('match'));
  const bound = part('frames').dataset.pruned === 'true' ? 'at least ' : '';
  const ofZoom = zoomed() === boxes[0] ? '' : ` of all, ${matchedShare(found, zoomed())} of the zoom`;
  const verdict = found.length > 0 ? `Matched: ${bound}${matchedShare(found, boxes[0])}${ofZoom}` : 'Nothing matches';
  part('matched').textContent = text && verdict;
  part('search').textContent = text ? 'Reset Search' : 'Search';
}

function show() {
  layOut();
  markMatches();
}

function askWhatToFind() {
  const text = prompt('Search for part of a name, or a regular expression', chosen().get('s') ?? '');
  if (text !== null) choose('s', text);
}

boxes.forEach((box, index) => {
  box.group.onclick = () => choose('zoom', String(index));
  box.group.onmouseenter = () => (part('details').textContent = box.title);
  box.group.onmouseleave = () => (part('details').textContent = '');
});
part('unzoom').onclick = () => choose('zoom', '0');
part('search').onclick = () => (chosen().get('s') ? choose('s', '') : askWhatToFind());
part('search').classList.remove('hide');
addEventListener('keydown', event => {
  if (event.key === '/' || (event.key === 'f' && (event.ctrlKey || event.metaKey))) {
    event.preventDefault();
    askWhatToFind();
  }
});
addEventListener('resize', layOut);
addEventListener('popstate', show);
document.documentElement.removeAttribute('viewBox');
document.documentElement.setAttribute('width', '100%');
show();
