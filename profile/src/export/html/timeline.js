// Draws each thread's activity over time, under a ruler that carries the workload's marks.

const TRACK = 18;
const NAMES_WIDTH = 190;
const BIN_WIDTH = 2;
const MOST_TRACKS = 200;
/** The layer of a track for each mode: user, kernel, idle, sleeping. */
const LAYER_OF_MODE = [0, 1, 2, 2];
const LAYER_COLORS = ['--user', '--kernel', '--waiting'];

const themeColor = name => getComputedStyle(document.documentElement).getPropertyValue(name);

/** `value` to three digits, in the largest of `units` that suits it. */
function scaled(value, units) {
  let unit = 0;
  for (; value >= 999.5 && unit + 1 < units.length; unit++) value /= 1000;
  return `${Number(value.toPrecision(3))}${units[unit]}`;
}

const showTime = ns => scaled(ns, [' ns', ' µs', ' ms', ' s']);

class Timeline {
  constructor(profile, frame, ruler, tracks, overlay) {
    Object.assign(this, { profile, frame, ruler, tracks, overlay });
    this.rulerHeight = profile.marks.length > 0 ? 2 * TRACK : TRACK;
  }

  xOf(time) {
    return NAMES_WIDTH + time / this.profile.duration * this.plotWidth;
  }

  timeAt(x) {
    return Math.min(Math.max((x - NAMES_WIDTH) / this.plotWidth, 0), 1) * this.profile.duration;
  }

  /** What is under the pointer: a time, and perhaps a thread or a mark. */
  locate({ clientX, clientY }) {
    const x = clientX - this.frame.getBoundingClientRect().left;
    const rulerY = clientY - this.ruler.getBoundingClientRect().top;
    const found = { x, time: this.timeAt(x) };
    if (rulerY >= this.rulerHeight) {
      found.thread = this.threads[Math.floor((clientY - this.tracks.getBoundingClientRect().top) / TRACK)];
    } else if (rulerY >= TRACK) {
      found.mark = this.profile.marks.findLast(mark => this.xOf(mark.start) - 3 <= x && x <= this.xOf(mark.end) + 3);
    }
    return found;
  }

  /** Gives each of `threads` a track, and picks out the `chosen` one. */
  show(event, threads, chosen) {
    this.threads = threads.slice(0, MOST_TRACKS);
    this.width = this.frame.clientWidth;
    this.plotWidth = Math.max(this.width - NAMES_WIDTH, BIN_WIDTH);
    this.drawRuler(threads.length);
    this.drawTracks(event, chosen);
  }

  showRange(range) {
    this.overlay.hidden = !range;
    if (!range) return;
    const [left, right] = range.map(time => this.xOf(time));
    Object.assign(this.overlay.style, { left: `${left}px`, width: `${right - left}px` });
  }

  drawRuler(threadCount) {
    const { duration, marks } = this.profile;
    const context = prepareCanvas(this.ruler, this.width, this.rulerHeight);
    context.fillStyle = themeColor('--faint');
    const title = threadCount > MOST_TRACKS ? `Busiest ${MOST_TRACKS} of ${threadCount} threads` : 'Drag to select a time';
    context.fillText(title, 8, TRACK / 2);
    const least = Math.max(duration * 90 / this.plotWidth, 1);
    const step = [1, 2, 5, 10].map(n => n * 10 ** Math.floor(Math.log10(least))).find(n => n >= least);
    for (let time = 0; time < duration; time += step) {
      context.fillRect(Math.round(this.xOf(time)), 3, 1, TRACK - 6);
      if (this.xOf(time) + 50 < this.width) context.fillText(time ? showTime(time) : '0', this.xOf(time) + 4, TRACK / 2);
    }
    if (marks.length > 0) context.fillText('Marks', 8, TRACK * 1.5);
    for (const { text, start, end } of marks) {
      const x = this.xOf(start);
      const width = Math.max(this.xOf(end) - x - 1, 2);
      context.fillStyle = end > start ? '#a9dcb4' : '#a23fb0';
      context.fillRect(x, TRACK + 1, width, TRACK - 3);
      context.fillStyle = '#14181d';
      if (width > 24) drawLabel(context, text, x + 4, TRACK * 1.5, width - 8);
    }
  }

  /** The weight in each track, bin and layer. */
  bin(event, bins) {
    const { threads, duration, sampleTime, sampleThread, sampleEvent, sampleMode, sampleWeight } = this.profile;
    const trackOf = new Int32Array(threads.length).fill(-1);
    this.threads.forEach((thread, track) => (trackOf[thread] = track));
    const weights = new Float64Array(this.threads.length * bins * LAYER_COLORS.length);
    for (let i = 0; i < sampleTime.length; i++) {
      const track = trackOf[sampleThread[i]];
      if (track >= 0 && sampleEvent[i] === event) {
        const bin = track * bins + Math.floor(sampleTime[i] / duration * bins);
        weights[bin * LAYER_COLORS.length + LAYER_OF_MODE[sampleMode[i]]] += sampleWeight[i];
      }
    }
    return weights;
  }

  drawTracks(event, chosen) {
    // Bins much shorter than the sampling interval would draw a busy thread as a comb.
    const bins = Math.ceil(Math.min(this.plotWidth / BIN_WIDTH, Math.max(this.profile.sampleTime.length / 3, 50)));
    const binWidth = this.plotWidth / bins;
    const weights = this.bin(event, bins);
    const layers = LAYER_COLORS.map(themeColor);
    const [text, line] = ['--text', '--line'].map(themeColor);
    let fullest = 0;
    for (let i = 0; i < weights.length; i += layers.length) fullest = Math.max(fullest, weights[i] + weights[i + 1]);

    const context = prepareCanvas(this.tracks, this.width, this.threads.length * TRACK);
    this.threads.forEach((thread, track) => {
      const bottom = (track + 1) * TRACK - 1;
      const { name, tid } = this.profile.threads[thread];
      context.globalAlpha = chosen === null || chosen === thread ? 1 : 0.35;
      context.fillStyle = line;
      context.fillRect(0, bottom, this.width, 1);
      context.fillStyle = text;
      drawLabel(context, `${name} (${tid})`, 8, bottom - TRACK / 2 + 1, NAMES_WIDTH - 16);
      for (let bin = 0; bin < bins; bin++) {
        const left = Math.round(NAMES_WIDTH + bin * binWidth);
        const width = Math.round(NAMES_WIDTH + (bin + 1) * binWidth) - left;
        let room = TRACK - 3;
        layers.forEach((color, layer) => {
          const weight = weights[(track * bins + bin) * layers.length + layer];
          if (weight === 0) return;
          const height = Math.min(Math.max(weight / fullest * (TRACK - 3), 1), room);
          room -= height;
          context.fillStyle = color;
          context.fillRect(left, bottom - (TRACK - 3) + room, width, height);
        });
      }
    });
  }
}
