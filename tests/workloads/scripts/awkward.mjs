// Spins under each kind of frame that is hard to read. It needs `--allow-natives-syntax`.
import vm from "node:vm";

const optimise = new Function(
  "f",
  "warm",
  "%PrepareFunctionForOptimization(f); warm(); warm(); %OptimizeFunctionOnNextCall(f)",
);
const invalidate = new Function("f", "%DeoptimizeFunction(f)");
const forget = new Function("f", "%ClearFunctionFeedback(f); %PrepareFunctionForOptimization(f)");
const keepApart = new Function("f", "%NeverOptimizeFunction(f)");

/** @param {number} count */
function spin(count) {
  let total = 0;
  for (let i = 0; i < count; i++) {
    total = (total * 31 + 7) & 0xffff;
  }
  return total;
}

const COUNT = 300000;

/** @param {boolean} isWarm */
function saboteur(isWarm) {
  if (isWarm) {
    invalidate(invalidated);
    spin(COUNT); // under invalid code
  }
}

/** @param {boolean} isWarm */
function inlinedInInvalid(isWarm) {
  saboteur(isWarm);
}

/** @param {boolean} isWarm */
function invalidated(isWarm) {
  inlinedInInvalid(isWarm); // has an exit for a return address
  return 1;
}

/** @param {boolean} isWarm */
function surprised(isWarm) {
  if (isWarm) {
    spin(COUNT); // never seen by the compiler
  }
}

/** @param {boolean} isWarm */
function rebuilt(isWarm) {
  surprised(isWarm); // returns to the start of a builtin
  return 1;
}

function* generator() {
  yield 0;
  yield spin(COUNT);
}

async function resumed() {
  await null;
  return spin(COUNT); // after an await
}

class Built {
  constructor() {
    this.total = this.größe;
  }

  get größe() {
    return spin(COUNT); // in a getter
  }
}

function mapped() {
  return spin(COUNT); // under a builtin
}

function replacer() {
  return `${spin(COUNT)}`;
}

const script = new vm.Script("\n(f => f())(mapped)", { filename: "other.js", lineOffset: 40 });
const context = vm.createContext({ mapped });

function round() {
  forget(inlinedInInvalid);
  optimise(invalidated, () => invalidated(false));
  invalidated(true);
  forget(surprised);
  optimise(rebuilt, () => rebuilt(false));
  rebuilt(true);
  Array.from(generator());
  Reflect.construct(Built, []);
  [0].map(mapped);
  "a".replace(/a/, replacer);
  script.runInContext(context);
}

keepApart(saboteur);
(async () => {
  for (;;) {
    round(); // from the top
    await resumed();
  }
})();
