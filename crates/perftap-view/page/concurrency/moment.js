// What a thread was doing at the clicked time: its stack, its waker, and the waker's stack.

import { navigate, periodText } from '../url.js';
import { button, card, el, swatch } from '../dom.js';
import { duration, moment } from '../units.js';
import { grid } from '../widgets/grid.js';
import { openFunction } from '../widgets/table.js';

/** @import {Frame, Moment} from '../types.js' */

/** @type {Record<string, string>} The activities, which are also the names of their colours. */
export const ACTIVITIES = {
  running: 'Running',
  synchronization: 'Synchronization',
  io: 'I/O',
  sleep: 'Sleep',
  paging: 'Paging',
  preempted: 'Preempted',
  unknown: 'Blocked',
  paused: 'Paused',
  lost: 'Lost',
};

/**
 * Shows what a thread did at a time.
 * @param {number} thread
 * @param {number} time
 */
export const pick = (thread, time) =>
  navigate({ pick: `${thread}_${Math.max(0, Math.floor(time))}` });

/**
 * Selects the waker, just before it woke the thread.
 * @param {Moment} picked
 */
export function followWaker({ waker, end }) {
  if (typeof waker?.thread === 'number') pick(waker.thread, end - 1);
}

/**
 * @param {string} label
 * @param {Frame[]} frames The innermost first.
 */
function stackCard(label, frames) {
  if (!frames.length)
    return card(label, el('p', 'faint', 'It is no thread of this recording, so it has no stack.'));
  const list = grid({
    label,
    stateKey: `${label} ${location.hash}`,
    rows: frames.length,
    columns: [
      {
        heading: 'Function',
        width: 120,
        grows: true,
        draw: (row, cell) =>
          Object.assign(cell, { textContent: frames[row].short, title: frames[row].whole }),
      },
      {
        heading: 'Where',
        width: 120,
        grows: true,
        className: 'faint',
        draw: (row, cell) =>
          (cell.textContent = cell.title = frames[row].line ?? frames[row].module ?? ''),
      },
    ],
    open: (row) => openFunction(frames[row].whole, frames[row].module ?? undefined),
  });
  return card(label, list.element);
}

/** @param {Moment} picked */
export function momentPanel(picked) {
  const { label, activity, start, end, cpu, wait, waker, beganEarlier } = picked;
  const length = end - start;
  const title = el(
    'h2',
    '',
    swatch(activity),
    `${ACTIVITIES[activity]} for ${beganEarlier ? 'at least ' : ''}${duration(length)}`,
  );
  const close = Object.assign(
    button('×', () => navigate({ pick: undefined })),
    { ariaLabel: 'Close' },
  );
  const zoom = button('Zoom to it', () =>
    navigate({ window: periodText([Math.max(0, start - length / 2), end + length / 2]) }),
  );
  const facts = el(
    'p',
    'grow cut',
    `${label}, from ${moment(start, length / 10)}`,
    cpu !== null && `, on core ${cpu}`,
    wait && `; kind: ${wait.kind}`,
    ...(wait?.object ? ['; on ', el('b', '', wait.object)] : []),
  );
  const follow =
    typeof waker?.thread === 'number' && button('Go to the waker', () => followWaker(picked));
  const stacks =
    wait &&
    el(
      'div',
      'row',
      stackCard('Where it waited', wait.stack),
      waker && stackCard(`Woken by ${waker.label}`, waker.stack),
    );
  return [el('div', 'row', title, facts, follow, zoom, close), stacks];
}
