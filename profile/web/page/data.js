// Unpacks the profile that `src/page/` wrote into the file.

import { Tree, lookUp, merge } from './tree.js';

/**
 * @typedef {object} Func
 * @property {number} key what stands for it in a link
 * @property {string} name
 * @property {string} module
 * @property {string} kind `user`, `kernel` or a language
 * @property {boolean} [isInlined]
 * @property {[boolean, boolean]} [changed] whether its self and total cost changed beyond noise
 *
 * @typedef {object} Series one event of one run. In a comparison, run 0 is the new and 1 the old
 * @property {string} name
 * @property {number} run
 * @property {import('./format.js').Unit} unit of the samples that were running
 * @property {string[]} notes
 * @property {number | null} perThousandOf if it counts misses, the series that counts instructions
 *
 * @typedef {object} Region
 * @property {string} name
 * @property {number | null} lane
 * @property {{ run: number, scope: number | null, edges: number[] }[]} parts each span has two edges. No scope is the whole guest
 *
 * @typedef {object} Listing the instructions of one compiled function
 * @property {[index: number, offset: number, label: string, text: string, line: [number, number] | null][]} rows
 * @property {number} firstRow among those of all listings
 * @property {number} length with the instructions that were left out
 * @property {string} place
 * @property {number} function
 * @property {number[]} functions with those inlined into it
 *
 * @typedef {object} Facts
 * @property {string} command
 * @property {string} facts
 * @property {string | null} timeNote
 * @property {number} duration
 * @property {{ z: number, driftPercent: number | null } | null} comparison what a change must exceed
 * @property {boolean} [isServed]
 * @property {Series[]} series
 * @property {{ kind: string, title: string }[]} languages
 * @property {string[]} waits the kinds that samples have
 * @property {Func[]} functions
 * @property {string[]} files
 * @property {{ pid: number, name: string, arguments: string }[]} processes
 * @property {{ tid: number, process: number, name: string, earlierNames: string[] }[]} threads
 * @property {Region[]} regions
 * @property {number[][]} scopes the threads of each
 * @property {{ text: string, time: number }[]} instants
 *
 * @typedef {object} Packed
 * @property {Record<'function' | 'file' | 'line', string>} sites each is a function and one of its lines
 * @property {{ frames: string, tree: Record<'depth' | 'site' | 'leaf', string> }[]} stacks
 * @property {Record<'step' | 'weight' | 'series' | 'mode' | 'wait' | 'thread' | 'codeRow', string>} samples
 * @property {string} listings
 * @property {string} [excerpts]
 *
 * @typedef {Awaited<ReturnType<typeof loadProfile>>} Profile
 * @typedef {import('./tree.js').Stacks} Stacks
 */

/** Modes from this one on are idle and sleeping. Those before are user and kernel. */
export const FIRST_WAITING_MODE = 2;

/** @param {string} base64 */
function inflate(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream('deflate')));
}

/** @param {string} base64 */
const inflated = base64 => inflate(base64).arrayBuffer();

/** @param {string} base64 */
const integers = async base64 => new Int32Array(await inflated(base64));

/** The samples' stacks under one choice of frames, in the three forms that views want. */
class Frames {
  /** @type {Stacks | undefined} */
  #byFunction;
  /** @type {Stacks | undefined} */
  #folded;

  /** @param {string} name @param {Stacks} bySite @param {Int32Array} siteFunction @param {number} functionCount */
  constructor(name, bySite, siteFunction, functionCount) {
    this.name = name;
    this.bySite = bySite;
    this.siteFunction = siteFunction;
    this.functionCount = functionCount;
  }

  get byFunction() {
    return (this.#byFunction ??= merge(this.bySite, lookUp(this.bySite.tree.label, this.siteFunction), this.functionCount, false));
  }

  get folded() {
    return (this.#folded ??= merge(this.byFunction, this.byFunction.tree.label, this.functionCount, true));
  }
}

/** @param {Packed['samples']} packed */
async function loadSamples(packed) {
  const [steps, weight, mode] = await Promise.all([packed.step, packed.weight, packed.mode].map(inflated));
  const [series, wait, thread, codeRow] = await Promise.all([packed.series, packed.wait, packed.thread, packed.codeRow].map(integers));
  const time = new Float64Array(steps);
  for (let sample = 1; sample < time.length; sample++) time[sample] += time[sample - 1];
  return { time, weight: new Float64Array(weight), mode: new Uint8Array(mode), series, wait, thread, codeRow };
}

/** @param {string} json */
export async function loadProfile(json) {
  /** @type {Facts & Packed} */
  const { sites, stacks, samples, listings, excerpts, ...facts } = JSON.parse(json);
  const [siteFunction, siteFile, siteLine] = await Promise.all([sites.function, sites.file, sites.line].map(integers));
  const frames = stacks.map(async ({ frames: name, tree }) => {
    const [depth, site, leaf] = await Promise.all([tree.depth, tree.site, tree.leaf].map(integers));
    return new Frames(name, { tree: Tree.fromDepths(depth, site), leaf }, siteFunction, facts.functions.length);
  });
  return {
    ...facts,
    isComparison: facts.comparison !== null,
    sites: { function: siteFunction, file: siteFile, line: siteLine },
    samples: await loadSamples(samples),
    frames: await Promise.all(frames),
    functionByKey: new Map(facts.functions.map(({ key }, index) => [key.toString(36), index])),
    listings: /** @type {Listing[]} */ (await inflate(listings).json()),
    /** By file, its lines by number. */
    excerpts: /** @type {Record<number, Record<number, string> | undefined>} */ (excerpts ? await inflate(excerpts).json() : {}),
  };
}
