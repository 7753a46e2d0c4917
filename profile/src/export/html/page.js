// Holds what the user has chosen, and keeps every view in step with it.
// Names come from the guest, so they only ever reach the page as text.

const MOST_ROWS = 500;
const element = id => document.getElementById(id);
const showCount = count => scaled(count, ['', ' k', ' M', ' G']);
const counted = (count, noun) => `${count.toLocaleString('en')} ${noun}${count === 1 ? '' : 's'}`;

class Page {
  process = null;
  thread = null;
  range = null;
  matches = null;
  tab = 'flame';
  order = 'own';

  constructor(profile) {
    this.profile = profile;
    this.flame = new Flame(element('flame'), element('main'), profile.symbols);
    this.timeline = new Timeline(profile, ...['tracks-frame', 'ruler', 'tracks', 'range'].map(element));
    document.title = `vmprof ${profile.command}`;
    element('command').textContent = profile.command;
    element('facts').textContent = profile.facts;
    element('time-note').textContent = profile.timeNote;
    element('time-note').hidden = !profile.timeNote;
    element('event').replaceChildren(...profile.events.map(event => new Option(event.name)));
    element('event').hidden = profile.events.length < 2;
    element('legend').prepend(...profile.languages.flatMap(({ kind, title }) => {
      const swatch = document.createElement('i');
      swatch.style.background = `var(--${kind})`;
      return [swatch, `${title} `];
    }));
    this.listenToControls();
    this.listenToFlame();
    this.listenToTimeline();
    this.chooseEvent(profile.events[0]);
  }

  /** `waiting` is the part of `weight` that was spent asleep or idle, and so is no instructions. */
  show(weight, waiting) {
    if (this.event.measure === 'time') return showTime(weight);
    if (this.event.measure === 'count') return showCount(weight);
    const parts = [];
    if (weight > waiting || waiting === 0) parts.push(`${showCount(weight - waiting)} instructions`);
    if (waiting > 0) parts.push(`${showTime(waiting)} asleep or idle`);
    return parts.join(' + ');
  }

  share(weight) {
    return `${(100 * weight / (this.sums.weight || 1)).toFixed(2)}%`;
  }

  chooseEvent(event) {
    const { threads, sampleThread, sampleEvent, sampleWeight } = this.profile;
    const weights = new Float64Array(threads.length);
    sampleThread.forEach((thread, i) => sampleEvent[i] === event.id && (weights[thread] += sampleWeight[i]));
    this.event = event;
    element('notes').textContent = event.notes.join('\n');
    this.busiest = [...threads.keys()].filter(thread => weights[thread] > 0).sort((a, b) => weights[b] - weights[a]);
    this.fillMenu('process', 'All processes', [...new Set(this.busiest.map(id => threads[id].process))], name => name);
    this.chooseProcess(null);
  }

  fillMenu(id, everything, values, label) {
    element(id).replaceChildren(new Option(everything, ''));
    for (const value of values) element(id).add(new Option(label(value), value));
  }

  chooseProcess(process) {
    const { threads } = this.profile;
    element('process').value = (this.process = process) ?? '';
    this.offered = this.busiest.filter(id => process === null || threads[id].process === process);
    this.fillMenu('thread', 'All threads', this.offered, id => `${threads[id].name} (${threads[id].tid})`);
    this.chooseThread(null);
  }

  chooseThread(thread) {
    element('thread').value = (this.thread = thread) ?? '';
    this.timeline.show(this.event.id, this.offered, thread);
    this.chooseRange(this.range);
  }

  chooseRange(range) {
    this.timeline.showRange((this.range = range));
    const keeps = new Uint8Array(this.profile.threads.length);
    for (const thread of this.thread === null ? this.offered : [this.thread]) keeps[thread] = 1;
    this.sums = new Sums(this.profile, this.event.id, keeps, range ?? [0, Infinity]);
    const when = range ? `, from ${showTime(range[0])} to ${showTime(range[1])}` : '';
    element('selection').value = `${counted(this.sums.samples, 'sample')}, ${this.show(this.sums.weight, this.sums.waiting)}${when}`;
    this.chooseTab(this.tab);
  }

  chooseTab(tab) {
    // The zoom stays on the same calls, as far as the new selection has them.
    const trail = [];
    for (let box = tab === this.tab && this.focus; box?.parent; box = box.parent) trail.unshift(box.symbol);
    this.tab = tab;
    this.focus = tab === 'inverted' ? CalleeBox.root(this.sums) : CallerBox.root(this.sums);
    for (const symbol of trail) {
      const child = this.focus.children.find(box => box.symbol === symbol);
      if (!child) break;
      this.focus = child;
    }
    for (const button of element('tabs').children) button.ariaSelected = button.value === tab;
    this.search(element('search').value);
  }

  search(text) {
    const wanted = (element('search').value = text).trim().toLowerCase();
    this.matches = wanted ? Uint8Array.from(this.profile.symbols, ({ name }) => name.toLowerCase().includes(wanted)) : null;
    element('matches').value = wanted ? `${this.share(this.sums.weightMatching(this.matches))} match` : '';
    this.draw();
  }

  draw() {
    const empty = this.sums.weight === 0;
    element('empty').hidden = !empty;
    element('table').hidden = empty || this.tab !== 'table';
    element('flame-extent').hidden = empty || this.tab === 'table';
    element('zoom').value = '';
    if (empty) return;
    if (this.tab === 'table') return this.drawTable();
    const name = this.profile.symbols[this.focus.symbol]?.name;
    element('zoom').value = name === undefined ? 'Click a function to zoom' : `Zoomed to ${name} (${this.share(this.focus.weight)})`;
    this.flame.show(this.focus, this.matches);
  }

  drawTable() {
    const rows = (this.sums.rows ??= this.sums.functions()).filter(row => this.matches?.[row.symbol] ?? true);
    rows.sort((a, b) => b[this.order] - a[this.order] || b.total - a.total);
    element('rows').replaceChildren();
    for (const { symbol, own, total, ownWaiting, totalWaiting } of rows.slice(0, MOST_ROWS)) {
      const { name, module, kind } = this.profile.symbols[symbol];
      const line = element('rows').insertRow();
      line.style.setProperty('--kind', `var(--${kind})`);
      line.title = name;
      const costs = [this.share(own), own ? this.show(own, ownWaiting) : '', this.share(total), this.show(total, totalWaiting)];
      for (const text of [...costs, name, module]) {
        line.insertCell().textContent = text;
      }
      line.onclick = () => {
        element('search').value = name;
        this.chooseTab('flame');
      };
    }
    const more = rows.length - MOST_ROWS;
    element('more-rows').textContent = more > 0 ? `${counted(more, 'smaller function')} left out; search to find one.` : '';
    for (const order of ['own', 'total']) element(`by-${order}`).ariaPressed = order === this.order;
  }

  reset() {
    this.range = this.focus = null;
    element('search').value = '';
    this.chooseProcess(null);
  }

  tip(event, text) {
    const tip = element('tooltip');
    tip.hidden = !text;
    if (!text) return;
    tip.textContent = text;
    tip.style.left = '0';
    const below = event.clientY + 18;
    tip.style.top = `${below + tip.offsetHeight > innerHeight ? event.clientY - tip.offsetHeight - 8 : below}px`;
    tip.style.left = `${Math.max(Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 8), 0)}px`;
  }

  listenToControls() {
    element('event').onchange = ({ target }) => this.chooseEvent(this.profile.events[target.selectedIndex]);
    element('process').onchange = ({ target }) => this.chooseProcess(target.value || null);
    element('thread').onchange = ({ target }) => this.chooseThread(target.value ? Number(target.value) : null);
    element('search').oninput = ({ target }) => this.search(target.value);
    element('reset').onclick = () => this.reset();
    for (const button of element('tabs').children) {
      button.onclick = () => {
        element('main').scrollTop = 0;
        this.chooseTab(button.value);
      };
    }
    for (const order of ['own', 'total']) {
      element(`by-${order}`).onclick = () => {
        this.order = order;
        this.draw();
      };
    }
    document.onkeydown = event => {
      if (event.key === 'Escape') this.reset();
      if (event.key === '/' && event.target !== element('search')) {
        event.preventDefault();
        element('search').focus();
      }
    };
    window.onresize = matchMedia('(prefers-color-scheme: dark)').onchange = () => this.chooseThread(this.thread);
  }

  listenToFlame() {
    const canvas = element('flame');
    canvas.onclick = event => {
      this.focus = this.flame.boxAt(event) ?? this.focus;
      this.draw();
    };
    canvas.onmousemove = event => {
      const box = this.flame.boxAt(event);
      const symbol = this.profile.symbols[box?.symbol];
      const title = symbol ? `${symbol.name}\n${symbol.module}` : 'All selected samples';
      this.tip(event, box && `${title}\n${this.share(box.weight)}, ${this.show(box.weight, box.waiting)}`);
    };
    canvas.onmouseleave = event => this.tip(event, null);
  }

  listenToTimeline() {
    const frame = element('tracks-frame');
    let pressed = null;
    const dragged = here => pressed && Math.abs(here.x - pressed.x) > 3 && here.time !== pressed.time
      && [pressed.time, here.time].sort((a, b) => a - b);
    frame.onpointerdown = event => {
      pressed = this.timeline.locate(event);
      frame.setPointerCapture(event.pointerId);
    };
    frame.onpointermove = event => {
      const here = this.timeline.locate(event);
      const thread = this.profile.threads[here.thread];
      this.timeline.showRange(dragged(here) || this.range);
      this.tip(event, here.mark?.text ?? (thread && `${thread.name} (${thread.tid}) in ${thread.process}\n${showTime(here.time)}`));
    };
    frame.onpointerup = event => {
      const here = this.timeline.locate(event);
      const range = dragged(here);
      pressed = null;
      if (range) this.chooseRange(range);
      else if (here.thread !== undefined) this.chooseThread(here.thread === this.thread ? null : here.thread);
      else this.chooseRange(here.mark?.end > here.mark?.start ? [here.mark.start, here.mark.end] : null);
    };
    frame.onpointercancel = () => (pressed = null);
    frame.onpointerleave = event => this.tip(event, null);
  }
}

loadProfile(element('data').textContent).then(profile => new Page(profile)).catch(error => {
  element('facts').textContent = `This page could not be shown: ${error}`;
  throw error;
});
