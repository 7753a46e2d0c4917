// Does the work of timed_script.py, after a warm-up, and prints how many seconds it took.
"use strict";

/** @typedef {{id: number, customer: string}} Order */

const orders = Array.from({ length: 1000 }, (_, id) => ({
  id,
  customer: `customer-${id % 97}@example.org`,
}));

/** @param {number} rounds */
function work(rounds) {
  for (let round = 0; round < rounds; round++) {
    /** @type {Order[]} */
    const copy = JSON.parse(JSON.stringify(orders));
    copy.map((order) => order.customer.replace(/\d+/g, "N")).sort();
  }
}

const rounds = Number(process.argv[2]);
work(rounds);
const start = performance.now();
work(rounds);
console.log((performance.now() - start) / 1000);
