// JavaScript that native code calls, and that calls native code, for the milliseconds given.
const crypto = require('crypto');
const block = Buffer.alloc(1 << 14);

function hashInNative() {
  return crypto.createHash('sha1').update(block).digest()[0];
}

function fibonacci(n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

function driveBoth(milliseconds) {
  for (const end = Date.now() + milliseconds; Date.now() < end; ) {
    fibonacci(22);
    hashInNative();
  }
}

driveBoth(Number(process.argv[2]));
