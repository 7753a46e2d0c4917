// Each thread's activity over time. Only the tracks in sight are drawn.

import { Rectangles, clearCanvas } from './canvas.js';
import { kindColor, themeColor, waitColor } from './colors.js';
import { FIRST_WAITING_MODE } from './data.js';
import { element, make, place, swatch } from './dom.js';
import { memo } from './memo.js';
import { NONE } from './tree.js';

/** @typedef {import('./data.js').Profile} Profile */

/** As in the style sheet. */
export const TRACK = 18;
const BIN_WIDTH = 2;
/** A bin's layers are user, kernel, this one for idle or asleep, and then each kind of wait. */
const UNEXPLAINED = 2;
const FULL_HEIGHT = TRACK - 3;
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

/** @param {string[]} waits */
const layerCount = waits => UNEXPLAINED + 1 + waits.length;

/**
 * The weight in each of a track's bins and layers.
 * @param {Profile} profile @param {Int32Array} samples @param {number} bins @param {boolean} isTimer
 */
function binned({ samples: { time, weight, mode, wait }, duration, waits }, samples, bins, isTimer) {
  const layers = layerCount(waits);
  const weights = new Float64Array(bins * layers);
  const span = duration / bins;
  let paintedUntil = 0;
  for (const sample of samples) {
    const bin = Math.min(Math.floor(time[sample] / span), bins - 1);
    if (mode[sample] < FIRST_WAITING_MODE) {
      weights[bin * layers + mode[sample]] += weight[sample];
      continue;
    }
    // Sleepers are sampled seldom, so each of their samples stands for a while.
    const since = time[sample] - (isTimer ? weight[sample] : 0);
    for (paintedUntil = Math.max(paintedUntil, Math.min(Math.floor(since / span), bin)); ; paintedUntil++) {
      const overlap = Math.min(time[sample], (paintedUntil + 1) * span) - Math.max(since, paintedUntil * span);
      weights[paintedUntil * layers + UNEXPLAINED + 1 + wait[sample]] += Math.max(overlap, 1);
      if (paintedUntil >= bin) break;
    }
  }
  return weights;
}

/**
 * The height of each of a bin's layers. Its kinds of wait share what running leaves.
 * @param {Float64Array} bin @param {number} fullest
 */
function heights(bin, fullest) {
  let room = FULL_HEIGHT;
  const waited = bin.subarray(UNEXPLAINED + 1).reduce((sum, it) => sum + it, 0);
  return bin.map((weight, layer) => {
    if (weight === 0) return 0;
    if (layer > UNEXPLAINED) return room * weight / waited;
    const height = Math.min(layer === UNEXPLAINED ? 4 : Math.max(weight / fullest * FULL_HEIGHT, 2), room);
    room -= height;
    return height;
  });
}

/** What each colour of a track stands for, if its samples say what they wait for. @param {Profile} profile */
export function stateLegend({ waits }) {
  const states = [[kindColor('user'), 'user'], [kindColor('kernel'), 'kernel'], ...waits.map(it => [waitColor(it), it])];
  return waits.length === 0 ? [] : states.map(([color, title]) => make('span', '', swatch(color), title));
}

/** The bins of a series' tracks, and what a full one holds. */
const activity = memo(/** @param {Profile} profile @param {number} series @param {number} width */ (profile, series, width) => {
  const lists = samplesByThread(profile, series);
  // Bins much shorter than the sampling interval would draw a busy thread as a comb.
  const enough = Math.max(lists.reduce((most, list) => Math.max(most, list.length), 0) / 3, 50);
  const bins = Math.ceil(Math.min(width / BIN_WIDTH, enough));
  /** @param {number} thread */
  const of = thread => binned(profile, lists[thread], bins, profile.series[series].unit !== 'count');
  // Beside waits, running must show as its share of the time.
  let fullest = profile.waits.length > 0 && profile.series[series].unit !== 'count' ? profile.duration / bins : 0;
  for (const thread of busiestThreads(profile, series).slice(0, TRACKS_FOR_SCALE)) {
    const weights = of(thread);
    for (let at = 0; at < weights.length; at += layerCount(profile.waits)) fullest = Math.max(fullest, weights[at] + weights[at + 1]);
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
  const colors = [kindColor('user'), kindColor('kernel'), themeColor('--waiting'), ...profile.waits.map(waitColor)];
  const context = clearCanvas(scroller, width, shown.length * TRACK);
  shown.forEach((thread, track) => {
    const weights = of(thread);
    const rectangles = new Rectangles();
    for (let bin = 0; bin < bins; bin++) {
      const left = Math.round(bin * width / bins);
      const right = Math.round((bin + 1) * width / bins);
      let room = FULL_HEIGHT;
      heights(weights.subarray(bin * colors.length, (bin + 1) * colors.length), fullest).forEach((height, layer) => {
        room -= height;
        if (height > 0) rectangles.add(colors[layer], left, track * TRACK + 2 + room, right - left, height);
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
