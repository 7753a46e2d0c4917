// Spins in one function, after a warm-up, and prints how many seconds that took.
"use strict";

/** @param {number} total */
function spin(total) {
  for (let i = 0; i < 1000; i++) {
    total = (total * 31 + 7) & 0xffff;
  }
  return total;
}

let sink = 0;

function work() {
  const start = performance.now();
  for (let round = 0; round < 80000; round++) {
    sink = spin(sink);
  }
  return (performance.now() - start) / 1000;
}

work();
console.log(work());
