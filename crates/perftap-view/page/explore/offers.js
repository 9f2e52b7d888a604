// Buttons for the follow-ups that a report's advice suggests.

import { isExport } from '../api.js';
import { button, el } from '../dom.js';
import { toTab } from '../links.js';
import { navigate } from '../url.js';

/** @import {About, Offer, UrlState} from '../types.js' */

/** @type {Record<string, [label: string, changes?: UrlState]>} By the view of `perftap report`. */
const VIEWS = {
  allocations: ['Allocations'],
  blocking: ['Where threads wait', { tab: 'tree', inverted: undefined }],
  calltree: ['Call tree', { tab: 'tree', inverted: undefined }],
  contention: ['Locks'],
  'critical-path': ['Critical path'],
  files: ['Files'],
  inverted: ['Callers', { tab: 'flame', inverted: '1' }],
  lifetime: ['Lifetimes'],
  'slow-calls': ['Slow calls'],
  statistics: ['Call statistics'],
  utilization: ['Cores', { tab: 'lanes', lanes: 'cores' }],
  'what-if': ['What a fix would gain'],
};

/**
 * Nothing, if the recording or the page lacks what it names.
 * @param {Offer} offer
 * @param {About} about
 * @returns {[label: string, changes: UrlState] | undefined}
 */
function resolve({ view, metric, compare }, about) {
  if (compare) return [`Compare ${compare} costs`, { compare }];
  const noun = about.metrics.find((it) => it.name === metric)?.noun;
  if (metric && !noun) return undefined;
  if (!view)
    return noun ? [`Flame graph of ${noun}`, { ...toTab('flame'), pageMetric: metric }] : undefined;
  const [label, changes] = VIEWS[view] ?? [];
  const isTree = ['flame', 'tree'].includes(`${changes?.tab}`);
  if (!label || !(about.views.includes(view) || (isExport && isTree))) return undefined;
  return [
    noun ? `${label}, by ${noun}` : label,
    { ...toTab(view), ...changes, pageMetric: metric },
  ];
}

/**
 * @param {Offer[]} offers
 * @param {About} about
 */
export function offerButtons(offers, about) {
  const resolved = new Map(offers.map((it) => resolve(it, about)).filter((it) => !!it));
  const buttons = [...resolved].map(([label, changes]) => button(label, () => navigate(changes)));
  return buttons.length > 0 && el('p', 'row offers', ...buttons);
}
