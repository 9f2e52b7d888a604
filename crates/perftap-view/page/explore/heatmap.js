// The heat map: a column for each second, and a row for each offset within it. What happens once a
// second makes a horizontal line, and other periods make slanted ones.

import { coalesced, query } from '../api.js';
import { button, el, setChildren } from '../dom.js';
import { toTab } from '../links.js';
import { cost, moment } from '../units.js';
import { navigate, parsePeriod, periodText, urlState } from '../url.js';
import { GUTTER } from '../widgets/axis.js';
import { drawText, hideTooltip, palette, resizingCanvas, showTooltip } from '../widgets/canvas.js';

/** @import {Head, Period, UrlState, View} from '../types.js' */
/** @import {Axis} from '../widgets/axis.js' */

const [SECOND, TOP, BOTTOM, RIGHT] = [1e9, 8, 24, 14];
const HINT = 'Click a cell, or drag from one to another, to select that time.';
const LABEL = 'Heat map. Arrow keys move, Enter selects a cell, Shift and Enter extends.';

/**
 * @param {UrlState} state
 * @param {Axis} axis
 * @returns {Promise<View>}
 */
export async function heatMapView(state, axis) {
  /** @type {{period: Period, rows: number, cells: number[]}} Its cells are in time order. */
  let map = { period: [0, SECOND], rows: 1, cells: [] };
  /** @type {[first: number, last: number] | undefined} The cells that are being dragged over. */
  let dragged;
  let [asked, cursor] = ['', -1];
  const { canvas, redraw } = resizingCanvas(LABEL, draw);
  canvas.className = 'heat-map';
  const hint = el('span', 'grow cut faint');

  const startOf = (/** @type {number} */ cell) => map.period[0] + (cell * SECOND) / map.rows;
  /** @returns {Period} */
  const periodOf = (/** @type {number[]} */ cells) => [
    startOf(Math.min(...cells)),
    startOf(Math.max(...cells) + 1),
  ];
  const cellSize = () => [
    ((canvas.clientWidth - GUTTER - RIGHT) * map.rows) / map.cells.length,
    (canvas.clientHeight - TOP - BOTTOM) / map.rows,
  ];

  /** @type {import('../widgets/canvas.js').Draw} */
  function draw(ctx, _, height) {
    const [color, [across, down], { rows, cells }] = [palette(), cellSize(), map];
    const peak = cells.reduce((most, it) => Math.max(most, it), 1);
    const [from, to] = dragged ? periodOf(dragged) : (parsePeriod(urlState().range) ?? [0, 0]);
    cells.forEach((value, cell) => {
      const [column, row] = [Math.floor(cell / rows), cell % rows];
      const [left, right] = [column, column + 1].map((it) => Math.round(GUTTER + it * across));
      const [upper, lower] = [row, row + 1].map((it) => Math.round(TOP + it * down));
      const isSelected = startOf(cell) < to && from < startOf(cell + 1);
      ctx.globalAlpha = (isSelected ? 0.25 : 0.04) + (isSelected ? 0.75 : 0.96) * (value / peak);
      ctx.fillStyle = color(isSelected ? 'accent' : 'danger');
      ctx.fillRect(left, upper, right - left - Number(across > 5), lower - upper);
      ctx.globalAlpha = 1;
      ctx.strokeStyle = color('text');
      if (cell === cursor) ctx.strokeRect(left, upper, right - left, lower - upper);
    });
    ctx.fillStyle = color('faint');
    for (let column = 0; column < cells.length / rows; column += Math.ceil(90 / across)) {
      const x = GUTTER + column * across;
      drawText(
        ctx,
        moment(startOf(column * rows), SECOND),
        x,
        height - BOTTOM / 2,
        canvas.clientWidth - x,
      );
    }
    ctx.textAlign = 'right';
    for (let row = 0; row < rows; row += rows / 5)
      ctx.fillText(`+${(row * 1000) / rows} ms`, GUTTER - 8, TOP + row * down + 6);
  }

  /** @param {MouseEvent} event */
  function cellAt({ offsetX, offsetY }) {
    const [across, down] = cellSize();
    const within = (/** @type {number} */ it, /** @type {number} */ count) =>
      Math.max(0, Math.min(count - 1, Math.floor(it)));
    const column = within((offsetX - GUTTER) / across, map.cells.length / map.rows);
    return column * map.rows + within((offsetY - TOP) / down, map.rows);
  }

  canvas.onpointerdown = (event) => {
    if (event.button !== 0 || event.offsetX < GUTTER) return;
    dragged = [cellAt(event), cellAt(event)];
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    const cell = cellAt(event);
    if (event.offsetX < GUTTER) hideTooltip();
    else showTooltip(event, moment(startOf(cell), 1e7), cost(map.cells[cell], head.unit));
    if (!dragged) return;
    dragged[1] = cell;
    redraw();
  };
  canvas.onpointerup = () => {
    const period = dragged && periodOf(dragged);
    dragged = undefined;
    // The last second goes on after the recording.
    if (period && period[0] < axis.whole[1]) navigate({ range: periodText(period) });
    else redraw();
  };
  canvas.onkeydown = (event) => {
    const step = { ArrowUp: -1, ArrowDown: 1, ArrowLeft: -map.rows, ArrowRight: map.rows }[
      event.key
    ];
    if (step) cursor = Math.max(0, Math.min(map.cells.length - 1, cursor + step));
    else if (event.key === 'Enter' && cursor >= 0 && startOf(cursor) < axis.whole[1]) {
      const edges = [
        ...periodOf([cursor]),
        ...((event.shiftKey && parsePeriod(urlState().range)) || []),
      ];
      navigate({ range: periodText([Math.min(...edges), Math.max(...edges)]) });
    } else return;
    event.preventDefault();
    redraw();
  };

  const load = coalesced(async () => {
    const period = axis.period.map(Math.round);
    if (period.join() === asked) return;
    map = await query(state, { view: 'heat-map', period });
    asked = period.join();
    const isCut = map.period[1] < period[1];
    setChildren(
      hint,
      isCut ? 'These are the first ten minutes in view. Zoom the timeline for others.' : HINT,
    );
    redraw();
  });
  /** @type {[Head, void]} */
  const [head] = await Promise.all([query(state, { view: 'head' }), load()]);
  const open =
    state.range && button('Flame graph of the selection', () => navigate(toTab('flame')));
  return {
    element: el('div', 'view', el('div', 'row toolbar', hint, open), canvas),
    head,
    follow: load,
  };
}
