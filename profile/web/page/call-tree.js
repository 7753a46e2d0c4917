// The call tree, as rows that open and shut.

import { costColumns, functionCell } from './columns.js';
import { element, make, onKeys, place } from './dom.js';
import { Grid } from './grid.js';
import { memo } from './memo.js';

/**
 * @typedef {import('./scene.js').Scene} Scene
 * @typedef {import('./costs.js').Figures & { box: import('./boxes.js').Box, key: string, isOpen: boolean, level: number }} Branch
 */

/** Unless the user says otherwise, a row is open if it has this share of what is shown. */
const OPEN_SHARE = 0.1;
const MOST_FOUND = 1000;
/** The least and the most pixels for a level of indent. */
const INDENTS = [2, 8];
const ROOM_FOR_INDENTS = 120;

/** @param {string} list */
const keySet = list => new Set(list.split('.').filter(Boolean));

/** The rows that are not under a shut one. Those above the cursor are open. @param {Scene} scene */
function branches({ root, cursor, choices, profile }) {
  const [opened, shut] = [keySet(choices.open), keySet(choices.shut)];
  const aboveCursor = new Set();
  for (let box = root.follow(cursor).parent; box; box = box.parent) aboveCursor.add(box);
  /** @type {Branch[]} */
  const rows = [];
  const pending = root.children.map(box => ({ box, above: 0, level: 0 })).reverse();
  for (let next = pending.pop(); next; next = pending.pop()) {
    const { box, above, level } = next;
    // A hash of its trail.
    const hash = (Math.imul(above, 0x01000193) + profile.functions[box.func].key) >>> 0;
    const key = hash.toString(36);
    const isOpen = aboveCursor.has(box) || opened.has(key) || (!shut.has(key) && box.width >= OPEN_SHARE * root.width);
    rows.push({ box, key, isOpen, level, own: box.own, total: box.total });
    if (!isOpen) continue;
    // A chain of calls indents less than a fork, so that it stays on the screen.
    const beneath = level + Math.min(box.children.length, 2);
    box.children.toReversed().forEach(child => pending.push({ box: child, above: hash, level: beneath }));
  }
  return rows;
}

export class CallTree {
  scroller = element('tree');
  #branches = memo(branches);

  /** @param {import('./address.js').Address} address @param {() => Scene} current */
  constructor(address, current) {
    this.address = address;
    this.current = current;
    /** @type {Grid<Branch>} */
    const grid = new Grid(this.scroller, {
      move: row => address.adjust(this.#cursorAt(row)),
      open: (row, event) => {
        if (event.target instanceof Element && event.target.matches('.twisty')) this.#setOpen(row, !row.isOpen);
        else address.go({ ...this.#cursorAt(row), ...current().detailsAt(row.box.trail) });
      },
    });
    this.grid = grid;
    /** @param {(row: Branch) => void} action */
    const onRow = action => () => (grid.current ? action(grid.current) : grid.moveTo(0));
    /** @param {import('./boxes.js').Box | null | undefined} box */
    const moveTo = box => box?.parent && address.adjust(current().cursorAt(box.trail));
    onKeys(this.scroller, {
      ArrowRight: onRow(row => (row.isOpen ? moveTo(row.box.children[0]) : this.#setOpen(row, true))),
      ArrowLeft: onRow(row => (row.isOpen && row.box.children.length > 0 ? this.#setOpen(row, false) : moveTo(row.box.parent))),
      z: onRow(row => address.go({ zoom: current().keys(row.box.trail) })),
    });
  }

  /** The changes that put the cursor on `row`, and keep the rows open that only the cursor held so. @param {Branch} row */
  #cursorAt(row) {
    const scene = this.current();
    const opened = keySet(scene.choices.open);
    for (const { box, key, isOpen } of this.#branches(scene)) {
      if (isOpen && box.width < OPEN_SHARE * scene.root.width) opened.add(key);
    }
    return { ...scene.cursorAt(row.box.trail), open: [...opened].join('.') };
  }

  /** @param {Branch} row @param {boolean} isOpen */
  #setOpen(row, isOpen) {
    const changes = this.#cursorAt(row);
    const [opened, shut] = [keySet(changes.open), keySet(this.current().choices.shut)];
    (isOpen ? opened : shut).add(row.key);
    (isOpen ? shut : opened).delete(row.key);
    this.address.adjust({ ...changes, open: [...opened].join('.'), shut: [...shut].join('.') });
  }

  /** The trails of the calls that match the search, the costliest first. */
  found() {
    const { treeCosts: { tree, total }, measures, matches } = this.current();
    const weights = new Float64Array(tree.label.length);
    const nodes = [];
    for (let node = 1; matches && node < weights.length; node++) {
      if (!matches[tree.label[node]]) continue;
      for (const measure of measures.drawn) weights[node] += total[measure][node];
      if (weights[node] > 0) nodes.push(node);
    }
    // Numbers sort far quicker than nodes do.
    const least = Float64Array.from(nodes.map(node => weights[node])).sort().at(-MOST_FOUND) ?? 0;
    const costliest = nodes.filter(node => weights[node] >= least).sort((a, b) => weights[b] - weights[a]);
    return costliest.slice(0, MOST_FOUND).map(node => tree.trailTo(node));
  }

  show() {
    const scene = this.current();
    const rows = this.#branches(scene);
    const columns = costColumns(scene, ['total', 'own'], this.scroller.clientWidth - ROOM_FOR_INDENTS);
    const room = columns.reduce((left, it) => left - it.width, this.scroller.clientWidth);
    const deepest = rows.reduce((most, row) => Math.max(most, row.level), 1);
    const indent = Math.min(Math.max(room / 2 / deepest, INDENTS[0]), INDENTS[1]);
    /** @param {Branch} row */
    const cell = ({ box, isOpen, level }) => {
      const arrow = isOpen ? '▾' : '▸';
      const twisty = make('span', 'twisty', box.children.length > 0 ? arrow : '');
      return functionCell(scene.profile.functions[box.func], place(make('span', 'indent'), { width: Math.min(level * indent, room / 2) }), twisty);
    };
    const atCursor = scene.root.follow(scene.cursor);
    this.grid.show({
      columns: [...columns, { title: 'Function', cell }],
      rows,
      cursor: rows.findIndex(row => row.box === atCursor),
      classOf: ({ box }) => (scene.matches?.[box.func] ? 'match' : ''),
    });
  }
}
