// Spends 50% in a plain call, 30% in a callback through C++ and 20% in a deep recursion.
"use strict";

// It grows until a round takes this many milliseconds, beside which the calls themselves are nothing.
const ROUND = 16;
let unit = 20000;

/** @param {number} count */
function spin(count) {
  let total = 0;
  for (let i = 0; i < count; i++) {
    total = (total * 31 + 7) & 0xffff;
  }
  return total;
}

class Work {
  plain() {
    return spin(5 * unit);
  }
}

const value = {
  toJSON() {
    return spin(3 * unit);
  },
};

function throughC() {
  return JSON.stringify(value).length;
}

/**
 * @param {number} depth
 * @returns {number}
 */
function descend(depth) {
  if (depth === 0) {
    return spin(2 * unit);
  }
  return descend(depth - 1);
}

/** @param {number} rounds */
function main(rounds) {
  const work = new Work();
  let sum = 0;
  for (let round = 0; round < rounds; round++) {
    const start = Date.now();
    sum ^= work.plain();
    sum ^= throughC(); // calls back
    sum ^= descend(100);
    unit += Date.now() - start < ROUND ? unit >> 2 : 0;
  }
  return sum;
}

console.log(main(Number(process.argv[2])));
