// Loads the profile, and keeps every part of the page in step with the address.

import { Address } from './address.js';
import { loadProfile } from './data.js';
import { Details } from './details.js';
import { element, field } from './dom.js';
import { Filters } from './filters.js';
import { Finder } from './finder.js';
import { Scene } from './scene.js';
import { Timeline } from './timeline.js';
import { hideTip } from './tooltip.js';
import { stateLegend } from './tracks.js';
import { NONE } from './tree.js';
import { Views } from './views.js';

/** @param {import('./data.js').Profile} profile */
function showHeading(profile) {
  const { command, facts, timeNote, isServed } = profile;
  document.title = `vmprof ${command}`;
  Object.assign(element('command'), { textContent: command, title: command });
  element('facts').textContent = facts;
  element('states').replaceChildren(...stateLegend(profile));
  element('time-note').textContent = timeNote;
  const file = new URL('firefox.json', location.href).href;
  if (isServed) Object.assign(element('firefox'), { hidden: false, href: `https://profiler.firefox.com/from-url/${encodeURIComponent(file)}` });
}

/** @param {import('./data.js').Profile} profile */
function start(profile) {
  const address = new Address(show);
  let scene = new Scene(profile, address.choices);
  const current = () => scene;
  const filters = new Filters(profile, address, current);
  const timeline = new Timeline(address, current);
  const views = new Views(address, current);
  const finder = new Finder(address, current, () => views.shown.found());
  const details = new Details(profile, address, current);

  // What has a size of its own comes before what fills the room that is left.
  function show() {
    scene = new Scene(profile, address.choices);
    hideTip();
    element('details').hidden = scene.func === NONE;
    filters.show();
    finder.show();
    views.showBar();
    timeline.show();
    details.show();
    views.show();
  }

  document.onkeydown = event => {
    const help = /** @type {HTMLDialogElement} */ (element('help'));
    if (event.target === field('search') || event.target instanceof HTMLSelectElement || help.open) return;
    if (event.key === 'Escape') address.reset();
    else if (event.key === '/') field('search').select();
    else if (event.key === '?') help.showModal();
    else return;
    event.preventDefault();
  };
  element('keys').onclick = () => /** @type {HTMLDialogElement} */ (element('help')).showModal();
  window.onresize = matchMedia('(prefers-color-scheme: dark)').onchange = show;
  document.body.classList.remove('loading');
  showHeading(profile);
  show();
}

loadProfile(element('data').textContent).then(start).catch(error => {
  element('facts').textContent = `This file is damaged, so its profile cannot be shown (${error}). Copy or export it again.`;
});
