// The marks, spans and pauses on the timeline.

import { GUTTER } from '../widgets/axis.js';
import { drawText, palette } from '../widgets/canvas.js';

/** @import {Table} from '../types.js' */

/**
 * @typedef {object} Mark
 * @property {number} start
 * @property {number} end
 * @property {string} kind `mark`, `span` or `pause`.
 * @property {string} text
 * @property {boolean} stopsProgram
 * @property {number} row
 */

export const MARK_ROW = 18;
/** A span that overlaps this many earlier ones is left out. */
const MAX_SPAN_ROWS = 4;

/**
 * In order of their start. Marks have the first row, and spans that overlap have different rows.
 * @param {Table} table
 * @returns {Mark[]}
 */
export function marksOf({ columns }) {
  const [starts, lengths, kinds, texts, ids, pids] = [
    'time_ns',
    'duration_ns',
    'kind',
    'text',
    'id',
    'pid',
  ].map((key) => columns.find((it) => it.key === key)?.cells ?? []);
  const marks = starts.map((start, index) => {
    // Pausing one process or thread does not pause the whole session.
    const isPartial = kinds[index] === 'pause' && !!pids[index];
    const isSpan = isPartial || `${kinds[index]}`.startsWith('collection');
    const text = `${isPartial ? `${pids[index]} paused` : texts[index] || `${kinds[index]} ${ids[index] ?? ''}`}`;
    return {
      start: Number(start),
      end: Number(start) + Number(lengths[index]),
      kind: isSpan ? 'span' : `${kinds[index]}`,
      text,
      stopsProgram: isSpan && text.startsWith('GC pause'),
      row: 0,
    };
  });
  marks.sort((a, b) => a.start - b.start || b.end - a.end);
  const firstRow = Number(marks.some((it) => it.kind === 'mark'));
  const ends = Array(MAX_SPAN_ROWS).fill(0);
  return marks.filter((mark) => {
    if (mark.kind !== 'span') return true;
    const free = ends.findIndex((end) => end <= mark.start);
    if (free >= 0) [ends[free], mark.row] = [mark.end, firstRow + free];
    return free >= 0;
  });
}

/** @param {Mark[]} marks */
export const rowCount = (marks) =>
  marks.reduce((most, it) => (it.kind === 'pause' ? most : Math.max(most, it.row + 1)), 0);

/**
 * @param {CanvasRenderingContext2D} ctx
 * @param {Mark[]} marks
 * @param {(time: number) => number} x
 * @param {{top: number, costsTop: number, costsHeight: number, right: number, bottom: number}} at
 */
export function drawMarks(ctx, marks, x, { top, costsTop, costsHeight, right, bottom }) {
  const color = palette();
  // A mark's text ends at the next mark.
  let nextMark = right;
  for (const { start, end, kind, text, row, stopsProgram } of marks.toReversed()) {
    const [left, y] = [Math.max(GUTTER, x(start)), top + row * MARK_ROW];
    const length = Math.min(right, x(end)) - left;
    if (kind === 'pause') {
      ctx.fillStyle = color('hover');
      ctx.fillRect(left, costsTop, length, costsHeight);
      ctx.fillStyle = color('faint');
      drawText(ctx, 'paused', left + 6, costsTop + costsHeight / 2, length - 8);
      continue;
    }
    ctx.fillStyle = color(stopsProgram ? 'preempted' : kind === 'span' ? 'chosen' : 'text');
    if (kind === 'span') ctx.fillRect(left, y, Math.max(1, length - 1), MARK_ROW - 2);
    else ctx.fillRect(Math.round(left), y, 1, bottom);
    ctx.fillStyle = color('text');
    drawText(
      ctx,
      text,
      left + 4,
      y + MARK_ROW / 2 - 1,
      (kind === 'span' ? length : nextMark - left) - 8,
    );
    if (kind === 'mark') nextMark = left;
  }
}
