// The chips of the filters that are in force, and the buttons for the selected time.

import { isExport } from '../api.js';
import { button, el } from '../dom.js';
import { toTab } from '../links.js';
import { duration, moment } from '../units.js';
import { navigate, parsePeriod, urlState } from '../url.js';

/** @import {Child} from '../dom.js' */
/** @import {About, Period, UrlState} from '../types.js' */

/** The labels of the URL's filters, other than the time. */
const FILTERS = {
  label: 'Label',
  pid: 'Process',
  tid: 'Thread',
  module: 'Module',
  focus: 'Stacks with',
  leaf: 'Only',
  object: 'Waits for',
};

/** The changes that take every filter away. */
export const NO_FILTERS = Object.fromEntries(
  [...Object.keys(FILTERS), 'range', 'focusIn'].map((key) => [key, undefined]),
);

/** @param {UrlState} state */
export const hasFilters = (state) => Object.keys(NO_FILTERS).some((key) => state[key]);

/**
 * @param {UrlState} state
 * @param {About} about
 */
export const metricOf = ({ pageMetric, metric }, { metrics }) =>
  metrics.find((it) => it.name === (pageMetric ?? metric)) ?? metrics[0];

/** @param {Period} period */
export function describePeriod([from, to]) {
  const [start, end] = [from, to].map((it) => moment(it, (to - from) / 100));
  return `${start} to ${end} (${duration(to - from)})`;
}

/**
 * @param {string} key
 * @param {string} text
 */
const chip = (key, text) =>
  el(
    'button',
    {
      className: 'row chip',
      title: 'Take this filter away',
      onclick: () => navigate({ [key]: undefined, ...(key === 'focus' && { focusIn: undefined }) }),
    },
    el('span', 'cut', text),
    '×',
  );

/**
 * @param {About} about
 * @returns {Child[]}
 */
export function filterChips(about) {
  const state = urlState();
  const showAll =
    state.window && button('Show all time', () => navigate({ window: undefined }), 'action');
  if (isExport) {
    const fixed = { className: 'chip cut', title: 'This file was exported with this filter' };
    return [...(about.filters ?? []).map((it) => el('span', fixed, it)), showAll];
  }
  const [from, to] = (parsePeriod(state.range) ?? []).map((time) =>
    Math.min(time, about.period[1]),
  );
  const [isSelected, base] = [to > from, parsePeriod(state.baseRange)];
  const unused = metricOf(state, about).isOfWaits ? '' : ' (not in this metric)';
  const useAsBase = () =>
    navigate({ ...toTab('compare'), baseRange: state.range, base: undefined, range: undefined });
  return [
    base && chip('baseRange', `Base: ${describePeriod(base)}`),
    isSelected && chip('range', describePeriod([from, to])),
    ...Object.entries(FILTERS).map(
      ([key, label]) =>
        state[key] &&
        chip(key, `${label} ${state[key].replaceAll('\n', ', ')}${key === 'object' ? unused : ''}`),
    ),
    isSelected &&
      state.range !== state.window &&
      button('Zoom to the selection', () => navigate({ window: `${from}-${to}` }), 'action'),
    isSelected && !base && button('Compare with another time', useAsBase, 'action'),
    showAll,
  ];
}
