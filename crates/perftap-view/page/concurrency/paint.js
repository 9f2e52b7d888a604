// Paints lanes, the critical path, and the arrow from a waker.

import { GUTTER } from '../widgets/axis.js';
import { palette, drawText } from '../widgets/canvas.js';

/** @import {Lanes, Moment} from '../types.js' */
/** @import {Axis} from '../widgets/axis.js' */

/** The height of a row, and of the lane in it. */
export const [ROW, LANE] = [24, 16];
/** The colours that distinguish threads in a CPU's lane. */
const THREAD_COLORS = ['program', 'kernel', 'library', 'match', 'paging', 'unknown', 'io'];

/** @param {number} thread */
export const threadColor = (thread) => THREAD_COLORS[thread % THREAD_COLORS.length];

/**
 * @param {CanvasRenderingContext2D} ctx
 * @param {{axis: Axis, width: number, height: number, top: number}} view
 *   `top` is how far it is scrolled.
 * @param {Lanes} lanes
 * @param {{picked?: Moment, showsPath: boolean}} marks
 */
export function paint(ctx, { axis, width, height, top }, lanes, { picked, showsPath }) {
  const [color, scale] = [palette(), axis.scale(width)];
  const x = (/** @type {number} */ time) => Math.max(0, Math.min(width, scale.x(time)));
  const topOf = (/** @type {number} */ index) => index * ROW + (ROW - LANE) / 2 - top;
  const rows = lanes.rows
    .map((row, index) => ({ ...row, y: topOf(lanes.first + index) }))
    .filter(({ y }) => y > -ROW && y < height);

  /**
   * A period as a box, on whole pixels and at least one wide.
   * @param {number} start
   * @param {number} end
   * @param {number} y
   * @param {number} barHeight
   * @returns {[number, number, number, number]}
   */
  const box = (start, end, y, barHeight) => [
    Math.round(x(start)),
    y,
    Math.max(1, Math.round(x(end)) - Math.round(x(start))),
    barHeight,
  ];

  /** @param {typeof rows[number]} row */
  function paintShares({ shares = [], y }) {
    const [[from, to], buckets] = [lanes.period, shares[0]?.[1].length ?? 0];
    const edge = (/** @type {number} */ bucket) => from + ((to - from) * bucket) / buckets;
    const filled = new Float32Array(buckets);
    for (const [activity, parts] of shares) {
      ctx.fillStyle = color(activity);
      parts.forEach((part, bucket) => {
        const barHeight = Math.min(LANE - filled[bucket], (part * LANE) / 100);
        if (barHeight > 0)
          ctx.fillRect(
            ...box(
              edge(bucket),
              edge(bucket + 1),
              y + LANE - (filled[bucket] += barHeight),
              barHeight,
            ),
          );
      });
    }
  }

  /** @param {typeof rows[number]} row */
  function paintRuns({ runs = [], y }) {
    for (const [start, end, thread, busy] of runs) {
      const place = box(start, end, y + LANE * (1 - busy / 100), (LANE * busy) / 100);
      ctx.fillStyle = color(threadColor(thread));
      ctx.fillRect(...place);
      ctx.fillStyle = color('on-frame');
      const left = Math.max(GUTTER, place[0]);
      if (place[2] > 40)
        drawText(ctx, lanes.names[thread], left + 4, y + LANE / 2, place[0] + place[2] - left - 8);
    }
  }

  /**
   * Dims everything but some periods of each row, and returns those.
   * @param {'path' | 'waits'} key
   */
  function dimAllBut(key) {
    const pieces = rows.flatMap((row) =>
      (row[key] ?? []).map(([start, end]) => ({ start, end, y: row.y })),
    );
    const overlay = new Path2D();
    overlay.rect(0, 0, width, height);
    for (const { start, end, y } of pieces) overlay.rect(...box(start, end, y, LANE));
    ctx.fillStyle = color('veil');
    ctx.fill(overlay, 'evenodd');
    return pieces;
  }

  /** Dims everything off the critical path, and connects its segments where it changes thread. */
  function paintPath() {
    const pieces = dimAllBut('path');
    ctx.fillStyle = color('text');
    const byStart = new Map(pieces.map((piece) => [piece.start, piece.y]));
    for (const { start, end, y } of pieces) {
      const next = byStart.get(end) ?? y;
      ctx.fillRect(...box(start, end, y + LANE, 2));
      if (x(end) - x(start) > 3)
        ctx.fillRect(Math.round(x(end)) - 1, Math.min(y, next) + LANE, 1, Math.abs(next - y));
    }
  }

  /** @param {Moment} picked */
  function paintPicked({ thread, start, end, waker }) {
    const [row, from] = [thread, waker?.thread ?? -1].map((id) => lanes.ids.indexOf(id));
    if (row < 0) return;
    ctx.strokeStyle = ctx.fillStyle = color('text');
    ctx.lineWidth = 2;
    ctx.strokeRect(...box(start, end, topOf(row) - 1, LANE + 2));
    if (from < 0 || from === row) return;
    const [at, down] = [Math.round(x(end)), Math.sign(row - from)];
    const [tail, tip] = [topOf(from) + LANE / 2, topOf(row) + LANE / 2 - down * 2];
    const arrow = new Path2D(
      `M${at - 1} ${tail}V${tip - down * 9}h-5l6 ${down * 10}l6 ${-down * 10}h-5V${tail}z`,
    );
    arrow.moveTo(at + 4, tail);
    arrow.arc(at, tail, 4, 0, 2 * Math.PI, down > 0);
    ctx.strokeStyle = color('page');
    ctx.stroke(arrow);
    ctx.fill(arrow);
  }

  axis.drawTicks(ctx, width, height, false);
  ctx.fillStyle = color('text');
  for (const { label, y } of rows) drawText(ctx, label, 14, y + LANE / 2, GUTTER - 20);
  axis.clip(ctx, width, height);
  for (const row of rows) {
    paintShares(row);
    paintRuns(row);
    for (const [start, end, activity] of row.spans ?? []) {
      ctx.fillStyle = color(activity);
      ctx.fillRect(...box(start, end, row.y, LANE));
    }
  }
  if (showsPath) paintPath();
  else if (rows.some((it) => it.waits)) dimAllBut('waits');
  axis.drawSelection(ctx, width, height);
  if (picked) paintPicked(picked);
}
