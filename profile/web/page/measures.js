// The figures that stand side by side in every view: of events, of running and waiting, or of two runs.

import { FIRST_WAITING_MODE } from './data.js';
import { counted, showAmount, showChange, showFigure, showShare } from './format.js';

/**
 * @typedef {object} Measure
 * @property {string} title
 * @property {number} series
 * @property {'running' | 'waiting' | 'any'} state
 * @property {import('./format.js').Unit} unit
 * @property {boolean} isDrawn it is part of a flame graph's width
 * @property {Int32Array} samples those of the selection that it adds up
 * @property {number} whole their weight, which shares are of
 */

const MOST_EVENTS = 16;

export class Measures {
  /**
   * The drawn event's come first, but in a comparison the old and then the new.
   * @param {import('./data.js').Profile} profile @param {Int32Array} samples @param {number} drawn a series
   */
  constructor(profile, samples, drawn) {
    const { isComparison, series } = profile;
    const order = isComparison ? [1, 0] : [...new Set([drawn, ...series.keys()])].slice(0, MOST_EVENTS);
    const parts = split(profile, samples, order);
    this.comparison = profile.comparison;
    this.event = series[drawn].name;
    /** @type {Measure[]} */
    this.all = order.flatMap((index, at) => {
      const { name, unit } = series[index];
      const [running, waiting] = [parts[2 * at], parts[2 * at + 1]];
      const common = { series: index, unit, isDrawn: index === drawn };
      if (isComparison) return [{ ...common, ...running, title: index === 0 ? 'New' : 'Old', state: 'any' }];
      const event = series.length > 1 ? name : '';
      /** @type {Measure} */
      const asleep = { ...common, ...waiting, title: `Asleep or idle${event && `, ${event}`}`, state: 'waiting', unit: unit === 'count' ? unit : 'time' };
      /** @type {Measure} */
      const awake = { ...common, ...running, title: event || (asleep.whole > 0 ? 'Running' : ''), state: 'running' };
      if (asleep.whole === 0) return [awake];
      return awake.whole === 0 ? [asleep] : [awake, asleep];
    });
    this.drawn = [...this.all.keys()].filter(index => this.all[index].isDrawn);
    this.wholes = this.all.map(it => it.whole);
  }

  /** @param {number[]} values by measure */
  width(values) {
    let sum = 0;
    for (const index of this.drawn) sum += values[index];
    return sum;
  }

  /** The part of that width which was spent asleep or idle. @param {number[]} values */
  waiting(values) {
    const last = this.drawn[this.drawn.length - 1];
    return this.all[last].state === 'waiting' ? values[last] : 0;
  }

  /** The mean weight of a measure's samples. @param {number} measure */
  quantum(measure) {
    return this.wholes[measure] / (this.all[measure].samples.length || 1);
  }

  /**
   * The rule of `vmprof diff`, with every sample taken as independent and of the mean weight.
   * @param {number[]} values the old and the new
   */
  isBeyondNoise([old, now]) {
    const { z, driftPercent } = this.comparison ?? { z: 0, driftPercent: null };
    const [oldError, newError] = [old, now].map((value, run) => {
      const quantum = this.quantum(run);
      return Math.sqrt(quantum * (value + quantum / 4));
    });
    const margin = Math.abs(now - old) - z * Math.hypot(oldError, newError);
    const [oldWhole, newWhole] = this.wholes.map(whole => whole || 1);
    const shareMoved = (now / newWhole - old / oldWhole) * Math.sign(now - old) > z * Math.hypot(oldError / oldWhole, newError / newWhole);
    return margin > 0 && (driftPercent === null || shareMoved || margin > Math.min(old, now) * driftPercent / 100);
  }

  /** `30.00%`, or `30.00% of running, 2.00% of asleep or idle`. @param {number[]} values */
  shares(values) {
    return this.drawn.map(index => {
      const { whole, state } = this.all[index];
      const ofWhat = state === 'waiting' ? ' of asleep or idle' : ' of running';
      return showShare(values[index], whole) + (this.drawn.length > 1 ? ofWhat : '');
    }).join(', ');
  }

  /** `29 samples, 25.0 M instructions + 76.0 ms asleep or idle`. */
  summary() {
    const drawn = this.drawn.map(index => this.all[index]);
    const amounts = drawn.map(({ whole, unit, state }) => {
      const running = drawn.length > 1 && unit !== 'instructions' ? ' running' : '';
      const event = unit === 'count' ? ` ${this.event}` : '';
      return showAmount(whole, unit) + event + (state === 'waiting' ? ' asleep or idle' : running);
    });
    const samples = counted(drawn.reduce((sum, it) => sum + it.samples.length, 0), 'sample');
    return `${samples}, ${this.comparison ? this.#change(this.wholes) : amounts.join(' + ')}`;
  }

  /** @param {number[]} values */
  #change([old, now]) {
    const { unit } = this.all[0];
    return `${showFigure(old, unit)} → ${showAmount(now, unit)} (${showChange(now - old, unit)})`;
  }

  /** A line for each measure. @param {import('./costs.js').Figures} figures */
  describe({ own, total }) {
    if (this.comparison) return [`Total ${this.#change(total)}`, `Self ${this.#change(own)}`];
    return this.all.map(({ title, whole, unit }, index) => {
      const figures = `${showShare(total[index], whole)} total, ${showAmount(total[index], unit)}; ${showShare(own[index], whole)} self`;
      return title ? `${title}: ${figures}` : figures;
    });
  }
}

/**
 * For each of the series in `order`, its running samples and then its waiting ones. A comparison
 * adds the two up, as `vmprof diff` does.
 * @param {import('./data.js').Profile} profile @param {Int32Array} samples @param {number[]} order
 */
function split({ samples: { series, mode, weight }, isComparison, ...profile }, samples, order) {
  const placeOf = Int32Array.from(profile.series, (_, index) => 2 * (order.includes(index) ? order.indexOf(index) : order.length));
  const firstWaiting = isComparison ? Infinity : FIRST_WAITING_MODE;
  const partOf = new Uint8Array(samples.length);
  const counts = new Int32Array(2 * order.length + 2);
  const wholes = new Float64Array(counts.length);
  for (let at = 0; at < samples.length; at++) {
    const sample = samples[at];
    const part = (partOf[at] = placeOf[series[sample]] + (mode[sample] >= firstWaiting ? 1 : 0));
    counts[part]++;
    wholes[part] += weight[sample];
  }
  const isOnePart = counts.includes(samples.length);
  const parts = Array.from(counts, count => (count === samples.length ? samples : new Int32Array(count)));
  counts.fill(0);
  for (let at = 0; at < samples.length && !isOnePart; at++) parts[partOf[at]][counts[partOf[at]]++] = samples[at];
  return parts.map((part, index) => ({ samples: part, whole: wholes[index] }));
}
