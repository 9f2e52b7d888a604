// The views that only show the server's tables.

import { query } from '../api.js';
import { button, card, el, empty, renderMessage } from '../dom.js';
import { count } from '../units.js';
import { navigate, urlState } from '../url.js';
import { tableView } from '../widgets/table.js';
import { hasFilters, metricOf, NO_FILTERS } from './filters.js';
import { offerButtons } from './offers.js';

/** @import {About, Head, UrlState, Report, View} from '../types.js' */

/**
 * The placeholder for a view without any row, which says why it has none.
 * @param {Head} head
 * @param {About} about
 * @param {string[]} [reasons] Those that the server knows.
 */
export function noDataPlaceholder(head, about, reasons = []) {
  const isFiltered = hasFilters(urlState());
  const { noun } = metricOf({ metric: head.metric }, about);
  const other = about.metrics.length > 1 ? ' Another metric may have some.' : '';
  const reason = isFiltered
    ? 'The filters above leave nothing for this view.'
    : head.total
      ? 'The recording has nothing for this view.'
      : `The recording has no ${noun}.${other}`;
  return empty(
    'Nothing to show',
    (reasons.length ? reasons : [reason]).join('\n'),
    isFiltered && button('Take the filters away', () => navigate(NO_FILTERS)),
  );
}

/**
 * Sentences above a table.
 * @param {string[]} sentences
 */
export const notes = (sentences) =>
  sentences.map((sentence) => el('p', 'advice', ...renderMessage(sentence)));

/**
 * A report with one table, which fills the view.
 * @param {Report} report
 * @param {About} about
 * @param {Parameters<typeof tableView>[2]} options
 * @returns {View}
 */
export function wholeTable({ head, tables: [table], advice, offers }, about, options) {
  if (!table?.rows) return { element: noDataPlaceholder(head, about, advice), head };
  const { element, search } = tableView(table, head.unit, options);
  const sent = table.columns[0].cells.length;
  const cut =
    sent < table.rows
      ? [
          `These are the first ${count(sent)} of ${count(table.rows)} rows. ` +
            'Select a shorter time to see others.',
        ]
      : [];
  return {
    element: el('div', 'view', ...notes([...advice, ...cut]), offerButtons(offers, about), element),
    head,
    search,
  };
}

/**
 * A report with a card for each table.
 * @param {Report} report
 * @param {About} about
 * @param {string} label
 * @param {boolean} inColumns
 * @returns {View}
 */
function cards({ head, tables, advice, offers }, about, label, inColumns) {
  const filled = tables.filter((table) => table.rows > 0);
  if (!filled.length) return { element: noDataPlaceholder(head, about, advice), head };
  const views = filled.map((table) =>
    tableView(table, head.unit, { label: table.title ?? label, isListing: inColumns }),
  );
  const all = filled.map((table, index) => card(table.title ?? label, views[index].element));
  const [sentences, buttons] = [
    advice.map((it) => el('p', '', ...renderMessage(it))),
    offerButtons(offers, about),
  ];
  const findings = (sentences.length > 0 || buttons) && card('Advice', ...sentences, buttons);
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
 * @returns {(state: UrlState, axis: unknown, about: About) => Promise<View>}
 */
export const reportView = (name, label) => async (state, _, about) => {
  /** @type {Report} */
  const report = await query(state, { view: 'report', name, subject: state.subject });
  const { tables } = report;
  // The title of the slow calls says whose they are.
  return tables.length > 1 || name === 'slow-calls'
    ? cards(report, about, label, name === 'summary' && tables.some((it) => it.key === 'hot_path'))
    : wholeTable(report, about, { label });
};
