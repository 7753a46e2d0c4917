// The menus that choose samples, and the line that says which are chosen.

import { FIRST_WAITING_MODE } from './data.js';
import { element, field, menu } from './dom.js';
import { showTime } from './format.js';
import { memo } from './memo.js';
import { busiestThreads, inProcess, processLabel, threadLabel } from './tracks.js';
import { NONE } from './tree.js';

/** @typedef {import('./data.js').Profile} Profile @typedef {import('./scene.js').Scene} Scene */

const MOST_LETTERS_IN_A_MENU = 120;
/** @type {Record<string, string>} */
const FRAME_TITLES = { mixed: 'Mixed frames', all: 'All frames', native: 'Native frames' };

/**
 * A menu with nothing to choose between is hidden.
 * @param {string} id @param {[value: string | number, label: string][]} options
 */
function fillMenu(id, options) {
  menu(id).length = 0;
  for (const [value, label] of options) menu(id).add(new Option(label.slice(0, MOST_LETTERS_IN_A_MENU), String(value)));
  menu(id).hidden = options.length < 2;
}

/** @param {Profile} profile @param {number} series @param {number} process */
function fillTaskMenus(profile, series, process) {
  const threads = [...new Set([...busiestThreads(profile, series), ...profile.threads.keys()])];
  const processes = [...new Set(threads.map(thread => profile.threads[thread].process))];
  const offered = inProcess(profile, process, threads);
  /** @param {number[]} ids @param {typeof threadLabel} label @returns {[number, string][]} */
  const labelled = (ids, label) => ids.map(id => [id, label(profile, id)]);
  fillMenu('process', [['', 'All processes'], ...labelled(processes, processLabel)]);
  fillMenu('thread', [['', 'All threads'], ...labelled(offered, threadLabel)]);
}

export class Filters {
  #fillTaskMenus = memo(fillTaskMenus);

  /** @param {Profile} profile @param {import('./address.js').Address} address @param {() => Scene} current */
  constructor(profile, address, current) {
    this.current = current;
    const { series, regions, frames, samples, isComparison } = profile;
    fillMenu('event', series.map(({ name, run }, index) => [index || '', isComparison ? `Widths of the ${run ? 'old' : 'new'} run` : name]));
    fillMenu('region', [['', 'All regions'], ...regions.map(({ name }) => /** @type {[string, string]} */ ([name, name]))]);
    fillMenu('frames', frames.map(({ name }) => [name, FRAME_TITLES[name] ?? name]));
    menu('state').hidden = !samples.mode.some(mode => mode >= FIRST_WAITING_MODE);
    for (const id of ['event', 'thread', 'region', 'state', 'frames']) menu(id).onchange = () => address.go({ [id]: menu(id).value });
    menu('process').onchange = () => address.go({ process: menu('process').value, thread: '' });
    field('fold').onchange = () => address.go({ fold: field('fold').checked ? '1' : '' });
    element('clear-time').onclick = () => address.go({ time: '' });
    element('reset').onclick = () => address.reset();
  }

  show() {
    const { profile, series, process, thread, region, state, frames, range, measures, choices } = this.current();
    this.#fillTaskMenus(profile, series, process);
    menu('event').selectedIndex = series;
    menu('process').value = process === NONE ? '' : String(process);
    menu('thread').value = thread === NONE ? '' : String(thread);
    menu('region').selectedIndex = region + 1;
    menu('state').value = state;
    menu('frames').value = frames.name;
    field('fold').checked = Boolean(choices.fold);
    element('notes').textContent = profile.series[series].notes.join('\n');
    element('selection').textContent = measures.summary();
    element('clear-time').hidden = !range;
    element('clear-time').textContent = range ? `${showTime(range[0])} to ${showTime(range[1])}` : '';
  }
}
