// The search box: what it matches, and the way from one match to the next.

import { element, field, menu, onKeys } from './dom.js';
import { memo } from './memo.js';

/** @typedef {import('./scene.js').Scene} Scene */

export class Finder {
  #matched = memo(/** @param {import('./costs.js').Costs} costs @param {Uint8Array} matches */
    (costs, matches) => costs.of(node => matches[costs.tree.label[node]] === 1).total);

  /**
   * @param {import('./address.js').Address} address @param {() => Scene} current
   * @param {() => number[][]} found gives the trails of the matches in the view
   */
  constructor(address, current, found) {
    this.address = address;
    this.current = current;
    this.found = found;
    const box = field('search');
    box.oninput = () => {
      // Back undoes a whole search, and not one letter of it.
      const isUnderWay = address.choices.search && box.value;
      if (isUnderWay) address.adjust({ search: box.value });
      else address.go({ search: box.value });
    };
    menu('match').onchange = () => address.go({ match: menu('match').value });
    element('next').onclick = () => this.#step(1);
    element('previous').onclick = () => this.#step(-1);
    onKeys(box, {
      Enter: event => this.#step(event.shiftKey ? -1 : 1),
      Escape: () => address.go({ search: '' }),
    });
  }

  /** @param {number} step */
  #step(step) {
    const scene = this.current();
    if (!scene.matches || element('next').hidden) return;
    const trails = this.found();
    const from = trails.map(String).indexOf(String(scene.cursor));
    const to = (Math.max(from + step, -1) + trails.length) % trails.length;
    if (trails.length > 0) this.address.adjust(scene.cursorAt(trails[to]));
    element('position').textContent = trails.length > 0 ? `${to + 1} of ${trails.length}` : 'Too narrow to draw; see Functions';
  }

  show() {
    const scene = this.current();
    const { choices, matches, measures } = scene;
    if (field('search').value !== choices.search) field('search').value = choices.search;
    menu('match').value = ['exact', 'regex'].find(it => it === choices.match) ?? '';
    const weights = matches ? this.#matched(scene.costs, matches) : [];
    const hasMatches = weights.some(Boolean);
    const failure = matches ? 'No function matches' : 'Not a regular expression';
    element('matches').textContent = choices.search.trim() && (hasMatches ? `${measures.shares(weights)} match` : failure);
    element('matches').className = hasMatches ? '' : 'grew';
    element('position').textContent = '';
    element('next').hidden = element('previous').hidden = !hasMatches;
  }
}
