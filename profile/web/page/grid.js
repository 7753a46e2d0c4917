// A table of any length, in which only the rows in sight are elements.

import { make, onKeys, place, reveal } from './dom.js';
import { NONE } from './tree.js';

/** As in the style sheet. */
const GRID_ROW = 22;
const NARROWEST_TEXT = 240;

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {string} [group] a heading that it shares with its neighbours
 * @property {number} [width] in pixels, for a number. The one without takes the rest
 * @property {string} [sort] what stands for it in the address, if rows can be sorted by it
 * @property {(row: Row) => number} [value] what they are sorted by
 * @property {(row: Row) => Node | string} cell
 */

/**
 * @template Row
 * @typedef {object} Contents
 * @property {Column<Row>[]} columns
 * @property {Row[]} rows
 * @property {number} [cursor] the index of the row that it is on
 * @property {string} [sorted] a column's `sort`
 * @property {(row: Row) => string} [classOf]
 */

/**
 * @template Row
 * @typedef {object} Actions without `move`, the table keeps its own cursor
 * @property {(row: Row) => void} [move]
 * @property {(row: Row, event: Event) => void} [open] for a click or Enter
 * @property {(sort: string) => void} [sort]
 */

/** @template Row */
export class Grid {
  /** @type {Contents<Row>} */
  #contents = { columns: [], rows: [] };
  #cursor = NONE;
  #head = make('thead', '');
  #body = make('tbody', '');
  #table = make('table', '', this.#head, this.#body);
  #extent = make('div', '', this.#table);

  /** @param {HTMLElement} scroller @param {Actions<Row>} actions */
  constructor(scroller, actions) {
    this.scroller = scroller;
    this.actions = actions;
    scroller.append(this.#extent);
    scroller.addEventListener('scroll', () => this.#draw());
    this.#body.addEventListener('click', event => {
      const line = event.target instanceof Element && event.target.closest('tr');
      const row = line && this.#contents.rows[Number(line.ariaRowIndex) - 1];
      scroller.focus();
      if (row) actions.open?.(row, event);
    });
    const page = () => Math.floor(scroller.clientHeight / GRID_ROW) - 2;
    onKeys(scroller, {
      ArrowUp: () => this.moveTo(this.#cursor - 1),
      ArrowDown: () => this.moveTo(this.#cursor + 1),
      PageUp: () => this.moveTo(this.#cursor - page()),
      PageDown: () => this.moveTo(this.#cursor + page()),
      Home: () => this.moveTo(0),
      End: () => this.moveTo(Infinity),
      Enter: event => this.current && actions.open?.(this.current, event),
    });
  }

  /** @returns {Row | undefined} */
  get current() {
    return this.#contents.rows[this.#cursor];
  }

  /** @param {number} index */
  moveTo(index) {
    const { rows } = this.#contents;
    const cursor = Math.min(Math.max(index, 0), rows.length - 1);
    if (cursor === NONE) return;
    if (this.actions.move) this.actions.move(rows[cursor]);
    else this.show({ ...this.#contents, cursor });
  }

  /** @param {Contents<Row>} contents */
  show(contents) {
    const cursor = contents.cursor ?? NONE;
    const isAnotherList = contents.rows.length !== this.#contents.rows.length || contents.sorted !== this.#contents.sorted;
    const hasMoved = cursor !== this.#cursor || isAnotherList;
    this.#contents = contents;
    this.#cursor = cursor;
    this.#drawHead();
    const headHeight = this.#head.rows.length * GRID_ROW;
    place(this.#extent, { height: headHeight + (contents.rows.length + 1) * GRID_ROW });
    if (isAnotherList && cursor === NONE) this.scroller.scrollTop = 0;
    if (hasMoved && cursor !== NONE) reveal(this.scroller, cursor * GRID_ROW, headHeight + (cursor + 2) * GRID_ROW);
    this.#draw();
  }

  /** Scrolls so that the cursor has rows on both sides. */
  centre() {
    this.scroller.scrollTop = Math.round(this.#cursor - this.scroller.clientHeight / GRID_ROW / 2 + 2) * GRID_ROW;
    this.#draw();
  }

  #drawHead() {
    const { columns, sorted } = this.#contents;
    const focused = document.activeElement;
    const focusedSort = focused instanceof HTMLButtonElement && this.#head.contains(focused) && focused.value;
    const groups = make('tr', 'groups');
    const titles = columns.map(({ title, group = '', width, sort }, index) => {
      const last = groups.cells[groups.cells.length - 1];
      if (index > 0 && group === last.textContent) last.colSpan++;
      else groups.append(Object.assign(make('th', '', group), { title: group }));
      const cell = make('th', width ? 'number' : '', title);
      if (sort && this.actions.sort) {
        cell.replaceChildren(Object.assign(make('button', '', title), { value: sort, onclick: () => this.actions.sort?.(sort) }));
        if (sort === sorted) cell.ariaSort = 'descending';
      }
      return cell;
    });
    this.#head.replaceChildren(...(groups.textContent ? [groups] : []), make('tr', '', ...titles));
    this.#table.querySelector('colgroup')?.remove();
    this.#table.prepend(make('colgroup', '', ...columns.map(({ width }) => place(make('col', ''), width ? { width } : {}))));
    this.#table.style.minWidth = `${columns.reduce((sum, it) => sum + (it.width ?? NARROWEST_TEXT), 0)}px`;
    [...this.#head.querySelectorAll('button')].find(button => button.value === focusedSort)?.focus();
  }

  #draw() {
    const { columns, rows, classOf } = this.#contents;
    const first = Math.round(this.scroller.scrollTop / GRID_ROW);
    const count = Math.ceil(this.scroller.clientHeight / GRID_ROW) - this.#head.rows.length;
    this.#body.replaceChildren(...rows.slice(first, first + count).map((row, at) => {
      const cells = columns.map(({ width, cell }) => make('td', width ? 'number' : '', cell(row)));
      const line = make('tr', classOf?.(row) ?? '', ...cells);
      return Object.assign(line, { ariaRowIndex: String(first + at + 1), ariaSelected: String(first + at === this.#cursor) });
    }));
  }
}
