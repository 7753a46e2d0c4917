// The pane that tells of one function.

import { element, onKeys, tabs } from './dom.js';
import { Grid } from './grid.js';
import { instructionSheet } from './instructions.js';
import { lineSheet } from './lines.js';
import { neighbourSheet } from './neighbours.js';
import { Sources } from './sources.js';
import { NONE } from './tree.js';

/** @typedef {import('./scene.js').Scene} Scene */

export class Details {
  /** What the sheet was made from. @type {unknown[]} */
  #inputs = [];

  /** @param {import('./data.js').Profile} profile @param {import('./address.js').Address} address @param {() => Scene} current */
  constructor(profile, address, current) {
    this.current = current;
    this.sources = new Sources(profile, () => this.show());
    this.markTab = tabs('detail-tabs', detail => address.go({ detail }));
    /** @type {Grid<import('./neighbours.js').Detail>} */
    this.grid = new Grid(element('sheet'), {
      open: ({ link }) => link === undefined || address.go({ function: current().keys([link]) }),
    });
    const close = () => {
      address.go({ function: '' });
      element(current().view === 'inverted' ? 'flame' : current().view).focus();
    };
    element('close').onclick = close;
    onKeys(element('details'), { Escape: close });
  }

  show() {
    const scene = this.current();
    if (scene.func === NONE) return void (this.#inputs = []);
    const detail = ['source', 'instructions'].find(it => it === scene.choices.detail) ?? '';
    const { name, module } = scene.profile.functions[scene.func];
    const figures = scene.byFunction.get(scene.func);
    Object.assign(element('function-name'), { textContent: name, title: name });
    element('function-module').textContent = scene.zoom.length + scene.leaf.length > 0 ? `${module}, within the zoom` : module;
    element('function-cost').textContent = figures ? scene.measures.describe(figures).join('\n') : 'It has no sample in this selection.';
    this.markTab(detail);

    const { clientWidth: room, clientHeight } = element('details');
    const inputs = [scene.func, detail, scene.samples, scene.frames, this.sources.arrivals, room, clientHeight];
    if (inputs.every((input, index) => input === this.#inputs[index])) return;
    this.#inputs = inputs;
    const code = detail === 'source' ? lineSheet : instructionSheet;
    const nothing = { rows: [], columns: [], note: '', start: NONE };
    const made = () => (detail ? code(scene, this.sources, room) : neighbourSheet(scene, room));
    const { rows, columns, note, start = NONE } = figures ? made() : nothing;
    element('sheet-note').textContent = note;
    element('sheet').hidden = rows.length === 0;
    this.grid.show({ rows, columns, cursor: start, classOf: row => row.kind ?? '' });
    this.grid.centre();
  }
}
