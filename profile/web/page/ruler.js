// The top of the timeline: times, regions in their lanes, and notes.

import { element, make, place } from './dom.js';
import { showTime } from './format.js';

/** @typedef {import('./data.js').Profile} Profile */

const TICK_SPACING = 72;

/** @param {Profile} profile @param {number} width */
function ticks({ duration }, width) {
  const least = Math.max(duration * TICK_SPACING / width, 1);
  const step = [1, 2, 5, 10].map(it => it * 10 ** Math.floor(Math.log10(least))).find(it => it >= least) ?? least;
  const row = make('div', 'lane');
  for (let time = 0; time / duration * width + 56 < width; time += step) {
    row.append(place(make('span', 'tick', time ? showTime(time).replace(/\.0+ /, ' ') : '0'), { left: time / duration * width }));
  }
  return row;
}

/** A region's spans in pixels, joined where they touch. @param {import('./data.js').Region} region @param {number} scale */
function pixelSpans({ parts }, scale) {
  /** By the pixel that they start in. @type {Map<number, number>} */
  const ends = new Map();
  for (const { edges } of parts.filter(part => part.run === 0)) {
    for (let edge = 0; edge < edges.length; edge += 2) {
      const left = Math.floor(edges[edge] * scale);
      ends.set(left, Math.max(ends.get(left) ?? left + 2, edges[edge + 1] * scale));
    }
  }
  /** @type {{ left: number, right: number }[]} */
  const spans = [];
  for (const [left, right] of [...ends].sort(([a], [b]) => a - b)) {
    const last = spans.at(-1);
    // Wide spans that only touch stay apart, to show where each begins.
    if (last && left < last.right + (right - left > 3 ? -1 : 1)) last.right = Math.max(last.right, right);
    else spans.push({ left, right });
  }
  return spans;
}

/** @param {Profile} profile @param {number} width @param {number} chosen a region */
function regionLanes({ regions, duration }, width, chosen) {
  /** @type {HTMLElement[]} */
  const lanes = [];
  const taken = new Set();
  regions.forEach((region, index) => {
    if (region.lane === null) return;
    const lane = (lanes[region.lane] ??= make('div', 'lane'));
    for (const { left, right } of pixelSpans(region, width / duration)) {
      // Of many brief regions in one pixel, one is enough.
      const pixels = `${region.lane} ${left} ${Math.round(right)}`;
      if (taken.has(pixels) && index !== chosen) continue;
      taken.add(pixels);
      const span = make('span', index === chosen ? 'region chosen' : 'region', right - left > 20 ? region.name : '');
      Object.assign(span.dataset, { region: region.name, tip: region.name });
      lane.append(place(span, { left, width: right - left }));
    }
  });
  return lanes.filter(Boolean);
}

/** @param {Profile} profile @param {number} width */
function noteLane({ instants, duration }, width) {
  const MOST_IN_A_TIP = 8;
  /** @type {Map<number, string[]>} */
  const byPlace = new Map();
  for (const { text, time } of instants) {
    const left = Math.min(4 * Math.round(time / duration * width / 4), width - 4);
    const texts = byPlace.get(left) ?? [];
    if (texts.length <= MOST_IN_A_TIP) byPlace.set(left, [...texts, texts.length < MOST_IN_A_TIP ? `${showTime(time)}: ${text}` : '…']);
  }
  return make('div', 'lane', ...Array.from(byPlace, ([left, texts]) => {
    const note = place(make('span', 'note'), { left });
    note.dataset.tip = texts.join('\n');
    return note;
  }));
}

/** @param {Profile} profile @param {number} width of the plot @param {number} chosen a region */
export function drawRuler(profile, width, chosen) {
  const regions = regionLanes(profile, width, chosen);
  const notes = profile.instants.length > 0 ? [noteLane(profile, width)] : [];
  const titles = ['Drag to select a time', ...regions.map((_, lane) => (lane ? '' : 'Regions')), ...notes.map(() => 'Notes')];
  element('lane-titles').replaceChildren(...titles.map(title => make('div', 'lane', title)));
  element('lanes').replaceChildren(ticks(profile, width), ...regions, ...notes);
}
