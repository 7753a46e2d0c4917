// What the choices in the address come to. Anyone may have typed those, so each is checked here.

import { nameTest } from '../search.js';
import { fromTheTop } from './boxes.js';
import { Costs } from './costs.js';
import { fromTheLeaves } from './inverted.js';
import { Measures } from './measures.js';
import { memo } from './memo.js';
import { chooseSamples, zoomSamples } from './samples.js';
import { NONE, ROOT } from './tree.js';

/** @typedef {import('./data.js').Profile} Profile @typedef {import('./tree.js').Stacks} Stacks */

/** @param {Profile} profile @param {string} keys */
function functionsOf(profile, keys) {
  const found = keys.split('.').map(key => profile.functionByKey.get(key) ?? NONE);
  return found.slice(0, [...found, NONE].indexOf(NONE));
}

/** @param {string} choice @param {unknown[]} list */
const indexIn = (choice, list) => (/^\d+$/.test(choice) && Number(choice) < list.length ? Number(choice) : NONE);

/** @param {Stacks} stacks @param {Int32Array[]} samples @param {Float64Array} weight */
const costsOf = (stacks, samples, weight) => new Costs(stacks, samples, weight);

const remembered = {
  samples: memo(chooseSamples),
  measures: memo(/** @param {Profile} profile @param {Int32Array} samples @param {number} series */
    (profile, samples, series) => new Measures(profile, samples, series)),
  zoomed: memo(/** @param {Profile} profile @param {Measures} measures @param {Stacks} stacks @param {number} top @param {string} leaf */
    (profile, measures, stacks, top, leaf) => measures.all.map(it => zoomSamples(it.samples, stacks, top, functionsOf(profile, leaf)))),
  costs: memo(costsOf),
  foldedCosts: memo(costsOf),
  siteCosts: memo(costsOf),
  fromTheTop: memo(fromTheTop),
  fromTheLeaves: memo(fromTheLeaves),
  byFunction: memo(/** @param {Costs} costs @param {number} count */
    (costs, count) => costs.grouped(count, node => costs.tree.label[node])),
  matches: memo(/** @param {Profile} profile @param {string} text @param {string} form */ (profile, text, form) => {
    const test = text ? nameTest(text, form) : null;
    // Unnamed code is shown with its caller, and an exact search need not spell that out.
    return test && Uint8Array.from(profile.functions, ({ name }) => Number(test(name) || test(name.split(' (under ')[0])));
  }),
};

export class Scene {
  /** @param {Profile} profile @param {import('./address.js').Choices} choices */
  constructor(profile, choices) {
    this.profile = profile;
    this.choices = choices;
    this.view = ['inverted', 'tree', 'table'].find(it => it === choices.view) ?? 'flame';
    this.series = Math.max(indexIn(choices.event, profile.series), 0);
    this.process = indexIn(choices.process, profile.processes);
    this.thread = indexIn(choices.thread, profile.threads);
    this.region = profile.regions.findIndex(({ name }) => name && name === choices.region);
    this.state = ['running', 'waiting'].find(it => it === choices.state) ?? '';
    const [from, to] = choices.time.split('-').map(Number);
    this.range = from < to && from < profile.duration ? [from, Math.min(to, profile.duration)] : null;
    this.frames = profile.frames.find(it => it.name === choices.frames) ?? profile.frames[0];
    this.stacks = choices.fold ? this.frames.folded : this.frames.byFunction;

    const [start, end] = this.range ?? [0, Infinity];
    const samples = remembered.samples(profile, this.process, this.thread, this.region, start, end, this.state);
    this.measures = remembered.measures(profile, samples, this.series);
    const top = this.stacks.tree.follow(functionsOf(profile, choices.zoom));
    this.zoom = this.stacks.tree.trailTo(top);
    this.leaf = functionsOf(profile, choices.leaf);
    /** By measure, the samples that are left by the zoom. */
    this.samples = remembered.zoomed(profile, this.measures, this.stacks, top, choices.leaf);
    this.isEmpty = this.samples.every(it => it.length === 0);
    this.cursor = functionsOf(profile, choices.at);
    this.func = functionsOf(profile, choices.function)[0] ?? NONE;
    /** By function, or null without a search. */
    this.matches = remembered.matches(profile, choices.search.trim(), choices.match);
    /** With all samples selected, `vmprof diff` has judged which functions changed. */
    this.isJudged = profile.isComparison && this.samples[0].length + this.samples[1].length === profile.samples.time.length;
  }

  /** Over the stacks as they were sampled. Folding would take some of a function's total away. */
  get costs() {
    return remembered.costs(this.frames.byFunction, this.samples, this.profile.samples.weight);
  }

  /** Over the stacks as the trees show them. */
  get treeCosts() {
    return this.choices.fold ? remembered.foldedCosts(this.stacks, this.samples, this.profile.samples.weight) : this.costs;
  }

  get siteCosts() {
    return remembered.siteCosts(this.frames.bySite, this.samples, this.profile.samples.weight);
  }

  get byFunction() {
    return remembered.byFunction(this.costs, this.profile.functions.length);
  }

  /** The root of the view's tree. */
  get root() {
    if (this.view !== 'inverted') return remembered.fromTheTop(this.treeCosts, this.measures);
    return remembered.fromTheLeaves(this.treeCosts, this.measures, this.profile.functions.length);
  }

  /** By measure. */
  get zoomedWeights() {
    return this.treeCosts.at(ROOT).total;
  }

  /** What stands for a trail in the address. @param {number[]} trail */
  keys(trail) {
    return trail.map(func => this.profile.functions[func].key.toString(36)).join('.');
  }

  /** The changes that put the cursor at `trail`. Details that are open follow it. @param {number[]} trail */
  cursorAt(trail) {
    const follows = this.func !== NONE && trail.length > 0;
    return { at: this.keys(trail), ...(follows && { function: this.keys(trail.slice(-1)) }) };
  }

  /** The same, and open the details. @param {number[]} trail */
  detailsAt(trail) {
    return { at: this.keys(trail), function: this.keys(trail.slice(-1)) };
  }
}
