// Spends 70% and 30% of its time in two functions, then sleeps in a third. With an argument it stands by first.
const fs = require('node:fs');

let sink = 0;

/** @returns {number} the thread's CPU time in nanoseconds */
function cpuTime() {
  process.cpuUsage(); // It brings the kernel's figure up to date.
  return parseInt(fs.readFileSync('/proc/thread-self/schedstat', 'latin1'));
}

/** @param {number} wanted */
function seventy(wanted) {
  const start = cpuTime();
  do for (let round = 0; round < 2e6; round++) sink = (sink * 31 + round) & 0xffff; // hot line of seventy
  while (cpuTime() - start < wanted);
  return cpuTime() - start;
}

/** @param {number} wanted */
function thirty(wanted) {
  const start = cpuTime();
  do for (let round = 0; round < 2e6; round++) sink = (sink * 33 + round) & 0xffff;
  while (cpuTime() - start < wanted);
  return cpuTime() - start;
}

function caller() {
  const percent = process.argv[2] === 'long' ? 4e6 : 1e6;
  fs.writeSync(1, `seventy ${seventy(70 * percent)}\nthirty ${thirty(30 * percent)}\n`);
}

function nap() {
  const start = process.hrtime.bigint();
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 200);
  return process.hrtime.bigint() - start;
}

function main() {
  fs.writeSync(1, `pid ${process.pid}\n`);
  if (process.argv[2]) fs.readSync(0, Buffer.alloc(1));
  for (let round = 0; round < 6; round++) caller();
  fs.writeSync(1, `nap ${nap()}\n`);
  if (process.argv[2]) fs.readFileSync(0);
}

main();
