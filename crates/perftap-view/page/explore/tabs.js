// The tabs. A new mode adds its own here; a view with a time axis takes the shared one.

import { isExport } from '../api.js';
import { lanesView } from '../concurrency/lanes.js';
import { chartView } from '../trace/chart.js';
import { callTree } from './calltree.js';
import { compareView } from './compare.js';
import { flameGraph } from './flame.js';
import { functionView } from './function.js';
import { reportView } from './reports.js';

/** @import {About, UrlState, View} from '../types.js' */
/** @import {Axis} from '../widgets/axis.js' */

/**
 * @typedef {object} Tab
 * @property {string} name Its name in the URL.
 * @property {string} label
 * @property {(state: UrlState, axis: Axis) => Promise<View>} view
 * @property {(about: About, state: UrlState) => boolean} [isOffered] Default: always offered.
 */

/**
 * @param {string} name
 * @param {string} label
 * @param {Tab['isOffered']} [isOffered]
 * @returns {Tab}
 */
const report = (name, label, isOffered) => ({
  name,
  label,
  view: reportView(name, label),
  isOffered,
});

/** @param {About} about */
const isConcurrency = (about) => about.mode === 'concurrency';

/** @param {About} about */
const isServedTrace = (about) => about.mode === 'trace' && !isExport;

/** @param {About} about */
const isMemory = (about) => about.mode === 'memory';

/** @param {About} about */
const isManaged = (about) => about.hasManagedHeap;

/** @type {Tab[]} The first is the default. */
export const TABS = [
  report('summary', 'Summary'),
  {
    name: 'lanes',
    label: 'Lanes',
    view: lanesView,
    isOffered: (about) => isConcurrency(about) && !isExport,
  },
  report('contention', 'Locks', isConcurrency),
  report('files', 'Files', isConcurrency),
  report('wakers', 'Wakers', isConcurrency),
  report('critical-path', 'Critical path', isConcurrency),
  { name: 'chart', label: 'Flame chart', view: chartView, isOffered: isServedTrace },
  report('statistics', 'Statistics', isServedTrace),
  report('skipped', 'Skipped', isServedTrace),
  report('types', 'Types', isManaged),
  report('generations', 'Generations', isManaged),
  report('collections', 'Collections', isManaged),
  report('allocations', 'Allocations', isMemory),
  report('lifetime', 'Lifetime', isMemory),
  report('growth', 'Growth', isMemory),
  { name: 'flame', label: 'Flame graph', view: flameGraph },
  { name: 'tree', label: 'Call tree', view: callTree },
  report('functions', 'Functions'),
  {
    name: 'function',
    label: 'Callers and source',
    view: functionView,
    isOffered: (_, state) => !!state.function,
  },
  report('modules', 'Modules'),
  report('processes', 'Processes'),
  report('threads', 'Threads'),
  report('marks', 'Marks'),
  report('events', 'Events', (about) => about.hasEvents && !isExport),
  { name: 'compare', label: 'Compare', view: compareView, isOffered: () => !isExport },
];
