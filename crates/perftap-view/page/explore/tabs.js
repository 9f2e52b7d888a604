// The tabs. A view with a time axis takes the shared one.

import { isExport } from '../api.js';
import { lanesView } from '../concurrency/lanes.js';
import { chartView } from '../trace/chart.js';
import { callTree } from './calltree.js';
import { compareView } from './compare.js';
import { flameGraph } from './flame.js';
import { functionView } from './function.js';
import { heatMapView } from './heatmap.js';
import { reportView } from './reports.js';

/** @import {About, UrlState, View} from '../types.js' */
/** @import {Axis} from '../widgets/axis.js' */

/**
 * @typedef {object} Tab
 * @property {string} name Its name in the URL.
 * @property {string} label
 * @property {(state: UrlState, axis: Axis, about: About) => Promise<View>} view
 * @property {(about: About, state: UrlState) => boolean} [isOffered] Default: always offered.
 */

/**
 * A tab for a view of `perftap report`, offered where the server says that it applies.
 * @param {string} name
 * @param {string} label
 * @returns {Tab}
 */
const report = (name, label) => ({
  name,
  label,
  view: reportView(name, label),
  isOffered: (about) => about.views.includes(name),
});

/** @type {Tab[]} The first is the default. */
export const TABS = [
  report('summary', 'Summary'),
  {
    name: 'lanes',
    label: 'Lanes',
    view: lanesView,
    isOffered: (about) => about.hasWaits && !isExport,
  },
  report('what-if', 'What if'),
  report('contention', 'Locks'),
  report('files', 'Files'),
  report('wakers', 'Wakers'),
  report('critical-path', 'Critical path'),
  {
    name: 'chart',
    label: 'Flame chart',
    view: chartView,
    isOffered: (about) => about.hasCalls && !isExport,
  },
  report('statistics', 'Statistics'),
  report('skipped', 'Skipped'),
  report('exceptions', 'Exceptions'),
  report('types', 'Types'),
  report('generations', 'Generations'),
  report('collections', 'Collections'),
  report('allocations', 'Allocations'),
  report('lifetime', 'Lifetime'),
  report('growth', 'Growth'),
  { name: 'flame', label: 'Flame graph', view: flameGraph },
  { name: 'tree', label: 'Call tree', view: callTree },
  report('functions', 'Functions'),
  {
    name: 'function',
    label: 'Callers and source',
    view: functionView,
    isOffered: (_, state) => !!state.function,
  },
  {
    name: 'heat-map',
    label: 'Heat map',
    view: heatMapView,
    isOffered: (about) => about.hasTimes && !isExport,
  },
  report('slow-calls', 'Slow calls'),
  report('modules', 'Modules'),
  report('labels', 'Labels'),
  report('processes', 'Processes'),
  report('threads', 'Threads'),
  report('marks', 'Marks'),
  report('spans', 'Spans'),
  report('events', 'Events'),
  { name: 'compare', label: 'Compare', view: compareView, isOffered: () => !isExport },
];
