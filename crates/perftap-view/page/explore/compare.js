// This recording against another of the folder.

import { navigate } from '../url.js';
import { query, sendCommand } from '../api.js';
import { checkbox, choices, el, empty, errorMessage } from '../dom.js';
import { cellOf } from '../widgets/table.js';
import { flameOf } from './flame.js';
import { notes, wholeTable } from './reports.js';
import { Tree, zoomOf } from './tree.js';

/** @import {UrlState, Folder, Report, TreeResponse, View} from '../types.js' */

/**
 * @param {UrlState} state
 * @returns {Promise<View>}
 */
export async function compareView(state) {
  /** @type {Folder} */
  const folder = await sendCommand('folder');
  const others = folder.recordings.map((it) => it.name).filter((name) => name !== state.file);
  if (!others.length)
    return {
      element: empty(
        'There is nothing to compare with',
        'Make a second recording in this folder, after a change.',
      ),
    };
  const { base = '', by = 'function', compare } = state;
  const options = others.map((name) =>
    el('option', { value: name, selected: name === base }, name),
  );
  const chooser = el(
    'select',
    { ariaLabel: 'Base', onchange: () => navigate({ base: chooser.value, zoom: undefined }) },
    el('option', { value: '' }, 'Choose a recording…'),
    ...options,
  );
  const toolbar = el(
    'div',
    'row toolbar',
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
  const view = base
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
          return by === 'path' ? flame(report, state) : table(report);
        },
        (error) => ({
          element: empty('These two cannot be compared', errorMessage(error)),
        }),
      )
    : {
        element: empty(
          'Choose the recording to compare with',
          'Both are taken whole, whatever time or thread is selected.',
        ),
      };
  return { ...view, element: el('div', 'view', toolbar, view.element) };
}

/** @param {Report} report */
const sentences = ({ base, scaling, advice }) => [
  ...(base ? [[`Base: ${base.title}.`, ...base.warnings].join(' ')] : []),
  ...(scaling ? [scaling.sentence] : []),
  ...advice,
];

/** @param {Report} report */
const table = (report) =>
  wholeTable({ ...report, advice: sentences(report) }, { label: 'Changes' });

/**
 * One flame graph of both runs, so that added and removed paths are both visible.
 * @param {Report} report
 * @param {UrlState} state
 * @returns {View}
 */
function flame(report, state) {
  const [paths, base] = [report.tables[0], report.base?.total ?? 0];
  const functions = paths.columns.find((it) => it.key === 'function');
  const rows = [...(functions?.cells.keys() ?? [])];
  const number = (/** @type {string} */ key, /** @type {number} */ row) =>
    Number(cellOf(paths, key, row));
  const both = rows.map((row) => number('base', row) + number('new_scaled', row));
  const total = base + (report.scaling?.newTotal ?? 0);
  const id = [0, ...rows.map((row) => row + 1)];
  /** @type {TreeResponse} */
  const nodes = {
    head: { ...report.head, total },
    id,
    name: id,
    depth: [0, ...rows.map((row) => number('depth', row) + 1)],
    total: [total, ...both],
    own: id.map(() => 0),
    pooled: id.map(() => 0),
    names: id.map((node) =>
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
  const view = flameOf(new Tree(nodes, zoomOf(state)[0], false), state);
  const width = 'A frame is as wide as its cost in both runs together.';
  view.element.prepend(...notes([[...sentences(report), width].join(' ')]));
  return { ...view, head: report.head };
}
