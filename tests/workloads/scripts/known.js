// Spends 50% in a plain call, 30% in a callback through C++ and 20% in a deep recursion.
"use strict";

const UNIT = 100000;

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
    return spin(5 * UNIT);
  }
}

const value = {
  toJSON() {
    return spin(3 * UNIT);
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
    return spin(2 * UNIT);
  }
  return descend(depth - 1);
}

/** @param {number} rounds */
function main(rounds) {
  const work = new Work();
  let sum = 0;
  for (let round = 0; round < rounds; round++) {
    sum ^= work.plain();
    sum ^= throughC(); // calls back
    sum ^= descend(100);
  }
  return sum;
}

console.log(main(Number(process.argv[2])));
