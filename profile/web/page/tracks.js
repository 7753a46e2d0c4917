// Each thread's activity over time. Only the tracks in sight are drawn.

import { Rectangles, clearCanvas } from './canvas.js';
import { kindColor, themeColor } from './colors.js';
import { FIRST_WAITING_MODE } from './data.js';
import { element, make, place } from './dom.js';
import { memo } from './memo.js';
import { NONE } from './tree.js';

/** @typedef {import('./data.js').Profile} Profile */

/** As in the style sheet. */
export const TRACK = 18;
const BIN_WIDTH = 2;
/** Of a track's layers in a bin: user, kernel, and asleep or idle. */
const LAYERS = 3;
/** A full track is the fullest bin of this many of the busiest. */
const TRACKS_FOR_SCALE = 16;

/** @param {Profile} profile @param {number} process */
export function processLabel({ processes }, process) {
  const { name, pid, arguments: rest } = processes[process];
  return `${name} (${pid}) ${rest}`.trim();
}

/** @param {Profile} profile @param {number} thread */
export function threadLabel({ threads }, thread) {
  const { name, tid, earlierNames } = threads[thread];
  return `${name} (${tid})${earlierNames.length > 0 ? `, was ${earlierNames.join(', ')}` : ''}`;
}

/** @param {Profile} profile @param {number} process or NONE for all @param {number[]} threads */
export const inProcess = (profile, process, threads) => threads.filter(it => process === NONE || profile.threads[it].process === process);

/** The threads that have samples of a series, by process. The busiest come first. */
export const busiestThreads = memo(/** @param {Profile} profile @param {number} wanted */ ({ samples, threads, processes }, wanted) => {
  const { series, thread, mode, weight } = samples;
  const [ofThread, ofProcess] = [new Float64Array(threads.length), new Float64Array(processes.length)];
  const isSampled = new Uint8Array(threads.length);
  for (let sample = 0; sample < series.length; sample++) {
    if (series[sample] !== wanted) continue;
    isSampled[thread[sample]] = 1;
    if (mode[sample] < FIRST_WAITING_MODE) ofThread[thread[sample]] += weight[sample];
  }
  threads.forEach(({ process }, index) => (ofProcess[process] += ofThread[index]));
  return [...threads.keys()].filter(index => isSampled[index]).sort((a, b) => {
    const [first, second] = [threads[a].process, threads[b].process];
    return ofProcess[second] - ofProcess[first] || first - second || ofThread[b] - ofThread[a];
  });
});

/** The samples of a series, by thread. */
const samplesByThread = memo(/** @param {Profile} profile @param {number} wanted */ ({ samples: { series, thread }, threads }, wanted) => {
  const counts = new Int32Array(threads.length);
  for (let sample = 0; sample < series.length; sample++) counts[thread[sample]] += Number(series[sample] === wanted);
  const lists = Array.from(counts, count => new Int32Array(count));
  for (let sample = series.length - 1; sample >= 0; sample--) {
    if (series[sample] === wanted) lists[thread[sample]][--counts[thread[sample]]] = sample;
  }
  return lists;
});

/**
 * The weight in each of a track's bins and layers.
 * @param {Profile} profile @param {Int32Array} samples @param {number} bins @param {boolean} isTimer
 */
function binned({ samples: { time, weight, mode }, duration }, samples, bins, isTimer) {
  const weights = new Float64Array(bins * LAYERS);
  let paintedUntil = 0;
  for (const sample of samples) {
    const bin = Math.min(Math.floor(time[sample] / duration * bins), bins - 1);
    if (mode[sample] < FIRST_WAITING_MODE) {
      weights[bin * LAYERS + mode[sample]] += weight[sample];
      continue;
    }
    // Sleepers are sampled seldom, so each of their samples stands for a while.
    const since = isTimer ? Math.floor((time[sample] - weight[sample]) / duration * bins) : bin;
    for (paintedUntil = Math.max(paintedUntil, since); paintedUntil <= bin; paintedUntil++) weights[paintedUntil * LAYERS + 2] = 1;
  }
  return weights;
}

/** The bins of a series' tracks, and what a full one holds. */
const activity = memo(/** @param {Profile} profile @param {number} series @param {number} width */ (profile, series, width) => {
  const lists = samplesByThread(profile, series);
  // Bins much shorter than the sampling interval would draw a busy thread as a comb.
  const enough = Math.max(lists.reduce((most, list) => Math.max(most, list.length), 0) / 3, 50);
  const bins = Math.ceil(Math.min(width / BIN_WIDTH, enough));
  /** @param {number} thread */
  const of = thread => binned(profile, lists[thread], bins, profile.series[series].unit !== 'count');
  let fullest = 0;
  for (const thread of busiestThreads(profile, series).slice(0, TRACKS_FOR_SCALE)) {
    const weights = of(thread);
    for (let at = 0; at < weights.length; at += LAYERS) fullest = Math.max(fullest, weights[at] + weights[at + 1]);
  }
  return { bins, of, fullest };
});

/** @param {import('./scene.js').Scene} scene @param {number[]} threads @param {number} width of the plot @param {number} cursor a track */
export function drawTracks({ profile, series, thread: chosen }, threads, width, cursor) {
  const scroller = element('tracks');
  place(element('tracks-extent'), { height: threads.length * TRACK });
  const first = Math.round(scroller.scrollTop / TRACK);
  const shown = threads.slice(first, first + Math.ceil(scroller.clientHeight / TRACK));
  const { bins, of, fullest } = activity(profile, series, width);
  const colors = [kindColor('user'), kindColor('kernel'), themeColor('--waiting')];
  const context = clearCanvas(scroller, width, shown.length * TRACK);
  shown.forEach((thread, track) => {
    const weights = of(thread);
    const rectangles = new Rectangles();
    for (let bin = 0; bin < bins; bin++) {
      const left = Math.round(bin * width / bins);
      const right = Math.round((bin + 1) * width / bins);
      let room = TRACK - 3;
      colors.forEach((color, layer) => {
        const weight = weights[bin * LAYERS + layer];
        if (weight === 0) return;
        const height = layer === 2 ? Math.min(room, 4) : Math.min(Math.max(weight / fullest * (TRACK - 3), 2), room);
        room -= height;
        rectangles.add(color, left, track * TRACK + 2 + room, right - left, height);
      });
    }
    context.globalAlpha = chosen === NONE || chosen === thread ? 1 : 0.3;
    rectangles.paint(context);
  });
  element('track-names').replaceChildren(...shown.map((thread, track) => {
    const { name, tid, process } = profile.threads[thread];
    const owner = profile.processes[process];
    const more = make('span', 'faint', owner.pid === tid ? owner.arguments : owner.name);
    const row = make('div', first + track === cursor ? 'track cursor' : 'track', make('div', '', `${name} (${tid}) `, more));
    Object.assign(row.dataset, { thread, tip: `${threadLabel(profile, thread)}\nin ${processLabel(profile, process)}` });
    return Object.assign(row, { ariaSelected: String(thread === chosen) });
  }));
}
