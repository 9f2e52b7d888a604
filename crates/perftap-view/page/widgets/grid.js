// A virtualized table: only the visible rows are in the DOM.

import { el, setChildren, onMounted } from '../dom.js';

const ROW = 24;
/** Rows that are drawn beyond the view, so that scrolling shows no gap. */
const OVERSCAN = 8;

/**
 * @typedef {object} GridColumn
 * @property {string} heading
 * @property {number} width In pixels.
 * @property {boolean} [grows] Whether it takes the room that is left.
 * @property {string} [className]
 * @property {(row: number, cell: HTMLElement) => void} draw
 * @property {() => 'ascending' | 'descending'} [sort]
 *
 * @typedef {object} GridOptions
 * @property {string} label
 * @property {string} stateKey
 *   Grids with the same key inherit each other's scroll position, cursor and focus.
 * @property {GridColumn[]} columns
 * @property {number} rows
 * @property {number} [start] The row to show first.
 * @property {number} [cursor] The row that is chosen at first.
 * @property {(row: number) => void} [open] On Enter, and on a click.
 * @property {(row: number) => void} [click] On a click instead; it then takes two to open.
 * @property {(key: string, row: number) => boolean} [press] Returns whether it has used a key.
 * @property {(row: number, element: HTMLElement) => void} [describe]
 */

/** @type {Map<string, {top: number, cursor: number, element: HTMLElement}>} */
const savedStates = new Map();

/**
 * @param {string} heading
 * @param {number} width 0 to fill the remaining width.
 * @param {(row: number) => string} text
 * @param {string} [className]
 * @returns {GridColumn}
 */
export const textColumn = (heading, width, text, className) => ({
  heading,
  width: width || 120,
  grows: !width,
  className,
  draw: (row, cell) => setChildren(cell, (cell.title = text(row))),
});

/** @param {GridOptions} options */
export function grid(options) {
  const { columns, open, click, stateKey } = options;
  let rows = options.rows;
  const headings = columns.map((column) => {
    const heading = el('div', {
      role: 'columnheader',
      className: column.className?.includes('number') ? 'number' : '',
    });
    const onclick = () => {
      for (const other of headings) other.ariaSort = null;
      heading.ariaSort = column.sort?.() ?? null;
    };
    setChildren(
      heading,
      column.sort && column.heading ? el('button', { onclick }, column.heading) : column.heading,
    );
    return heading;
  });
  const body = el('div', { role: 'rowgroup' });
  const element = el(
    'div',
    { className: 'grid', role: 'grid', tabIndex: 0, ariaLabel: options.label },
    el('div', { role: 'row' }, ...headings),
    body,
  );
  const track = (/** @type {GridColumn} */ it) =>
    it.grows ? `minmax(${it.width}px, 1fr)` : `${it.width}px`;
  element.style.setProperty('--columns', columns.map(track).join(' '));
  element.style.setProperty('--least', `${columns.reduce((sum, it) => sum + it.width, 0)}px`);

  const earlier = savedStates.get(stateKey);
  const hadFocus = earlier?.element === document.activeElement;
  const top = earlier?.top ?? Math.max(0, (options.start ?? 0) - 12) * ROW;
  const place = { top, cursor: earlier?.cursor ?? options.cursor ?? -1, element };
  savedStates.delete(stateKey);
  savedStates.set(stateKey, place);
  if (savedStates.size > 32) savedStates.delete([...savedStates.keys()][0]);

  let first = 0;
  function draw() {
    first = Math.max(0, Math.min(rows, Math.floor(place.top / ROW)) - OVERSCAN);
    const end = Math.min(rows, first + Math.ceil(innerHeight / ROW) + 2 * OVERSCAN);
    Object.assign(body.style, { height: `${rows * ROW}px`, paddingTop: `${first * ROW}px` });
    setChildren(body, ...Array.from({ length: end - first }, (_, index) => drawRow(first + index)));
    element.ariaRowCount = `${rows + 1}`;
    markCursor();
  }

  /** @param {number} row */
  function drawRow(row) {
    const cells = columns.map((column) => {
      const cell = el('div', { role: 'gridcell', className: column.className ?? '' });
      column.draw(row, cell);
      return cell;
    });
    const onclick = () => {
      place.cursor = row;
      markCursor();
      if (getSelection()?.isCollapsed !== false) (click ?? open)?.(row);
    };
    const ondblclick = () => click && open?.(row);
    const line = el(
      'div',
      {
        role: 'row',
        className: open && !click ? 'opens' : '',
        ariaRowIndex: `${row + 2}`,
        onclick,
        ondblclick,
      },
      ...cells,
    );
    options.describe?.(row, line);
    return line;
  }

  function markCursor() {
    [...body.children].forEach((line, index) => {
      line.ariaSelected = `${first + index === place.cursor}`;
      if (first + index === place.cursor) element.ariaActiveDescendantElement = line;
    });
  }

  /** @param {number} row */
  function moveTo(row) {
    place.cursor = Math.max(0, Math.min(rows - 1, row));
    const y = place.cursor * ROW;
    element.scrollTop = Math.min(
      y,
      Math.max(element.scrollTop, y + 2 * ROW - element.clientHeight),
    );
    markCursor();
  }

  element.onscroll = () => {
    place.top = element.scrollTop;
    draw();
  };
  element.onkeydown = (event) => {
    if (event.target !== element || event.altKey || !rows) return;
    const page = Math.floor(element.clientHeight / ROW) - 2;
    const step = {
      ArrowDown: 1,
      ArrowUp: -1,
      PageDown: page,
      PageUp: -page,
      End: rows,
      Home: -rows,
    }[event.key];
    if (step) moveTo(place.cursor + step);
    else if (place.cursor < 0 || place.cursor >= rows) return;
    else if (event.key === 'Enter') open?.(place.cursor);
    else if (!options.press?.(event.key, place.cursor)) return;
    event.preventDefault();
  };
  onMounted(element, () => {
    element.scrollTop = place.top;
    if (hadFocus && document.activeElement === document.body)
      element.focus({ preventScroll: true });
  });
  draw();

  /** @param {number} count The new number of rows. */
  const update = (count, cursor = place.cursor) => {
    [rows, place.cursor] = [count, cursor];
    draw();
  };
  return { element, update, moveTo, cursor: () => place.cursor };
}
