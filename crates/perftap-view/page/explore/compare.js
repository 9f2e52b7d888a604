// This recording against another of the folder, or one of its periods against another.

import { navigate, parsePeriod, urlState } from '../url.js';
import { query, sendCommand } from '../api.js';
import { withTimesOfDay } from '../clock.js';
import { checkbox, choices, el, empty, errorMessage } from '../dom.js';
import { cellOf } from '../widgets/table.js';
import { describePeriod } from './filters.js';
import { flameOf } from './flame.js';
import { notes, wholeTable } from './reports.js';
import { Tree, zoomOf } from './tree.js';

/** @import {About, UrlState, Folder, Report, TreeResponse, View} from '../types.js' */

/** The chooser's value for a period, which no file can be called. */
const PERIOD = '/';

/**
 * @param {UrlState} state
 * @param {unknown} _
 * @param {About} about
 * @returns {Promise<View>}
 */
export async function compareView(state, _, about) {
  /** @type {Folder} */
  const folder = await sendCommand('folder');
  const others = folder.recordings.map((it) => it.name).filter((name) => name !== state.file);
  const [period, { by = 'function', compare }] = [parsePeriod(state.baseRange), state];
  const base = period ?? state.base;
  const onchange = () => navigate({ base: chooser.value, baseRange: undefined, zoom: undefined });
  /** @type {HTMLSelectElement} */
  const chooser = el(
    'select',
    { ariaLabel: 'Base', onchange },
    el('option', { value: '' }, 'Choose a recording…'),
    period && el('option', { value: PERIOD, selected: true }, describePeriod(period)),
    ...others.map((name) => el('option', { value: name, selected: name === base }, name)),
  );
  const toolbar = el(
    'div',
    'row toolbar wraps',
    el('label', '', 'Changes since', chooser),
    choices(
      { function: 'Functions', module: 'Modules', line: 'Lines', path: 'Flame graph' },
      by,
      (value) => navigate({ by: value, zoom: undefined }),
    ),
    by !== 'path' &&
      checkbox('With their calls', !!state.inclusive, (on) =>
        navigate({ inclusive: on ? '1' : undefined }),
      ),
  );
  const view =
    base && (!period || state.range)
      ? await query(state, { view: 'diff', base, by, inclusive: !!state.inclusive, compare }).then(
          (report) => {
            // Only the response says which of the two is the default.
            toolbar.append(
              choices(
                { absolute: 'Absolute', relative: 'Relative' },
                report.scaling?.compare ?? '',
                (value) => navigate({ compare: value, zoom: undefined }),
              ),
            );
            return by === 'path' ? flame(report, state, about) : table(report, about);
          },
          (error) => ({
            element: empty('These two cannot be compared', errorMessage(error)),
          }),
        )
      : { element: invitation(!!period, others.length > 0) };
  return { ...view, element: el('div', 'view', toolbar, view.element) };
}

/**
 * @param {boolean} hasBasePeriod
 * @param {boolean} hasOtherRecordings
 */
function invitation(hasBasePeriod, hasOtherRecordings) {
  if (hasBasePeriod)
    return empty('Select the time to compare with the base', 'Drag on the timeline.');
  const first = hasOtherRecordings
    ? 'Choose another recording'
    : 'Make a second recording in this folder';
  return empty(
    'Choose a base',
    `${first}, or select a time and click “Compare with another time”.`,
  );
}

/** @param {Report} report */
function sentences({ base, scaling, advice }) {
  const { baseRange, range, pid, tid } = urlState();
  const ofOtherRun = [
    range && 'The selected time is compared with all of it.',
    (pid || tid) && 'Its processes and threads are chosen by name.',
  ];
  const about = base && [
    `Base: ${withTimesOfDay(base.title)}.`,
    ...(baseRange ? [] : ofOtherRun),
    ...base.warnings,
  ];
  return [about?.filter(Boolean).join(' '), scaling?.sentence, ...advice].flatMap((it) =>
    it ? [it] : [],
  );
}

/**
 * @param {Report} report
 * @param {About} about
 */
const table = (report, about) =>
  wholeTable({ ...report, advice: sentences(report) }, about, { label: 'Changes' });

/**
 * A hash of each row's path, which stays the same under another filter.
 * @param {number[]} depths
 * @param {string[]} names
 */
function pathIds(depths, names) {
  const above = [1];
  return names.map((name, row) => {
    let hash = above[depths[row]];
    for (const character of `${name};`)
      hash = Math.imul(hash ^ character.charCodeAt(0), 0x01000193) >>> 0;
    return (above[depths[row] + 1] = hash || 1);
  });
}

/**
 * One flame graph of both runs, so that added and removed paths are both visible.
 * @param {Report} report
 * @param {UrlState} state
 * @param {About} about
 * @returns {View}
 */
function flame(report, state, about) {
  const [paths, base] = [report.tables[0], report.base?.total ?? 0];
  const functions = paths.columns.find((it) => it.key === 'function');
  const rows = [...(functions?.cells.keys() ?? [])];
  const number = (/** @type {string} */ key, /** @type {number} */ row) =>
    Number(cellOf(paths, key, row));
  const both = rows.map((row) => number('base', row) + number('new_scaled', row));
  const total = base + (report.scaling?.newTotal ?? 0);
  const all = [0, ...rows.map((row) => row + 1)];
  const depths = rows.map((row) => number('depth', row));
  /** @type {TreeResponse} */
  const nodes = {
    head: { ...report.head, total },
    id: [0, ...pathIds(depths, functions?.cells.map(String) ?? [])],
    name: all,
    depth: [0, ...depths.map((it) => it + 1)],
    legend: { more: 'Costs more now', less: 'Costs less', unknown: 'Within noise' },
    total: [total, ...both],
    own: all.map(() => 0),
    pooled: all.map(() => 0),
    names: all.map((node) =>
      node
        ? [`${functions?.short?.[node - 1]}`, `${functions?.cells[node - 1]}`, null, 'unknown']
        : ['all', 'all', null, 'unknown'],
    ),
    changes: [
      { base, verdict: 'noise' },
      ...rows.map((row) => ({
        base: number('base', row),
        verdict: `${cellOf(paths, 'verdict', row)}`,
      })),
    ],
  };
  const view = flameOf(new Tree(nodes, zoomOf(state)[0], false), state, about);
  const width = 'A frame is as wide as its cost in both runs together.';
  view.element.prepend(...notes([[...sentences(report), width].join(' ')]));
  return { ...view, head: report.head };
}
