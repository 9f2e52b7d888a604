// One function: its callers and callees beside its source or its machine code.

import { navigate } from '../url.js';
import { query, isExport } from '../api.js';
import { button, card, choices, el, empty, errorMessage, renderMessage } from '../dom.js';
import { follow } from '../links.js';
import { cost, percent } from '../units.js';
import { cellOf, tableView } from '../widgets/table.js';
import { wholeTable } from './reports.js';

/** @import {About, UrlState, Report, View} from '../types.js' */

/**
 * @param {UrlState} state
 * @param {unknown} _
 * @param {About} about
 * @returns {Promise<View>}
 */
export async function functionView(state, _, about) {
  if (!state.function)
    return {
      element: empty(
        'No function is chosen',
        'Click one in the summary or in the list of functions.',
      ),
    };
  const which = { function: state.function, module: state.in };
  const kind = state.code === 'asm' ? 'asm' : 'source';
  /** @type {[Report | undefined, View]} */
  const [callers, code] = await Promise.all([
    isExport ? undefined : query(state, { view: 'callers', ...which }),
    query(state, { view: kind, ...which }).then(
      (report) => listing(report, about, kind, Number(state.line)),
      (error) => ({ element: empty('This code cannot be shown', errorMessage(error)) }),
    ),
  ]);
  const toolbar = el(
    'div',
    'row toolbar',
    el('h2', { className: 'cut', title: state.function }, state.function),
    el('span', 'faint cut', state.in),
    el('span', 'grow'),
    !isExport &&
      button('Only stacks with it', () =>
        follow({ focus: state.function, focusIn: state.in, tab: 'flame' }),
      ),
    about.hasCalls &&
      !isExport &&
      button('Slowest calls', () => follow({ tab: 'slow-calls', subject: state.function })),
    !isExport &&
      choices({ source: 'Source', asm: 'Assembly' }, kind, (value) => navigate({ code: value })),
  );
  const body = el('div', 'split', callers && callersAndCallees(callers), code.element);
  return {
    element: el('div', 'view', toolbar, body),
    head: callers?.head ?? code.head,
    search: code.search,
  };
}

/**
 * Source or machine code, scrolled to a line that was clicked, or else to its costliest.
 * @param {Report} report
 * @param {About} about
 * @param {string} kind
 * @param {number} line
 */
function listing(report, about, kind, line) {
  const [totals, lines] = ['total', 'line'].map(
    (key) => report.tables[0].columns.find((it) => it.key === key)?.cells.map(Number) ?? [],
  );
  const cursor = lines.findIndex((it, row) => it === line && totals[row] > 0);
  const costliest = totals.indexOf(totals.reduce((most, it) => Math.max(most, it), 0));
  return wholeTable(report, about, {
    label: kind === 'asm' ? 'Assembly' : 'Source',
    start: cursor < 0 ? costliest : cursor,
    cursor,
    isListing: true,
    without: ['self'],
  });
}

/** @param {Report} report */
function callersAndCallees({ head, advice, tables: [table] }) {
  const related = (/** @type {string} */ relation) =>
    [...table.columns[0].cells.keys()].filter((row) => cellOf(table, 'relation', row) === relation);
  const group = (
    /** @type {string} */ relation,
    /** @type {string} */ label,
    /** @type {string} */ none,
  ) => {
    const options = {
      label,
      rows: related(relation),
      without: ['relation', 'self', 'self_percent'],
    };
    return card(
      label,
      options.rows.length ? tableView(table, head.unit, options).element : el('p', 'faint', none),
    );
  };
  const amount = (/** @type {string} */ key) => {
    const sum = related('function').reduce((sum, row) => sum + Number(cellOf(table, key, row)), 0);
    return el('b', '', `${cost(sum, head.unit)} (${percent((100 * sum) / (head.total || 1))})`);
  };
  return el(
    'aside',
    'stack',
    el(
      'p',
      '',
      'It costs ',
      amount('total'),
      ' in all, of which ',
      amount('self'),
      ' is its own work.',
    ),
    ...advice.map((sentence) => el('p', 'faint', ...renderMessage(sentence))),
    group('caller', 'Called by', 'No caller was recorded.'),
    group('callee', 'Calls', 'No call was recorded.'),
  );
}
