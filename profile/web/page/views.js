// The main views, the tabs that choose one, and the zoom that they share.

import { CallTree } from './call-tree.js';
import { WAITING_COLOR, changeColor, kindColor } from './colors.js';
import { element, make, swatch, tabs } from './dom.js';
import { Flame } from './flame.js';
import { FunctionTable } from './functions.js';

/** @typedef {import('./scene.js').Scene} Scene */

/** @type {Record<string, string>} */
const HINTS = {
  flame: 'Click to zoom, double-click for details',
  inverted: 'Click to zoom, double-click for details',
  tree: 'Click a row for details',
  table: 'Click a row for details',
};

/** @param {Scene} scene @returns {string[][]} colours and what they mean */
function legendOf({ profile, measures, view, frames }) {
  if (profile.isComparison && ['flame', 'inverted'].includes(view)) {
    return [[changeColor(1), 'total grew'], [changeColor(-1), 'shrank'], [changeColor(0), 'within noise']];
  }
  const languages = frames.name === 'native' ? [] : profile.languages;
  const kinds = [...languages, { kind: 'user', title: 'user' }, { kind: 'kernel', title: 'kernel' }];
  const waiting = measures.all.some(it => it.state === 'waiting') ? [[WAITING_COLOR, 'asleep or idle']] : [];
  return [...kinds.map(({ kind, title }) => [kindColor(kind), title]), ...waiting];
}

export class Views {
  #lastView = '';

  /** @param {import('./address.js').Address} address @param {() => Scene} current */
  constructor(address, current) {
    this.current = current;
    const flame = new Flame(address, current);
    /** @type {Record<string, Flame | CallTree | FunctionTable>} */
    this.byName = { flame, inverted: flame, tree: new CallTree(address, current), table: new FunctionTable(address, current) };
    this.markTab = tabs('tabs', view => {
      // Only these two have the same trails.
      const keepsCursor = [view, current().view].every(it => ['flame', 'tree'].includes(it));
      address.go({ view: view === 'flame' ? '' : view, ...(!keepsCursor && { at: '' }) });
    });
    element('clear-zoom').onclick = () => address.go({ zoom: '', at: '' });
    element('clear-leaf').onclick = () => address.go({ leaf: '', at: '' });
  }

  get shown() {
    return this.byName[this.current().view];
  }

  /** @param {Scene} scene */
  #showZoom(scene) {
    const { zoom, leaf, measures, profile: { functions } } = scene;
    const [top, ending] = [zoom, leaf].map(trail => trail.map(func => functions[func].name));
    const share = zoom.length + leaf.length > 0 ? ` (${measures.shares(scene.zoomedWeights)})` : '';
    const callers = ending.length > 1 ? ` under ${ending.at(-1)}` : '';
    Object.assign(element('clear-zoom'), { hidden: top.length === 0, title: top.join(' → '), textContent: `Zoomed to ${top.at(-1)}${ending.length > 0 ? '' : share}` });
    Object.assign(element('clear-leaf'), { hidden: ending.length === 0, title: ending.join(' ← '), textContent: `Ending in ${ending[0]}${callers}${share}` });
    element('hint').textContent = HINTS[scene.view];
  }

  /** Comes before the view is drawn, since it can change the view's size. */
  showBar() {
    const scene = this.current();
    this.markTab(scene.view);
    this.#showZoom(scene);
    element('legend').replaceChildren(...legendOf(scene).map(([color, title]) => make('span', '', swatch(color), title)));
  }

  show() {
    const scene = this.current();
    const isEmpty = scene.isEmpty || (this.shown instanceof Flame && !(scene.root.width > 0));
    element('empty').hidden = !isEmpty;
    element('empty').textContent = scene.profile.samples.time.length > 0 ? 'No samples in this selection.' : 'No samples.';
    for (const view of Object.values(this.byName)) view.scroller.hidden = isEmpty || view !== this.shown;
    if (scene.view !== this.#lastView) this.shown.scroller.scrollTop = 0;
    this.#lastView = scene.view;
    if (!isEmpty) this.shown.show();
  }
}
