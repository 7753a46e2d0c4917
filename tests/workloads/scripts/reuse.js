// Makes, runs and drops many functions, in one worker after another, so that addresses and ids are reused.
// The function `made_N` is on line N % 5 + 1 of the file `made_N`, and calls `leaf_M`, where M is N % 3.
"use strict";

const { Worker, isMainThread, workerData } = require("node:worker_threads");
const vm = require("node:vm");

const FUNCTIONS_IN_A_WORKER = 61;

/** @param {number} count */
function spin(count) {
  let total = 0;
  for (let i = 0; i < count; i++) {
    total = (total * 31 + 7) & 0xffff;
  }
  return total;
}

const leaves = [
  function leaf_0() {
    return spin(200);
  },
  function leaf_1() {
    return spin(200);
  },
  function leaf_2() {
    return spin(200);
  },
];

/** @param {number} first */
function work(first) {
  for (let number = first; number < first + FUNCTIONS_IN_A_WORKER; number++) {
    const filename = `made_${number}`;
    const source = `${"\n".repeat(number % 5)}(function ${filename}(leaf) { return leaf() + 1; })`;
    const made = vm.runInThisContext(source, { filename });
    for (let call = 0; call < 4000; call++) {
      made(leaves[number % leaves.length]);
    }
    if (number % 8 === 0) {
      globalThis.gc?.();
    }
  }
}

/** @param {number} first */
function startWorker(first) {
  const worker = new Worker(__filename, { workerData: first });
  worker.on("exit", () => startWorker(first + FUNCTIONS_IN_A_WORKER));
}

if (isMainThread) {
  startWorker(10000);
} else {
  work(workerData);
}
