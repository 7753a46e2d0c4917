// The samples, and sums over the selected ones. A path is a node of the call tree: path 0 is the
// root, and a parent comes before its children.

const ROOT = 0;
/** The modes are user, kernel, idle and sleeping. */
const FIRST_WAITING_MODE = 2;

async function inflate(base64, ArrayType) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream('deflate'));
  return new ArrayType(await new Response(stream).arrayBuffer());
}

async function loadProfile(json) {
  const profile = JSON.parse(json);
  const types = {
    pathParent: Uint32Array, pathSymbol: Uint32Array, samplePath: Uint32Array, sampleThread: Uint32Array,
    sampleStep: Float64Array, sampleWeight: Float64Array, sampleEvent: Uint16Array, sampleMode: Uint8Array,
  };
  for (const [name, type] of Object.entries(types)) profile[name] = await inflate(profile[name], type);
  let time = 0;
  profile.sampleTime = profile.sampleStep.map(step => (time += step));

  const { pathParent } = profile;
  profile.firstChild = new Uint32Array(pathParent.length);
  profile.nextSibling = new Uint32Array(pathParent.length);
  for (let path = pathParent.length - 1; path > ROOT; path--) {
    profile.nextSibling[path] = profile.firstChild[pathParent[path]];
    profile.firstChild[pathParent[path]] = path;
  }
  return profile;
}

/**
 * The weight at and beneath each path, for one event, some threads and a range of time, and how
 * much of each was spent asleep or idle.
 */
class Sums {
  constructor(profile, event, keepsThread, [from, to]) {
    const { pathParent, samplePath, sampleTime, sampleEvent, sampleThread, sampleMode, sampleWeight } = profile;
    const own = new Float64Array(pathParent.length);
    const ownWaiting = new Float64Array(pathParent.length);
    let samples = 0;
    for (let i = 0; i < samplePath.length && sampleTime[i] < to; i++) {
      if (sampleTime[i] >= from && sampleEvent[i] === event && keepsThread[sampleThread[i]]) {
        own[samplePath[i]] += sampleWeight[i];
        if (sampleMode[i] >= FIRST_WAITING_MODE) ownWaiting[samplePath[i]] += sampleWeight[i];
        samples++;
      }
    }
    const [total, totalWaiting] = [own, ownWaiting].map(weights => {
      const sums = weights.slice();
      for (let path = sums.length - 1; path > ROOT; path--) sums[pathParent[path]] += sums[path];
      return sums;
    });
    Object.assign(this, { profile, own, total, ownWaiting, totalWaiting, samples });
    Object.assign(this, { weight: total[ROOT], waiting: totalWaiting[ROOT] });
  }

  /** The weight of the samples that have a matching symbol anywhere in their stack. */
  weightMatching(matches) {
    const { pathParent, pathSymbol } = this.profile;
    const inside = new Uint8Array(pathParent.length);
    let weight = 0;
    for (let path = 1; path < inside.length; path++) {
      inside[path] = inside[pathParent[path]] | matches[pathSymbol[path]];
      if (inside[path]) weight += this.own[path];
    }
    return weight;
  }

  /** Self and total weight by symbol, with recursion counted once. */
  functions() {
    const { symbols, pathParent, pathSymbol, firstChild, nextSibling } = this.profile;
    const rows = symbols.map((_, symbol) => ({ symbol, own: 0, total: 0, ownWaiting: 0, totalWaiting: 0, onStack: 0 }));
    let path = firstChild[ROOT];
    while (path !== ROOT) {
      const row = rows[pathSymbol[path]];
      row.own += this.own[path];
      row.ownWaiting += this.ownWaiting[path];
      if (row.onStack++ === 0) {
        row.total += this.total[path];
        row.totalWaiting += this.totalWaiting[path];
      }
      if (firstChild[path] && this.total[path] > 0) {
        path = firstChild[path];
        continue;
      }
      for (; path !== ROOT; path = pathParent[path]) {
        rows[pathSymbol[path]].onStack--;
        if (nextSibling[path]) break;
      }
      path = nextSibling[path];
    }
    return rows.filter(row => row.total > 0);
  }
}

/** A box in a flame graph. Its children are worked out only when it is wide enough to draw. */
class Box {
  #children;

  constructor(sums, parent, symbol, weight, waiting) {
    Object.assign(this, { sums, parent, symbol, weight, waiting, depth: parent ? parent.depth + 1 : 0 });
  }

  get children() {
    return (this.#children ??= this.expand().sort((a, b) => b.weight - a.weight || a.symbol - b.symbol));
  }
}

/** A function, above those that it calls. */
class CallerBox extends Box {
  path = ROOT;

  static root(sums) {
    return new CallerBox(sums, null, null, sums.weight, sums.waiting);
  }

  expand() {
    const { profile: { firstChild, nextSibling, pathSymbol }, total, totalWaiting } = this.sums;
    const children = [];
    for (let path = firstChild[this.path]; path !== ROOT; path = nextSibling[path]) {
      if (total[path] > 0) {
        const child = new CallerBox(this.sums, this, pathSymbol[path], total[path], totalWaiting[path]);
        children.push(Object.assign(child, { path }));
      }
    }
    return children;
  }
}

/** A function, above those that call it. */
class CalleeBox extends Box {
  // The stacks that pass through it: each one's leaf, and the path that comes next.
  leaves = [];
  callers = [];

  static root(sums) {
    const root = new CalleeBox(sums, null, null, sums.weight, sums.waiting);
    sums.own.forEach((weight, path) => weight > 0 && root.leaves.push(path));
    root.callers = root.leaves;
    return root;
  }

  expand() {
    const { profile: { pathParent, pathSymbol }, own, ownWaiting } = this.sums;
    const children = new Map();
    this.callers.forEach((path, i) => {
      if (path === ROOT) return;
      let child = children.get(pathSymbol[path]);
      if (!child) children.set(pathSymbol[path], (child = new CalleeBox(this.sums, this, pathSymbol[path], 0, 0)));
      child.weight += own[this.leaves[i]];
      child.waiting += ownWaiting[this.leaves[i]];
      child.leaves.push(this.leaves[i]);
      child.callers.push(pathParent[path]);
    });
    this.leaves = this.callers = null;
    return [...children.values()];
  }
}
