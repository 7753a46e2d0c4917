// The timeline, where the pointer or the keys choose a time, a thread or a region.

import { element, onKeys, place, reveal } from './dom.js';
import { memo } from './memo.js';
import { drawRuler } from './ruler.js';
import { hideTip, showTip } from './tooltip.js';
import { TRACK, busiestThreads, drawTracks, inProcess } from './tracks.js';
import { NONE } from './tree.js';

/** @typedef {import('./scene.js').Scene} Scene */

/** The keys cross the recording in this many steps. */
const CARET_STEPS = 50;
const LEAST_DRAG = 4;

/** @param {number[]} ends */
const rangeChoice = ends => (ends[0] === ends[1] ? '' : ends.map(Math.round).sort((a, b) => a - b).join('-'));

export class Timeline {
  #drawRuler = memo(drawRuler);
  /** The keys' place in time, in steps, and where they began to select. */
  #caret = 0;
  /** @type {number | null} */
  #anchor = null;
  /** The keys' track. */
  #cursor = NONE;
  #revealed = NONE;

  /** @param {import('./address.js').Address} address @param {() => Scene} current */
  constructor(address, current) {
    this.address = address;
    this.current = current;
    element('tracks').addEventListener('scroll', () => this.show());
    this.#listenToPointer(element('timeline'));
    onKeys(element('timeline'), {
      ArrowLeft: event => this.#moveCaret(this.#caret - 1, event),
      ArrowRight: event => this.#moveCaret(this.#caret + 1, event),
      Home: event => this.#moveCaret(0, event),
      End: event => this.#moveCaret(CARET_STEPS, event),
      ArrowUp: () => this.#moveCursor(-1),
      ArrowDown: () => this.#moveCursor(1),
      Enter: () => this.#cursor === NONE || this.#toggleThread(this.#threads[this.#cursor]),
    });
  }

  get #threads() {
    const { profile, series, process } = this.current();
    return inProcess(profile, process, busiestThreads(profile, series));
  }

  /** @param {number} thread */
  #toggleThread(thread) {
    this.address.go({ thread: thread === this.current().thread ? '' : String(thread) });
  }

  /** With Shift it selects what it passes. @param {number} step @param {KeyboardEvent} event */
  #moveCaret(step, { shiftKey }) {
    const isNewRange = this.#anchor === null;
    this.#anchor = shiftKey ? this.#anchor ?? this.#caret : null;
    this.#caret = Math.min(Math.max(step, 0), CARET_STEPS);
    if (this.#anchor === null) return this.show();
    const time = rangeChoice([this.#anchor, this.#caret].map(it => it / CARET_STEPS * this.current().profile.duration));
    if (isNewRange) this.address.go({ time });
    else this.address.adjust({ time });
  }

  /** @param {number} step */
  #moveCursor(step) {
    this.#cursor = Math.min(Math.max(this.#cursor + step, 0), this.#threads.length - 1);
    reveal(element('tracks'), this.#cursor * TRACK, (this.#cursor + 1) * TRACK);
    this.show();
  }

  /** @param {HTMLElement} timeline */
  #listenToPointer(timeline) {
    /** @param {PointerEvent} event */
    const locate = ({ clientX, clientY }) => {
      const { left, width } = element('lanes').getBoundingClientRect();
      const target = document.elementFromPoint(clientX, clientY)?.closest('[data-tip]');
      const time = Math.min(Math.max((clientX - left) / width, 0), 1) * this.current().profile.duration;
      return { x: clientX, time, isOnScrollbar: clientX > left + width, data: target instanceof HTMLElement ? target.dataset : {} };
    };
    /** @type {ReturnType<typeof locate> | null} */
    let pressed = null;
    /** @param {ReturnType<typeof locate>} here */
    const dragged = here => (pressed && Math.abs(here.x - pressed.x) >= LEAST_DRAG ? [pressed.time, here.time] : null);
    timeline.onpointerdown = event => {
      const here = locate(event);
      pressed = event.button === 0 && !event.ctrlKey && !here.isOnScrollbar ? here : null;
      if (pressed) timeline.setPointerCapture(event.pointerId);
    };
    timeline.onpointermove = event => {
      const here = locate(event);
      this.#showRange(dragged(here) ?? this.current().range);
      showTip(event, here.data.tip ? [here.data.tip] : []);
    };
    timeline.onpointerup = event => {
      if (!pressed) return;
      const [range, { thread, region }] = [dragged(locate(event)), pressed.data];
      pressed = null;
      if (range) this.address.go({ time: rangeChoice(range) });
      else if (thread) this.#toggleThread(Number(thread));
      else if (region) this.address.go({ region: region === this.current().choices.region ? '' : region, time: '' });
    };
    timeline.onpointercancel = () => (pressed = null);
    timeline.onpointerleave = hideTip;
  }

  /** @param {number[] | null} range */
  #showRange(range) {
    const { offsetLeft, clientWidth } = element('lanes');
    const [from, to] = (range ?? [0, 0]).map(time => offsetLeft + time / this.current().profile.duration * clientWidth);
    place(element('range'), { left: Math.min(from, to), width: Math.abs(to - from) }).hidden = !range;
  }

  show() {
    const scene = this.current();
    const [threads, { offsetLeft, clientWidth }] = [this.#threads, element('lanes')];
    const width = Math.max(clientWidth, 1);
    this.#drawRuler(scene.profile, width, scene.region);
    drawTracks(scene, threads, width, this.#cursor);
    if (scene.thread !== this.#revealed) {
      this.#revealed = scene.thread;
      const track = threads.indexOf(scene.thread);
      if (track !== NONE) reveal(element('tracks'), track * TRACK, (track + 1) * TRACK);
    }
    this.#showRange(scene.range);
    place(element('caret'), { left: offsetLeft + (width - 2) * this.#caret / CARET_STEPS });
  }
}
