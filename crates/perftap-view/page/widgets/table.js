// Shows any report table, with sorting and search. Clicking a row opens what it names.

import { urlState } from '../url.js';
import { el, setChildren } from '../dom.js';
import { canFollow, follow } from '../links.js';
import { cost, count, decimal, duration, moment, percent, size } from '../units.js';
import { widthOf } from './canvas.js';
import { grid } from './grid.js';

/** @import {Cell, Column, Table, Unit} from '../types.js' */
/** @import {GridColumn} from './grid.js' */

const TEXT_KINDS = ['text', 'address', 'flag'];
/** No column but the one that grows is wider than this, in pixels. */
const MAX_COLUMN_WIDTH = 220;
/** Of a character of code, in pixels, or a little more. */
const CHARACTER_WIDTH = 7.3;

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
 * Where a cell leads, if anywhere.
 * @param {Column | undefined} column
 * @param {number} row
 */
function linkOf(column, row) {
  const link = column?.links?.[row];
  const whole = link && (link.tab ? link : { function: `${column.cells[row]}`, ...link });
  return whole && canFollow(whole) ? whole : undefined;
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
  const value = column.short?.[row] || column.cells[row];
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
 * In pixels. Code is never cut off: its table scrolls.
 * @param {Column} column
 */
const longestLine = ({ cells }) =>
  Math.ceil(
    cells.reduce((/** @type {number} */ most, it) => Math.max(most, `${it}`.length), 0) *
      CHARACTER_WIDTH,
  ) + 16;

/**
 * @param {Cell} a
 * @param {Cell} b
 */
const compare = (a, b) => (a === b ? 0 : a === null || (b !== null && a < b) ? -1 : 1);

/**
 * @param {Table} table
 * @param {Unit} unit
 * @param {{label: string, rows?: number[], without?: string[], start?: number,
 *   cursor?: number, isListing?: boolean}} options
 *   Only these `rows`, and `without` these columns. A listing keeps its order.
 */
export function tableView(table, unit, options) {
  const stateKey = [urlState().file, urlState().function, options.label, options.cursor].join('\n');
  const ofRows = table.columns.find((it) => it.linksRows);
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
      width: grows
        ? Math.max(130, column.layout === 'code' ? longestLine(column) : 0)
        : Math.min(MAX_COLUMN_WIDTH, width + 22),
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
        const link = column === ofRows ? undefined : linkOf(column, shown[index]);
        if (link && cell.textContent) {
          const onclick = (/** @type {Event} */ event) => {
            event.stopPropagation();
            follow(link);
          };
          setChildren(cell, el('button', { className: 'link', onclick }, cell.textContent));
        }
        if (column.kind.endsWith('change') && !cellOf(table, 'within_noise', shown[index]))
          cell.style.color = `var(--${Number(value) > 0 ? 'danger' : 'accent'})`;
        if (depths && column === widest)
          cell.style.paddingLeft = `${8 + 12 * Number(depths[shown[index]])}px`;
      },
    };
  }

  arrange();
  const view = grid({
    label: options.label,
    stateKey,
    columns: visible.map(gridColumn),
    rows: shown.length,
    start: options.start,
    cursor: options.cursor,
    open(index) {
      const link = linkOf(ofRows, shown[index]);
      if (link) follow(link);
    },
    describe: (index, row) => row.classList.toggle('opens', !!linkOf(ofRows, shown[index])),
  });
  const noMatch = el('p', { className: 'advice', role: 'status', hidden: true });
  view.element.append(noMatch);
  const search = (/** @type {string} */ text) => {
    wanted = text.toLowerCase();
    arrange();
    view.update(shown.length);
    setChildren(noMatch, `No row has “${text}”, which is in the search box.`);
    noMatch.hidden = shown.length > 0;
  };
  return { element: view.element, search };
}
