// Keeps all that the user has chosen in the address, so that Back, a reload and a link restore it.

/** An empty choice is the default. A trail is functions' keys with dots between them. */
const NO_CHOICES = {
  /** `inverted`, `tree` or `table`, or else the flame graph. */
  view: '',
  event: '',
  process: '',
  thread: '',
  region: '',
  /** `FROM-TO` in nanoseconds. */
  time: '',
  /** `running` or `waiting`. */
  state: '',
  frames: '',
  fold: '',
  /** The trail that stacks begin with. */
  zoom: '',
  /** The trail that they end in, leaf first. */
  leaf: '',
  /** The cursor's trail in the view. */
  at: '',
  /** The call tree's rows that have been opened, and those that have been shut. */
  open: '',
  shut: '',
  sort: '',
  search: '',
  match: '',
  /** The one whose details are shown, and which of them. */
  function: '',
  detail: '',
};

/** @typedef {typeof NO_CHOICES} Choices */

/** Browsers refuse more than about 20 changes of the history a second. */
const PAUSE_MS = 100;

export class Address {
  choices = NO_CHOICES;
  #timer = 0;

  /** @param {() => void} show is called after each change */
  constructor(show) {
    this.show = show;
    this.#read();
    addEventListener('popstate', () => {
      clearTimeout(this.#timer);
      this.#timer = 0;
      this.#read();
      show();
    });
  }

  #read() {
    const given = new URLSearchParams(location.hash.slice(1));
    this.choices = /** @type {Choices} */ (Object.fromEntries(Object.keys(NO_CHOICES).map(name => [name, given.get(name) ?? ''])));
  }

  get #hash() {
    return `#${new URLSearchParams(Object.entries(this.choices).filter(([, value]) => value))}`;
  }

  /** Brings the address up to date, and goes on doing so for as long as changes keep coming. */
  #write() {
    this.#timer = 0;
    if (this.#hash === (location.hash || '#')) return;
    history.replaceState(null, '', this.#hash);
    this.#timer = setTimeout(() => this.#write(), PAUSE_MS);
  }

  /** A step that Back undoes. @param {Partial<Choices>} changes */
  go(changes) {
    const before = this.#hash;
    clearTimeout(this.#timer);
    this.#write();
    this.choices = { ...this.choices, ...changes };
    if (this.#hash !== before) history.pushState(null, '', this.#hash);
    this.show();
  }

  /** A small change, such as a letter or a move of the cursor, that joins the last step. @param {Partial<Choices>} changes */
  adjust(changes) {
    this.choices = { ...this.choices, ...changes };
    if (!this.#timer) this.#write();
    this.show();
  }

  /** Keeps only how samples are shown, and nothing of which. */
  reset() {
    const { view, event, frames, fold, sort, match } = this.choices;
    this.go({ ...NO_CHOICES, view, event, frames, fold, sort, match });
  }
}
