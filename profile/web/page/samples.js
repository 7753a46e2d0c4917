// Chooses samples. A choice of them is their indexes, in order.

import { FIRST_WAITING_MODE } from './data.js';
import { NONE, ROOT } from './tree.js';

/** @typedef {import('./data.js').Profile} Profile */

/**
 * As `--region` has it: in any of its spans whose scope has the sample's thread. It must be asked of
 * samples in their order.
 * @param {Profile} profile @param {import('./data.js').Region} region @returns {(sample: number) => boolean}
 */
function regionTest({ samples, series, threads, scopes }, region) {
  const runOf = Uint8Array.from(series, it => it.run);
  /** @type {{ run: number, edges: Float64Array, passed: number }[][]} */
  const partsOf = threads.map(() => []);
  for (const { run, edges, scope } of region.parts) {
    const part = { run, edges: Float64Array.from([...edges, Infinity]), passed: 0 };
    for (const thread of scope === null ? threads.keys() : scopes[scope]) partsOf[thread].push(part);
  }
  return sample => {
    const parts = partsOf[samples.thread[sample]];
    for (let at = 0; at < parts.length; at++) {
      const part = parts[at];
      if (part.run !== runOf[samples.series[sample]]) continue;
      while (part.edges[part.passed] <= samples.time[sample]) part.passed++;
      if (part.passed % 2 === 1) return true;
    }
    return false;
  };
}

/**
 * @param {Profile} profile @param {number} process or NONE @param {number} thread or NONE @param {number} region or NONE
 * @param {number} from @param {number} to @param {string} state
 */
export function chooseSamples(profile, process, thread, region, from, to, state) {
  const { time, mode, thread: threadOf } = profile.samples;
  const keepsThread = Uint8Array.from(profile.threads, (it, index) => Number((process === NONE || it.process === process) && (thread === NONE || index === thread)));
  const keepsMode = Uint8Array.from([0, 1, 2, 3], it => Number(state !== (it < FIRST_WAITING_MODE ? 'waiting' : 'running')));
  const isInRegion = region === NONE ? null : regionTest(profile, profile.regions[region]);
  const chosen = new Int32Array(time.length);
  let count = 0;
  for (let sample = 0; sample < time.length; sample++) {
    const isKept = keepsThread[threadOf[sample]] && keepsMode[mode[sample]] && from <= time[sample] && time[sample] < to;
    if (isKept && (!isInRegion || isInRegion(sample))) chosen[count++] = sample;
  }
  return chosen.subarray(0, count);
}

/**
 * Those of `samples` that pass through the node `top`, and whose stacks end in `ending`.
 * @param {Int32Array} samples @param {import('./tree.js').Stacks} stacks @param {number} top
 * @param {number[]} ending labels, leaf first
 */
export function zoomSamples(samples, { tree: { parent, label, end }, leaf }, top, ending) {
  if (top === ROOT && ending.length === 0) return samples;
  const kept = new Int32Array(samples.length);
  let count = 0;
  for (let at = 0; at < samples.length; at++) {
    let node = leaf[samples[at]];
    if (node < top || node >= end[top]) continue;
    let matched = 0;
    for (; matched < ending.length && label[node] === ending[matched]; matched++) node = parent[node];
    if (matched === ending.length) kept[count++] = samples[at];
  }
  return kept.subarray(0, count);
}
