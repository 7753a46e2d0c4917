// The flame graph, either way up. Boxes are painted on a canvas and their names lie over it as text.

import { Rectangles, clearCanvas } from './canvas.js';
import { MATCH_COLOR, NEUTRAL_COLOR, SELECTED_COLOR, WAITING_COLOR, changeColor, kindColor } from './colors.js';
import { element, make, onKeys, place, reveal } from './dom.js';
import { FlameLayout } from './flame-layout.js';
import { memo } from './memo.js';
import { hideTip, showTip } from './tooltip.js';

/** @typedef {import('./scene.js').Scene} Scene @typedef {import('./boxes.js').Box} Box */

const FLAME_ROW = 19;
const NARROWEST_LABEL = 26;
/** How far the layout runs ahead of what is in sight, which gives room to scroll. */
const ROWS_AHEAD = 8;

/** @param {Box} box */
const changeIn = box => box.total[1] - box.total[0];

export class Flame {
  scroller = element('flame');
  #layOut = memo(/** @param {Box} root @param {number} width */ (root, width) => new FlameLayout(root, width, this.current().measures));
  /** The largest change in a total, which gets the deepest colour. */
  #largestChange = memo(/** @param {FlameLayout} layout */ layout => layout.all().reduce((most, box) => Math.max(most, Math.abs(changeIn(box))), 0));
  #revealed = '';

  /** @param {import('./address.js').Address} address @param {() => Scene} current */
  constructor(address, current) {
    this.address = address;
    this.current = current;
    const picture = element('flame-picture');
    this.scroller.addEventListener('scroll', () => this.scroller.hidden || this.#draw());
    picture.onmousemove = event => showTip(event, this.#describe(this.#boxAt(event)));
    picture.onmouseleave = this.scroller.onblur = hideTip;
    picture.onclick = event => {
      const box = this.#boxAt(event);
      if (box && event.detail > 1) address.go(current().detailsAt(box.trail));
      else if (box) this.#zoomTo(box);
    };
    /** @param {number} step */
    const sideways = step => {
      const row = this.#layout.row(this.#cursor.box.depth);
      this.#moveTo(row[row.indexOf(this.#cursor) + step]?.box);
    };
    onKeys(this.scroller, {
      ArrowUp: () => this.#moveTo(this.#cursor.box.parent),
      ArrowDown: () => this.#moveTo(this.#cursor.box.children[0]),
      ArrowLeft: () => sideways(-1),
      ArrowRight: () => sideways(1),
      Enter: () => this.#zoomTo(this.#cursor.box),
      Backspace: () => this.#zoomTo(current().root.follow(this.#zoom.slice(0, -1))),
      d: () => address.go(current().detailsAt(this.#cursor.box.trail)),
    });
  }

  get #layout() {
    return this.#layOut(this.current().root, this.scroller.clientWidth);
  }

  /** The trail of the box that fills the width. */
  get #zoom() {
    const scene = this.current();
    return scene.view === 'inverted' ? scene.leaf : scene.zoom;
  }

  get #cursor() {
    const { root, cursor } = this.current();
    return this.#layout.nearest(root.follow(cursor.length > 0 ? cursor : this.#zoom));
  }

  /** @param {Box} box */
  #zoomTo({ trail }) {
    const scene = this.current();
    this.address.go({ [scene.view === 'inverted' ? 'leaf' : 'zoom']: scene.keys(trail), ...scene.cursorAt(trail) });
  }

  /** @param {Box | null | undefined} box */
  #moveTo(box) {
    if (box) this.address.adjust(this.current().cursorAt(this.#layout.nearest(box).box.trail));
    const { left, top } = element('flame-cursor').getBoundingClientRect();
    showTip({ clientX: left, clientY: top + FLAME_ROW / 2 }, this.#describe(this.#cursor.box));
  }

  /** @param {MouseEvent} event */
  #boxAt({ clientX, clientY }) {
    const { left, top } = this.scroller.getBoundingClientRect();
    const row = this.#layout.row(Math.floor((clientY - top + this.scroller.scrollTop) / FLAME_ROW));
    return row.find(({ x, width }) => x <= clientX - left && clientX - left < x + width)?.box;
  }

  /** @param {Box | undefined} box */
  #describe(box) {
    if (!box) return [];
    const { profile, measures } = this.current();
    const func = profile.functions[box.func];
    const noise = this.#isNoise(box) ? ['The change in its total is within noise.'] : [];
    return [...(func ? [func.name, func.module] : ['All of these samples']), ...measures.describe(box), ...noise];
  }

  /** @param {Box} box */
  #isNoise(box) {
    const { profile, measures } = this.current();
    return profile.isComparison && !measures.isBeyondNoise(box.total);
  }

  /** The trails of the boxes that match the search, the widest first. */
  found() {
    const { matches } = this.current();
    return this.#layout.all().filter(box => matches?.[box.func]).sort((a, b) => b.width - a.width).map(box => box.trail);
  }

  show() {
    const { view, choices } = this.current();
    const { depth } = this.#cursor.box;
    const position = [view, choices.at, choices.zoom, choices.leaf].join();
    this.#stretch();
    if (position !== this.#revealed) reveal(this.scroller, Math.max(depth - 1, 0) * FLAME_ROW, (depth + 3) * FLAME_ROW);
    this.#revealed = position;
    this.#draw();
  }

  /** Gives the graph its height, and returns that. */
  #stretch() {
    const lastRow = Math.floor((this.scroller.scrollTop + this.scroller.clientHeight) / FLAME_ROW);
    this.#layout.row(Math.max(lastRow, this.#cursor.box.depth) + ROWS_AHEAD);
    const height = this.#layout.knownRows * FLAME_ROW;
    place(element('flame-extent'), { height });
    place(element('flame-picture'), { height: Math.min(height, this.scroller.clientHeight) });
    return height;
  }

  /** The colours of a box's running and waiting parts, or one for both. @param {Box} box @param {FlameLayout} layout */
  #colors(box, layout) {
    const { profile, matches, func: selected } = this.current();
    const func = profile.functions[box.func];
    if (!func) return [NEUTRAL_COLOR, WAITING_COLOR];
    if (matches?.[box.func]) return [MATCH_COLOR];
    if (box.func === selected) return [SELECTED_COLOR];
    if (profile.isComparison) return [changeColor(this.#isNoise(box) ? 0 : changeIn(box) / this.#largestChange(layout))];
    return [kindColor(func.kind, func.key, matches !== null || box.depth < this.#zoom.length), WAITING_COLOR];
  }

  #draw() {
    const { profile, measures } = this.current();
    const [layout, cursor] = [this.#layout, this.#cursor];
    const height = Math.min(this.#stretch(), this.scroller.clientHeight);
    const { scrollTop, clientWidth } = this.scroller;
    const lastRow = Math.floor((scrollTop + height) / FLAME_ROW);
    const context = clearCanvas(element('flame-picture'), clientWidth, height);
    const rectangles = new Rectangles();
    const labels = document.createDocumentFragment();
    for (let depth = Math.floor(scrollTop / FLAME_ROW); depth <= lastRow; depth++) {
      const top = depth * FLAME_ROW - scrollTop;
      for (const { box, x, width } of layout.row(depth)) {
        const painted = width > 3 ? width - 1 : width;
        const waiting = painted * measures.waiting(box.total) / box.width;
        const [runningColor, waitingColor = runningColor] = this.#colors(box, layout);
        rectangles.add(runningColor, x, top, painted - waiting, FLAME_ROW - 1);
        rectangles.add(waitingColor, x + painted - waiting, top, waiting, FLAME_ROW - 1);
        if (width >= NARROWEST_LABEL) labels.append(place(make('div', '', profile.functions[box.func]?.name ?? 'all'), { left: x, top, width }));
      }
    }
    rectangles.paint(context);
    element('flame-labels').replaceChildren(labels);
    place(element('flame-cursor'), { left: cursor.x, top: cursor.box.depth * FLAME_ROW - scrollTop, width: cursor.width });
    element('flame-cursor').classList.toggle('placed', cursor.box.depth > 0);
  }
}
