// The table of functions.

import { costColumns, functionCell } from './columns.js';
import { element } from './dom.js';
import { Grid } from './grid.js';

/** @typedef {import('./scene.js').Scene} Scene @typedef {import('./costs.js').Figures & { func: number }} FunctionRow */

export class FunctionTable {
  scroller = element('table');
  /** @type {FunctionRow[]} */
  #rows = [];

  /** @param {import('./address.js').Address} address @param {() => Scene} current */
  constructor(address, current) {
    this.current = current;
    /** @type {Grid<FunctionRow>} */
    this.grid = new Grid(this.scroller, {
      move: ({ func }) => address.adjust(current().cursorAt([func])),
      open: ({ func }) => address.go(current().detailsAt([func])),
      sort: sort => address.go({ sort, at: '' }),
    });
  }

  /** A search leaves only its matches in the table. */
  found() {
    return this.#rows.map(({ func }) => [func]);
  }

  show() {
    const scene = this.current();
    const { profile, measures, matches, choices } = scene;
    const all = costColumns(scene, ['own', 'total'], Infinity);
    const { sort, value = () => 0 } = all.find(it => it.sort && it.sort === choices.sort) ?? all[0];
    this.#rows = [];
    for (const [func, figures] of scene.byFunction) {
      if (matches?.[func] ?? true) this.#rows.push({ func, ...figures });
    }
    this.#rows.sort((a, b) => value(b) - value(a) || b.total[0] - a.total[0] || measures.width(b.total) - measures.width(a.total));
    const atCursor = scene.cursor.at(-1);
    this.grid.show({
      columns: [
        ...costColumns(scene, ['own', 'total'], this.scroller.clientWidth),
        { title: 'Function', cell: ({ func }) => functionCell(profile.functions[func]) },
      ],
      rows: this.#rows,
      sorted: sort,
      cursor: this.#rows.findIndex(({ func }) => func === atCursor),
    });
  }
}
