// The text of source files: excerpts from the page itself, or whole files from `vmprof view`.

/** A file's lines by number. @typedef {Record<number, string>} Lines */

/** A minified script is one line. */
const MOST_COLUMNS = 500;

export class Sources {
  /** @type {Map<number, Lines | null>} */
  #fetched = new Map();
  /** Counts the answers, so that a view knows to look again. */
  arrivals = 0;
  pending = 0;

  /** @param {import('./data.js').Profile} profile @param {() => void} onArrival */
  constructor(profile, onArrival) {
    this.profile = profile;
    this.onArrival = onArrival;
  }

  /** Null if it cannot be had, or not yet. @param {number} file */
  lines(file) {
    if (!this.profile.isServed) return this.profile.excerpts[file] ?? null;
    if (!this.#fetched.has(file)) this.#fetch(file);
    return this.#fetched.get(file) ?? null;
  }

  /** @param {number} file */
  async #fetch(file) {
    this.#fetched.set(file, null);
    this.pending++;
    // Once the server has been stopped, the page works on without it.
    const text = await fetch(`source/${file}`).then(response => (response.ok ? response.text() : ''), () => '');
    const lines = text.replace(/\n$/, '').split(/\r?\n/).map((line, index) => [index + 1, line.slice(0, MOST_COLUMNS)]);
    if (text) this.#fetched.set(file, Object.fromEntries(lines));
    this.pending--;
    this.arrivals++;
    this.onArrival();
  }
}
