// Numbers as people read them.

import { hasClock, timeOfDay } from './clock.js';

/** @import {Unit} from './types.js' */

const groups = new Intl.NumberFormat('en-US');

/** @param {number} number */
export const count = (number) => groups.format(Math.round(number));

/**
 * Three digits, or more before the point.
 * @param {number} number
 */
export const decimal = (number) =>
  Math.abs(number) >= 99.95 ? count(number) : number.toFixed(Math.abs(number) < 9.995 ? 2 : 1);

/** @param {number} time In nanoseconds. */
export function duration(time) {
  if (time < 1e3) return time === 0 ? '0 s' : `${Math.round(time)} ns`;
  if (time < 999_500) return `${decimal(time / 1e3)} µs`;
  return time < 999_500_000 ? `${decimal(time / 1e6)} ms` : `${decimal(time / 1e9)} s`;
}

/**
 * A time in the recording, with enough digits to distinguish it from one a `step` later.
 * @param {number} time
 * @param {number} step
 */
export function moment(time, step = 1e6) {
  if (hasClock() && step >= 1e6) return timeOfDay(time, step);
  const digits = Math.min(9, Math.max(0, Math.ceil(9 - Math.log10(step) - 1e-9)));
  return `${(time / 1e9).toFixed(digits)} s`;
}

/**
 * @param {number} amount
 * @param {Unit} unit
 */
export const cost = (amount, unit) =>
  unit === 'nanoseconds' ? duration(amount) : unit === 'bytes' ? size(amount) : count(amount);

/**
 * A nonzero share is never shown as zero.
 * @param {number} share From 0 to 100.
 */
export const percent = (share) => (share > 0 && share < 0.05 ? '<0.1%' : `${share.toFixed(1)}%`);

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return power
    ? `${decimal(bytes / 1024 ** power)} ${'KMG'[power - 1]}iB`
    : `${count(bytes)} bytes`;
}
