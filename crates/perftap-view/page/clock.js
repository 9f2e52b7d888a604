// The time of day, by which a history or another long recording is labelled.

/** @import {Period} from './types.js' */

const [SECOND, MINUTE, HOUR] = [1e9, 60e9, 3600e9];
const STEPS = [
  ...[1, 2, 5, 10, 15, 30].flatMap((it) => [it * SECOND, it * MINUTE]),
  ...[1, 2, 3, 6, 12, 24, 48, 168].map((it) => it * HOUR),
].sort((a, b) => a - b);

/** @type {[time: number, milliseconds: number][]} Readings of the system clock, in time order. */
let readings = [];

/** @param {typeof readings} all None for a recording that is labelled from its start. */
export const setClock = (all) => void (readings = all);

export const hasClock = () => readings.length > 0;

/**
 * In milliseconds since 1970.
 * @param {number} time
 */
export function unixTime(time) {
  const [at, milliseconds] = readings.findLast((it) => it[0] <= time) ?? readings[0];
  return milliseconds + (time - at) / 1e6;
}

/**
 * With enough digits to distinguish it from a time that is a `step` later.
 * @param {number} time
 * @param {number} step
 */
export function timeOfDay(time, step) {
  const date = new Date(Math.round(unixTime(time)));
  const pad = (/** @type {number} */ it, length = 2) => `${it}`.padStart(length, '0');
  const minutes = `${pad(date.getHours())}:${pad(date.getMinutes())}`;
  if (step >= MINUTE)
    return minutes === '00:00'
      ? date.toLocaleDateString(undefined, { month: 'short', day: 'numeric' })
      : minutes;
  const fraction = step < SECOND ? `.${pad(date.getMilliseconds(), 3)}` : '';
  return `${minutes}:${pad(date.getSeconds())}${fraction}`;
}

/**
 * The first tick in a period and the distance between ticks, which fall on round times of day.
 * @param {Period} period
 * @param {number} minStep
 */
export function clockTicks([from], minStep) {
  const step = STEPS.find((it) => it >= minStep) ?? minStep;
  const local = unixTime(from) - new Date(unixTime(from)).getTimezoneOffset() * 60_000;
  return [from + step - (local % (step / 1e6)) * 1e6, step];
}

/**
 * A report's title, with the times of day in place of those since the start.
 * @param {string} title
 */
export const withTimesOfDay = (title) =>
  title.replace(/ from ([\d.]+) s to ([\d.]+) s$/, (original, ...seconds) => {
    if (!hasClock()) return original;
    const [from, to] = seconds.slice(0, 2).map((it) => it * SECOND);
    return ` from ${timeOfDay(from, (to - from) / 100)} to ${timeOfDay(to, (to - from) / 100)}`;
  });
