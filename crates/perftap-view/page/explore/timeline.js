// The timeline: cost, marks and counters over time. Its selection filters every view.

import { urlState, navigate, periodText } from '../url.js';
import { query, coalesced, isExport } from '../api.js';
import { el, swatch } from '../dom.js';
import { decimal, duration, moment, size } from '../units.js';
import { GUTTER } from '../widgets/axis.js';
import { hideTooltip, palette, showTooltip, resizingCanvas, drawText } from '../widgets/canvas.js';
import { drawMarks, MARK_ROW, marksOf, rowCount } from './marks.js';

/** @import {Timeline} from '../types.js' */
/** @import {Axis} from '../widgets/axis.js' */

const [RULER, COSTS, COUNTER] = [20, 54, 34];
/** The height of a legend line. */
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
  /** @type {import('./marks.js').Mark[]} */
  let marks = [];
  let asked = '';
  /** @type {string | undefined} */
  let grouping;
  const { canvas, redraw } = resizingCanvas(LABEL, draw);
  canvas.style.height = `${RULER + COSTS}px`;
  const legend = () => (data?.hasLegend ? data.kinds : []);
  const costsHeight = () => COSTS + Math.max(0, legend().length * LEGEND - 8);
  const costsTop = () => RULER + rowCount(marks) * MARK_ROW;
  const legendY = (/** @type {number} */ index) => costsTop() + costsHeight() - 9 - index * LEGEND;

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
    caption(data.title[0].toUpperCase() + data.title.slice(1), top + 14, 'text');
    caption(`up to ${reading(peak, data.unit)}`, top + 30, 'faint');
    legend().forEach(([tone, name], index) => {
      const y = legendY(index);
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
    const frame = { top: RULER, costsTop: top, costsHeight: costsHeight() };
    drawMarks(ctx, marks, x, { ...frame, right: width - 14, bottom: height });
    axis.drawSelection(ctx, width, height);
  }

  /** @param {MouseEvent} event */
  function markAt({ offsetX, offsetY }) {
    const [{ x }, row] = [axis.scale(canvas.clientWidth), Math.floor((offsetY - RULER) / MARK_ROW)];
    if (offsetY >= costsTop()) return undefined;
    return marks.findLast(
      (it) =>
        it.kind !== 'pause' &&
        it.row === row &&
        x(it.start) - 4 <= offsetX &&
        offsetX <= x(it.end) + 4,
    );
  }

  /** @param {MouseEvent} event */
  const legendAt = ({ offsetX, offsetY }) =>
    legend().find(
      (_, index) => offsetX < GUTTER && Math.abs(offsetY - legendY(index)) < LEGEND / 2,
    );

  canvas.onpointermove = (event) => {
    const [, name, filter] = legendAt(event) ?? [];
    canvas.style.cursor = filter ? 'pointer' : event.offsetX < GUTTER ? '' : 'crosshair';
    if (name) return showTooltip(event, name, filter && 'Click to keep only this');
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
    const [mark, filter] = [markAt(event), legendAt(event)?.[2]];
    const span = mark?.kind === 'span' ? periodText([mark.start, mark.end]) : undefined;
    // An exported file has the numbers of one period, so it zooms instead of selecting.
    if (event.offsetX >= GUTTER) navigate({ [isExport ? 'window' : 'range']: span });
    else if (filter) navigate(filter);
  });

  const load = coalesced(async () => {
    const { file, metric, pageMetric, label, pid, tid, module, focus, focusIn, leaf, mine } =
      urlState();
    const range = periodText([axis.period[0], axis.period[1] + 1]);
    const part = {
      file,
      metric,
      pageMetric,
      label,
      pid,
      tid,
      module,
      focus,
      focusIn,
      leaf,
      mine,
      range,
    };
    const question = JSON.stringify([part, grouping]);
    if (question === asked) return;
    // The tab reports an invalid filter, so errors are ignored here.
    const buckets = Math.round(canvas.clientWidth / 3);
    data = await query(part, { view: 'timeline', buckets, grouping }).catch(() => undefined);
    asked = data ? question : '';
    marks = data ? marksOf(data.marks) : [];
    canvas.style.height = `${costsTop() + costsHeight() + (data?.counters.length ?? 0) * COUNTER}px`;
    redraw();
  });

  /**
   * Draws at once with the cached data, and again after loading what the URL needs.
   * @param {string | undefined} byGroups How to stack the cost, if not by the kind of code.
   */
  const update = (byGroups) => {
    grouping = byGroups;
    redraw();
    return load();
  };
  return { element: el('div', 'timeline', canvas), update };
}
