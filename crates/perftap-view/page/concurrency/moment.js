// What a thread was doing at the clicked time: its stack, its waker, and the waker's stack.

import { navigate, periodText } from '../url.js';
import { button, card, el, swatch } from '../dom.js';
import { NO_FILTERS } from '../explore/filters.js';
import { follow } from '../links.js';
import { duration, moment } from '../units.js';
import { grid, textColumn } from '../widgets/grid.js';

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
 * The innermost frames, if they are libraries', are folded into one row that a click unfolds.
 * @param {string} label
 * @param {Frame[]} frames The innermost first.
 */
function stackCard(label, frames) {
  if (!frames.length)
    return card(label, el('p', 'faint', 'It is no thread of this recording, so it has no stack.'));
  // The function that the program called stays in view.
  const folded = frames.findIndex((it) => it.isOwn) - 1;
  const fold = {
    short: `${folded} frames of libraries…`,
    whole: '',
    module: null,
    line: null,
    isOwn: false,
  };
  let shown = folded > 1 ? [fold, ...frames.slice(folded)] : frames;
  const list = grid({
    label,
    stateKey: `${label} ${location.hash}`,
    rows: shown.length,
    columns: [
      {
        heading: 'Function',
        width: 120,
        grows: true,
        draw(row, cell) {
          const { short, whole, isOwn } = shown[row];
          Object.assign(cell, {
            textContent: short,
            title: whole,
            className: isOwn ? '' : 'faint',
          });
        },
      },
      textColumn('Where', 0, (row) => shown[row].line ?? shown[row].module ?? '', 'faint'),
    ],
    open(row) {
      const { whole, module, line } = shown[row];
      // Any filter may leave out the wait that was clicked, or its waker.
      if (shown[row] === fold) list.update((shown = frames).length);
      else if (module)
        follow({
          ...NO_FILTERS,
          function: whole,
          in: module,
          line: line?.replace(/.*:/, ''),
          pageMetric: 'wall',
        });
    },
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
  const toWaker =
    typeof waker?.thread === 'number' && button('Go to the waker', () => followWaker(picked));
  const stacks =
    wait &&
    el(
      'div',
      'row',
      stackCard('Where it waited', wait.stack),
      waker && stackCard(`Woken by ${waker.label}`, waker.stack),
    );
  return [el('div', 'row', title, facts, toWaker, zoom, close), stacks];
}
