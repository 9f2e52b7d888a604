// The flame chart: each thread's calls along time, with callees beneath their callers.

import { navigate, periodText } from '../url.js';
import { query, coalesced } from '../api.js';
import { el } from '../dom.js';
import { count, duration } from '../units.js';
import { GUTTER } from '../widgets/axis.js';
import { hideTooltip, palette, scrollCanvas, showTooltip, drawText } from '../widgets/canvas.js';

/** @import {UrlState, Head, View} from '../types.js' */
/** @import {Axis} from '../widgets/axis.js' */

/**
 * One call, or several merged ones: start, end, function (if only one), call count, elapsed time, and
 * whether each entry and exit was seen. A row ends with the slow calls within its merged bars.
 * @typedef {[number, number, number | null, number, number, boolean]} Bar
 */

/**
 * @typedef {object} Chart
 * @property {{label: string, rows: Bar[][]}[]} threads
 * @property {Record<number, [string, string]>} names Each function's short and whole name.
 * @property {boolean} isCut Whether threads or deep calls are left out.
 */

const ROW = 19;
const HINT =
  'Click a call to zoom to it; a red line is a slow one among many. Ctrl and the wheel zoom; Escape goes back.';
const CUT = 'Some threads or deep calls are left out: choose a thread, or a shorter time.';

/**
 * @param {UrlState} state
 * @param {Axis} axis
 * @returns {Promise<View>}
 */
export async function chartView(state, axis) {
  /** @type {{label: string, bars: Bar[]}[]} With a blank one after each thread. */
  let lines = [];
  /** @type {Chart['names']} */
  let names = {};
  let [asked, searchText] = ['', ''];
  const hint = el('span', 'grow cut faint', HINT);

  const view = scrollCanvas(
    'Flame chart. Plus and minus zoom, left and right pan.',
    (ctx, width, height) => {
      const [{ x }, color, top] = [axis.scale(width), palette(), view.element.scrollTop];
      const first = Math.floor(top / ROW);
      const shown = lines.slice(first, first + height / ROW + 2);
      const yOf = (/** @type {number} */ index) => (first + index) * ROW - top;
      ctx.fillStyle = color('faint');
      shown.forEach(({ label }, index) =>
        drawText(ctx, label, 14, yOf(index) + ROW / 2, GUTTER - 20),
      );
      axis.clip(ctx, width, height);
      axis.drawTicks(ctx, width, height, false);
      shown.forEach(({ bars }, index) => {
        let reached = 0;
        for (const [start, end, key, calls] of bars) {
          const left = Math.max(GUTTER, x(start));
          if (start < reached) {
            ctx.globalAlpha = 1;
            ctx.fillStyle = color('danger');
            ctx.fillRect(left - 1, yOf(index), 3, ROW - 1);
            continue;
          }
          reached = end;
          const room = Math.max(1, Math.min(width, x(end)) - left - 1);
          const [short, whole] = key === null ? ['', ''] : names[key];
          ctx.globalAlpha = searchText && !whole.toLowerCase().includes(searchText) ? 0.25 : 1;
          ctx.fillStyle = key === null ? 'hsl(0 0% 75%)' : `hsl(${(key * 137.5) % 360} 55% 78%)`;
          ctx.fillRect(left, yOf(index), room, ROW - 1);
          ctx.fillStyle = 'black';
          const text = calls > 1 ? `${count(calls)} × ${short || 'calls'}` : short;
          drawText(ctx, text, left + 3, yOf(index) + ROW / 2, room - 6);
        }
      });
      ctx.globalAlpha = 1;
      axis.drawSelection(ctx, width, height);
    },
  );

  const load = coalesced(async () => {
    const period = axis.period.map(Math.round);
    if (period.join() === asked) return;
    /** @type {Chart} */
    const chart = await query(state, {
      view: 'chart',
      period,
      buckets: Math.round(innerWidth / 3),
    });
    [asked, names] = [period.join(), chart.names];
    lines = chart.threads.flatMap(({ label, rows }) =>
      [...rows, []].map((bars, depth) => ({ label: depth ? '' : label, bars })),
    );
    hint.textContent = chart.isCut ? CUT : lines.length ? HINT : 'No call was made in this time.';
    view.setHeight(lines.length * ROW);
    view.redraw();
  });

  /** @param {MouseEvent} event */
  function hitTest({ offsetX, offsetY }) {
    const { x } = axis.scale(view.canvas.clientWidth);
    const bars =
      offsetX < GUTTER ? [] : lines[Math.floor((offsetY + view.element.scrollTop) / ROW)]?.bars;
    return bars?.findLast(([start, end]) => x(start) - 2 <= offsetX && offsetX <= x(end) + 2);
  }

  view.canvas.onpointermove = (event) => {
    const bar = hitTest(event);
    if (!bar) return hideTooltip();
    const [, , key, calls, elapsed, isWhole] = bar;
    const time = calls > 1 ? `${count(calls)} calls, ${duration(elapsed)}` : duration(elapsed);
    showTooltip(
      event,
      key === null ? 'Several functions' : names[key][1],
      `${time} elapsed`,
      !isWhole && 'The recording has only a part of it.',
    );
  };
  axis.listen(view.canvas, view.redraw, (event) => {
    const bar = hitTest(event);
    if (bar) navigate({ window: periodText([bar[0], Math.max(bar[1], bar[0] + 1000)]) });
  });

  /** @type {[Head, void]} */
  const [head] = await Promise.all([query(state, { view: 'head' }), load()]);
  const follow = async () => {
    view.redraw();
    await load();
  };
  const search = (/** @type {string} */ text) => {
    searchText = text.toLowerCase();
    view.redraw();
  };
  const element = el('div', 'view', el('div', 'row toolbar', hint), view.element);
  return { element, head, follow, search };
}
