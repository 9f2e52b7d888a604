// This recording against another of the folder.

import { go } from '../address.js';
import { ask, order } from '../api.js';
import { checkbox, choices, el, empty, explain } from '../dom.js';
import { wholeTable } from './reports.js';

/** @import {Address, Folder, Report, View} from '../types.js' */

/**
 * @param {Address} state
 * @returns {Promise<View>}
 */
export async function compareView(state) {
  /** @type {Folder} */
  const folder = await order('folder');
  const others = folder.recordings.map((it) => it.name).filter((name) => name !== state.file);
  if (!others.length)
    return {
      element: empty(
        'There is nothing to compare with',
        'Make a second recording in this folder, after a change.',
      ),
    };
  const { base = '', by = 'function' } = state;
  const options = others.map((name) =>
    el('option', { value: name, selected: name === base }, name),
  );
  const chooser = el(
    'select',
    { ariaLabel: 'Base', onchange: () => go({ base: chooser.value }) },
    el('option', { value: '' }, 'Choose a recording…'),
    ...options,
  );
  const toolbar = el(
    'div',
    'row toolbar',
    el('label', '', 'Changes since', chooser),
    choices({ function: 'Functions', module: 'Modules', line: 'Lines' }, by, (value) =>
      go({ by: value }),
    ),
    checkbox('With their calls', !!state.inclusive, (on) =>
      go({ inclusive: on ? '1' : undefined }),
    ),
  );
  const view = base
    ? await ask(state, { view: 'diff', base, by, inclusive: !!state.inclusive }).then(
        changes,
        (error) => ({
          element: empty('These two cannot be compared', explain(error)),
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
function changes(report) {
  const base = report.base
    ? [[`Base: ${report.base.title}.`, ...report.base.warnings].join(' ')]
    : [];
  return wholeTable({ ...report, advice: [...base, ...report.advice] }, { label: 'Changes' });
}
