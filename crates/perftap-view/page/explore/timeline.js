// The timeline: cost, marks and counters over time. Its selection filters every view.

import { urlState, navigate, periodText } from '../url.js';
import { query, coalesced } from '../api.js';
import { el, swatch } from '../dom.js';
import { decimal, duration, moment, size } from '../units.js';
import { GUTTER } from '../widgets/axis.js';
import { hideTooltip, palette, showTooltip, resizingCanvas, drawText } from '../widgets/canvas.js';
import { cellOf } from '../widgets/table.js';

/** @import {Timeline} from '../types.js' */
/** @import {Axis} from '../widgets/axis.js' */

const [RULER, MARKS, COSTS, COUNTER] = [20, 18, 54, 34];
/** The height of a legend line. Only the heap timeline has a legend. */
const LEGEND = 15;
const LABEL =
  'Timeline. Drag to select. Plus and minus zoom, arrow keys move, ' +
  'Enter selects what is in view, Escape resets.';

/**
 * @param {number} value
 * @param {string} unit
 */
const reading = (value, unit) =>
  unit.startsWith('bytes') ? size(value) + unit.slice(5) : `${decimal(value)} ${unit}`;

/** @param {number[]} parts */
const sum = (parts) => parts.reduce((all, part) => all + part, 0);

/** @param {Axis} axis */
export function timeline(axis) {
  /** @type {Timeline | undefined} */
  let data;
  /** @type {{start: number, end: number, kind: string, text: string, stopsProgram?: boolean}[]} */
  let marks = [];
  let asked = '';
  const { canvas, redraw } = resizingCanvas(LABEL, draw);
  canvas.style.height = `${RULER + COSTS}px`;
  const legend = () => (data?.unit === 'bytes' ? data.kinds : []);
  const costsHeight = () => COSTS + legend().length * LEGEND;
  const costsTop = () => RULER + (marks.some((it) => it.kind !== 'pause') ? MARKS : 0);

  /** @type {import('../widgets/canvas.js').Draw} */
  function draw(ctx, width, height) {
    if (!data) return;
    const [color, { x }, top] = [palette(), axis.scale(width), costsTop()];
    const peak = data.rates.reduce((most, parts) => Math.max(most, sum(parts)), 0);
    const peaks = data.counters.map((it) =>
      it.points.reduce((most, point) => Math.max(most, point[1]), 0),
    );
    const caption = (
      /** @type {string} */ text,
      /** @type {number} */ y,
      /** @type {string} */ tone,
    ) => {
      ctx.fillStyle = color(tone);
      drawText(ctx, text, 14, y, GUTTER - 20);
    };
    axis.drawTicks(ctx, width, height, true);
    caption(data.title[0].toUpperCase() + data.title.slice(1), top + 19, 'text');
    caption(`up to ${reading(peak, data.unit)}`, top + 35, 'faint');
    legend().forEach(([tone, name], index) => {
      const y = top + costsHeight() - 12 - index * LEGEND;
      ctx.fillStyle = color(tone);
      ctx.fillRect(14, y - 4, 8, 8);
      ctx.fillStyle = color('text');
      drawText(ctx, name, 27, y, GUTTER - 33);
    });
    data.counters.forEach(({ name, unit }, index) => {
      caption(name, top + costsHeight() + index * COUNTER + 10, 'text');
      caption(
        `up to ${reading(peaks[index], unit)}`,
        top + costsHeight() + index * COUNTER + 24,
        'faint',
      );
    });
    axis.clip(ctx, width, height);

    const {
      period: [from, to],
      rates,
      kinds,
    } = data;
    const edge = (/** @type {number} */ bucket) =>
      Math.round(x(from + ((to - from) * bucket) / rates.length));
    rates.forEach((parts, bucket) => {
      let y = top + costsHeight();
      parts.forEach((cost, kind) => {
        const barHeight = (cost / (peak || 1)) * (costsHeight() - 4);
        ctx.fillStyle = color(kinds[kind][0]);
        ctx.fillRect(edge(bucket), (y -= barHeight), edge(bucket + 1) - edge(bucket), barHeight);
      });
    });
    ctx.strokeStyle = color('accent');
    ctx.lineWidth = 1.5;
    data.counters.forEach(({ points }, index) => {
      const floor = top + costsHeight() + (index + 1) * COUNTER - 2;
      ctx.beginPath();
      for (const [time, value] of points)
        ctx.lineTo(x(time), floor - (value / (peaks[index] || 1)) * (COUNTER - 8));
      ctx.stroke();
    });
    drawMarks(ctx, width, height);
    axis.drawSelection(ctx, width, height);
  }

  /** @type {import('../widgets/canvas.js').Draw} */
  function drawMarks(ctx, width, height) {
    const [color, { x }, top] = [palette(), axis.scale(width), costsTop()];
    marks.forEach(({ start, end, kind, text }, index) => {
      const [left, length] = [Math.max(GUTTER, x(start)), x(end) - Math.max(GUTTER, x(start))];
      if (kind === 'pause') {
        ctx.fillStyle = color('hover');
        ctx.fillRect(left, top, length, costsHeight());
        ctx.fillStyle = color('faint');
        return drawText(ctx, 'paused', left + 6, top + costsHeight() / 2, length - 8);
      }
      const isStop = marks[index].stopsProgram;
      ctx.fillStyle = color(isStop ? 'preempted' : kind === 'span' ? 'chosen' : 'text');
      if (kind === 'span') ctx.fillRect(left, RULER, Math.max(1, length - 1), MARKS - 2);
      else ctx.fillRect(Math.round(left), RULER, 1, height);
      const next = marks[index + 1]?.kind === 'pause' ? marks[index + 2] : marks[index + 1];
      const room =
        Math.min(kind === 'span' ? length : width, (next ? x(next.start) : width - 14) - left) - 8;
      ctx.fillStyle = color('text');
      drawText(ctx, text, left + 4, RULER + MARKS / 2 - 1, room);
    });
  }

  /** @param {MouseEvent} event */
  function markAt({ offsetX, offsetY }) {
    const { x } = axis.scale(canvas.clientWidth);
    if (offsetY >= costsTop()) return undefined;
    return marks.findLast(
      (it) => it.kind !== 'pause' && x(it.start) - 4 <= offsetX && offsetX <= x(it.end) + 4,
    );
  }

  canvas.style.cursor = 'crosshair';
  canvas.onpointermove = (event) => {
    if (!data || event.offsetX < GUTTER) return hideTooltip();
    const [time, mark, [from, to]] = [
      axis.scale(canvas.clientWidth).time(event.offsetX),
      markAt(event),
      axis.period,
    ];
    const when = moment(mark?.start ?? time, (to - from) / 1000);
    if (mark)
      return showTooltip(
        event,
        mark.text,
        mark.end > mark.start ? `${when}, for ${duration(mark.end - mark.start)}` : when,
      );
    const counter =
      data.counters[Math.floor((event.offsetY - costsTop() - costsHeight()) / COUNTER)];
    const point = counter?.points.find((it) => it[0] >= time);
    if (counter)
      return showTooltip(
        event,
        counter.name,
        point && `${reading(point[1], counter.unit)} at ${moment(point[0])}`,
      );
    const { period, rates, kinds, unit } = data;
    const parts =
      rates[Math.floor(((time - period[0]) / (period[1] - period[0])) * rates.length)] ?? [];
    const line = (/** @type {number} */ rate, /** @type {number} */ kind) =>
      rate > 0 &&
      el('span', '', swatch(kinds[kind][0]), `${kinds[kind][1]}: ${reading(rate, unit)}`);
    showTooltip(event, when, ...parts.map(line));
  };
  axis.listen(canvas, redraw, (event) => {
    const mark = markAt(event);
    navigate({ range: mark?.kind === 'span' ? periodText([mark.start, mark.end]) : undefined });
  });

  const load = coalesced(async () => {
    const { file, metric, pid, tid, module, focus, mine } = urlState();
    const part = {
      file,
      metric,
      pid,
      tid,
      module,
      focus,
      mine,
      range: periodText([axis.period[0], axis.period[1] + 1]),
    };
    const question = JSON.stringify(part);
    if (question === asked) return;
    // The tab reports an invalid filter, so errors are ignored here.
    data = await query(part, {
      view: 'timeline',
      buckets: Math.round(canvas.clientWidth / 3),
    }).catch(() => undefined);
    asked = question;
    const table = data?.marks;
    marks = !table
      ? []
      : table.columns[0].cells.map((_, row) => {
          const [start, length = 0, kind, text, id, pid] = [
            'time_ns',
            'duration_ns',
            'kind',
            'text',
            'id',
            'pid',
          ].map((key) => cellOf(table, key, row));
          // Pausing one process or thread does not pause the whole session.
          const shown =
            kind === 'pause' && pid
              ? { kind: 'span', text: `${pid} paused` }
              : { kind: `${kind}`, text: `${text || `${kind} ${id ?? ''}`}` };
          const collection = shown.kind.startsWith('collection') && {
            kind: 'span',
            stopsProgram: shown.text.startsWith('GC pause'),
          };
          const end = Number(start) + Number(length);
          return { start: Number(start), end, ...shown, ...collection };
        });
    canvas.style.height = `${costsTop() + costsHeight() + (data?.counters.length ?? 0) * COUNTER}px`;
    redraw();
  });

  /** Draws at once with the cached data, and again after loading what the URL needs. */
  const update = () => {
    redraw();
    return load();
  };
  return { element: el('div', 'timeline', canvas), update };
}
