// Shows any report table, with sorting and search. Clicking a row opens what it names.

import { urlState, navigate, periodText } from '../url.js';
import { isExport, embeddedResponse } from '../api.js';
import { cost, count, decimal, duration, moment, percent, size } from '../units.js';
import { widthOf } from './canvas.js';
import { grid } from './grid.js';

/** @import {Cell, Column, Table, Unit} from '../types.js' */
/** @import {GridColumn} from './grid.js' */

const TEXT_KINDS = ['text', 'address', 'flag'];
/** No column but the one that grows is wider than this, in pixels. */
const MAX_COLUMN_WIDTH = 220;

/** @type {Map<string, {key: string, sign: number}>} How each table was last sorted. */
const orders = new Map();

/**
 * A table's cell.
 * @param {Table} table
 * @param {string} key
 * @param {number} row
 */
export const cellOf = (table, key, row) =>
  table.columns.find((it) => it.key === key)?.cells[row] ?? undefined;

/**
 * Opens a function's own page. In an exported file that lacks it, the flame graph shows the
 * function.
 * @param {string} name
 * @param {string | undefined} module
 */
export function openFunction(name, module) {
  const lacksIt = isExport && !embeddedResponse({ view: 'source', function: name, module });
  navigate(
    lacksIt
      ? { tab: 'flame', search: name }
      : { tab: 'function', function: name, in: module, search: undefined },
  );
}

/**
 * Draws a share as a number on a bar.
 * @param {HTMLElement} cell
 * @param {number} share
 */
export function drawShare(cell, share) {
  cell.classList.add('share');
  cell.style.setProperty('--share', `${share}%`);
  cell.textContent = share ? percent(share) : '';
}

/**
 * @param {Column} column
 * @param {number} row
 * @param {Unit} unit
 */
function textOf(column, row, unit) {
  const value = column.short?.[row] ?? column.cells[row];
  if (value === null) return '';
  if (typeof value === 'boolean') return value ? 'yes' : '';
  if (typeof value === 'string')
    return column.layout === 'path' ? value.replace(/.*\//, '') : value;
  const sign = ['−', '', '+'][Math.sign(value) + 1];
  switch (column.kind) {
    case 'cost':
      return value ? cost(value, unit) : '';
    case 'cost-change':
      return sign + cost(Math.abs(value), unit);
    case 'percent':
      return percent(value);
    case 'percent-change':
      return sign + Math.abs(value).toFixed(1);
    case 'time':
      return moment(value);
    case 'duration':
      return value ? duration(value) : '';
    case 'bytes':
      return size(value);
    case 'count':
      return count(value);
    case 'number':
      return decimal(value);
    default:
      return `${value}`;
  }
}

/**
 * What a click on a row does, by the columns that its table has.
 * @param {Table} table
 * @returns {((row: number) => void) | undefined}
 */
function opener(table) {
  const has = (/** @type {string} */ key) => table.columns.some((it) => it.key === key);
  const text = (/** @type {string} */ key, /** @type {number} */ row) =>
    cellOf(table, key, row)?.toString();
  const narrow = (/** @type {string} */ key) => (/** @type {number} */ row) => {
    if (text(key, row)) navigate({ [key]: text(key, row), tab: 'flame', search: undefined });
  };
  if (has('function')) {
    // Where modules are listed, a row without one stands for no function.
    return (row) =>
      text(has('module') ? 'module' : 'function', row) &&
      openFunction(text('function', row) ?? '', text('module', row));
  }
  if (isExport) return undefined;
  if (has('time_ns') && has('duration_ns') && has('text')) {
    return (row) => {
      const start = Number(text('time_ns', row));
      const next = table.columns
        .find((it) => it.key === 'time_ns')
        ?.cells.find((time) => Number(time) > start);
      const end = text('duration_ns', row)
        ? start + Number(text('duration_ns', row))
        : Number(next ?? Number.MAX_SAFE_INTEGER);
      navigate({ range: periodText([start, end]), tab: 'flame', search: undefined });
    };
  }
  const key = ['tid', 'pid', 'module'].find(has);
  return key ? narrow(key) : undefined;
}

/**
 * @param {Cell} a
 * @param {Cell} b
 */
const compare = (a, b) => (a === b ? 0 : a === null || (b !== null && a < b) ? -1 : 1);

/**
 * @param {Table} table
 * @param {Unit} unit
 * @param {{label: string, rows?: number[], without?: string[], start?: number,
 *   isListing?: boolean, open?: (row: number) => void}} options
 *   Only these `rows`, and `without` these columns. A listing keeps its order.
 */
export function tableView(table, unit, options) {
  const stateKey = [urlState().file, urlState().function, options.label].join('\n');
  const all = options.rows ?? [...(table.columns[0]?.cells.keys() ?? [])];
  const depths = table.columns.find((it) => it.key === 'depth')?.cells;
  const visible = table.columns.filter(
    (it) =>
      it.layout !== 'hidden' &&
      it.kind !== 'empty' &&
      (it.kind !== 'duration' || it.cells.some(Boolean)) &&
      !options.without?.includes(it.key),
  );
  // Show the function's name before its module.
  const module = visible.findIndex(
    (it) => it.key === 'module' && visible.at(-1)?.layout === 'function',
  );
  if (module >= 0) visible.push(...visible.splice(module, 1));
  const widest =
    visible.findLast((it) => ['function', 'code'].includes(it.layout)) ??
    visible.findLast((it) => it.kind === 'text');
  let [shown, wanted] = [all, ''];

  function arrange() {
    const texts = visible.filter((it) => it.kind === 'text' || it.kind === 'id');
    shown = all.filter(
      (row) =>
        !wanted || texts.some((it) => `${it.cells[row] ?? ''}`.toLowerCase().includes(wanted)),
    );
    const order = orders.get(stateKey);
    const cells = table.columns.find((it) => it.key === order?.key)?.cells;
    if (order && cells) shown.sort((a, b) => order.sign * compare(cells[a], cells[b]));
  }

  /** @returns {GridColumn} */
  function gridColumn(/** @type {Column} */ column) {
    const isText = TEXT_KINDS.includes(column.kind);
    const sampled = [...all.slice(0, 300), ...all.slice(-20)].map((row) =>
      textOf(column, row, unit),
    );
    const width = widthOf([column.heading, column.kind === 'percent' ? '100.0%' : '', ...sampled]);
    const isCode = column.layout === 'code' || column.kind === 'address';
    const grows = column === widest || column.layout === 'function';
    const sort = () => {
      const order = orders.get(stateKey);
      const sign = order?.key === column.key ? -order.sign : isText ? 1 : -1;
      orders.set(stateKey, { key: column.key, sign });
      arrange();
      view.update(shown.length);
      return sign > 0 ? 'ascending' : 'descending';
    };
    return {
      heading: column.heading.replace(' (s)', ''),
      width: grows ? 130 : Math.min(MAX_COLUMN_WIDTH, width + 22),
      grows,
      className: [
        !isText && 'number',
        isCode && 'code',
        (!column.heading || (column.key === 'module' && module >= 0)) && 'faint',
      ]
        .filter(Boolean)
        .join(' '),
      sort: depths || options.isListing ? undefined : sort,
      draw(index, cell) {
        const value = column.cells[shown[index]];
        if (column.kind === 'percent') return drawShare(cell, Number(value));
        cell.textContent = textOf(column, shown[index], unit);
        if (typeof value === 'string') cell.title = value;
        if (
          typeof value === 'string' &&
          column.layout === 'function' &&
          column.key !== 'function'
        ) {
          cell.onclick = (event) => {
            event.stopPropagation();
            openFunction(value, undefined);
          };
        }
        if (column.kind.endsWith('change') && !cellOf(table, 'within_noise', shown[index]))
          cell.style.color = `var(--${Number(value) > 0 ? 'danger' : 'accent'})`;
        if (depths && column === widest)
          cell.style.paddingLeft = `${8 + 12 * Number(depths[shown[index]])}px`;
      },
    };
  }

  arrange();
  const openRow = options.open ?? opener(table);
  const open = openRow && ((/** @type {number} */ index) => openRow(shown[index]));
  const view = grid({
    label: options.label,
    stateKey,
    columns: visible.map(gridColumn),
    rows: shown.length,
    start: options.start,
    open,
  });
  const search = (/** @type {string} */ text) => {
    wanted = text.toLowerCase();
    arrange();
    view.update(shown.length);
  };
  return { element: view.element, search };
}
