// The views that only show the server's tables.

import { query } from '../api.js';
import { card, el, empty, renderMessage } from '../dom.js';
import { count } from '../units.js';
import { tableView } from '../widgets/table.js';

/** @import {UrlState, Report, View} from '../types.js' */

/** The placeholder for a view without any cost. */
export const noDataPlaceholder = () =>
  empty(
    'Nothing was recorded here',
    'The program was idle or paused. Choose another time or metric, or take a filter away.',
  );

/**
 * Sentences above a table.
 * @param {string[]} sentences
 */
export const notes = (sentences) =>
  sentences.map((sentence) => el('p', 'advice', ...renderMessage(sentence)));

/**
 * A report with one table, which fills the view.
 * @param {Report} report
 * @param {Parameters<typeof tableView>[2]} options
 * @returns {View}
 */
export function wholeTable({ head, tables: [table], advice }, options) {
  if (!table?.rows)
    return {
      element: advice.length ? empty('Nothing to list', advice.join('\n')) : noDataPlaceholder(),
      head,
    };
  const { element, search } = tableView(table, head.unit, options);
  const sent = table.columns[0].cells.length;
  const cut =
    sent < table.rows
      ? [
          `These are the first ${count(sent)} of ${count(table.rows)} rows. ` +
            'Select a shorter time to see others.',
        ]
      : [];
  return { element: el('div', 'view', ...notes([...advice, ...cut]), element), head, search };
}

/**
 * A report with a card for each table.
 * @param {Report} report
 * @param {string} label
 * @param {boolean} inColumns
 * @returns {View}
 */
function cards({ head, tables, advice }, label, inColumns) {
  const filled = tables.filter((table) => table.rows > 0);
  if (!filled.length) return wholeTable({ head, base: null, tables, advice }, { label });
  const views = filled.map((table) =>
    tableView(table, head.unit, { label: table.title ?? label, isListing: inColumns }),
  );
  const all = filled.map((table, index) => card(table.title ?? label, views[index].element));
  const findings =
    advice.length > 0 && card('Advice', ...advice.map((it) => el('p', '', ...renderMessage(it))));
  if (findings) findings.classList.add('wide');
  const stacks = inColumns
    ? [0, 1].map((side) => all.filter((_, index) => index % 2 === side))
    : [all];
  const element = el(
    'div',
    'scroll',
    el(
      'div',
      'cards',
      findings,
      ...stacks.map((it) => el('div', inColumns ? 'stack' : 'stack wide', ...it)),
    ),
  );
  return { element, head, search: (text) => views.forEach((view) => view.search(text)) };
}

/**
 * Shows one of the views of `perftap report`.
 * @param {string} name
 * @param {string} label
 * @returns {(state: UrlState) => Promise<View>}
 */
export const reportView = (name, label) => async (state) => {
  /** @type {Report} */
  const report = await query(state, { view: 'report', name });
  return report.tables.length > 1
    ? cards(report, label, name === 'summary' && report.tables.some((it) => it.key === 'hot_path'))
    : wholeTable(report, { label });
};
