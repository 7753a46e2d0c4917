// Draws a flame graph from the top down. Only the rows in sight are on the canvas.

const FLAME_ROW = 19;
const NARROWEST_BOX = 0.75;
/** Hue and saturation by a symbol's kind. The style sheet has the same colours. */
const COLORS = { user: [24, 85], kernel: [207, 85], python: [120, 50], java: [258, 70], javascript: [50, 80], ruby: [346, 80] };

/** Sizes a canvas in CSS pixels, sharp on any display, and returns its cleared context. */
function prepareCanvas(canvas, width, height) {
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  canvas.style.width = `${width}px`;
  canvas.style.height = `${height}px`;
  const context = canvas.getContext('2d');
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = '12px system-ui, sans-serif';
  context.textBaseline = 'middle';
  return context;
}

function drawLabel(context, text, x, y, room) {
  const MIN_LETTERS = 3;
  let shown = text;
  for (let length = text.length; length >= Math.min(MIN_LETTERS, text.length) && length > 0;) {
    const width = context.measureText(shown).width;
    if (width <= room) return context.fillText(shown, x, y);
    length = Math.min(length - 1, Math.floor(length * room / width));
    shown = `${text.slice(0, length)}…`;
  }
}

class Flame {
  rows = [];

  constructor(canvas, scroller, symbols) {
    Object.assign(this, { canvas, scroller, symbols });
    scroller.addEventListener('scroll', () => this.draw());
  }

  /** Lays the graph out with `focus` across the whole width. */
  show(focus, matches) {
    Object.assign(this, { focus, matches, width: this.scroller.clientWidth, rows: [] });
    for (let box = focus; box; box = box.parent) this.rows[box.depth] = [{ box, x: 0, width: this.width }];
    const scale = this.width / focus.weight;
    for (let depth = focus.depth; ; depth++) {
      const row = [];
      for (let { box: parent, x } of this.rows[depth]) {
        for (const box of parent.children) {
          const width = box.weight * scale;
          if (width < NARROWEST_BOX) break;
          row.push({ box, x, width });
          x += width;
        }
      }
      if (row.length === 0) break;
      this.rows.push(row);
    }
    this.canvas.parentElement.style.height = `${this.rows.length * FLAME_ROW}px`;
    this.draw();
  }

  color(box) {
    if (box.symbol === null) return '#ccd1d9';
    if (this.matches?.[box.symbol]) return '#e58be8';
    const shade = (box.symbol * 7) % 11;
    const faded = this.matches || box.depth < this.focus.depth;
    const [hue, saturation] = COLORS[this.symbols[box.symbol].kind];
    return `hsl(${hue + shade} ${faded ? saturation * 0.53 : saturation}% ${(faded ? 80 : 68) + shade * 0.8}%)`;
  }

  draw() {
    if (!this.focus) return;
    const top = this.scroller.scrollTop;
    const height = Math.min(this.scroller.clientHeight, this.rows.length * FLAME_ROW);
    const context = prepareCanvas(this.canvas, this.width, height);
    for (let depth = Math.floor(top / FLAME_ROW); depth * FLAME_ROW < top + height; depth++) {
      const y = depth * FLAME_ROW - top;
      for (const { box, x, width } of this.rows[depth] ?? []) {
        context.fillStyle = this.color(box);
        context.fillRect(x, y, width > 3 ? width - 1 : width, FLAME_ROW - 1);
        if (width > 24) {
          context.fillStyle = '#14181d';
          drawLabel(context, this.symbols[box.symbol]?.name ?? 'all', x + 4, y + FLAME_ROW / 2, width - 8);
        }
      }
    }
  }

  boxAt({ offsetX, offsetY }) {
    const row = this.rows[Math.floor((offsetY + this.scroller.scrollTop) / FLAME_ROW)];
    return row?.find(({ x, width }) => x <= offsetX && offsetX < x + width)?.box;
  }
}
