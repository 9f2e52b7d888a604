// The home screen: sessions, a form to record, and the folder's recordings and settings.

import { linkTo } from '../url.js';
import { sendCommand } from '../api.js';
import { card, el, setChildren, waitForPointerUp, renderMessage } from '../dom.js';
import { size } from '../units.js';
import { grid, textColumn } from '../widgets/grid.js';
import { processList } from './processes.js';
import { sessionBars } from './session.js';
import { settingsForm } from './settings.js';

/** @import {Folder, Process, Session} from '../types.js' */

/** @param {string} name */
const describeFile = (name) =>
  name.replace(/^history\/(.*)/, (_, folder) => `The history in ${folder || 'this folder'}`);

/** The screen without a recording. */
export function homeScreen() {
  const [path, left, right] = [el('span', 'faint cut'), el('div', 'stack'), el('div', 'stack')];
  const bars = sessionBars(true, () => poll());
  const header = el('header', 'row', el('span', 'brand', 'perftap'), path);
  const element = el(
    'div',
    'screen',
    header,
    bars.element,
    el('main', 'scroll', el('div', 'cards home', left, right)),
  );
  /** @type {ReturnType<typeof settingsForm> | undefined} */
  let form;
  const processes = processList((pid) => form?.choose(pid));
  let listed = '';

  /**
   * @param {Folder} folder
   * @param {Session[]} sessions
   */
  function showFolder({ recordings, settings }, sessions) {
    const when = (/** @type {number} */ row) =>
      sessions.some((it) => it.file === recordings[row].name)
        ? 'recording now'
        : new Date(recordings[row].modified * 1000).toLocaleString(undefined, {
            dateStyle: 'medium',
            timeStyle: 'short',
          });
    const recordingList = grid({
      label: 'Recordings',
      stateKey: 'recordings',
      rows: recordings.length,
      columns: [
        textColumn('File', 0, (row) => describeFile(recordings[row].name)),
        textColumn('Size', 90, (row) => size(recordings[row].bytes), 'number'),
        textColumn('Written', 180, when, 'number faint'),
      ],
      open: (row) => (location.hash = linkTo({ file: recordings[row].name })),
    });
    const summary = (/** @type {number} */ row) => {
      const { mode, event, all, targets, command } = settings[row].settings;
      return [mode, event, all && 'whole machine', targets?.join(', '), command?.join(' ')]
        .filter(Boolean)
        .join(' · ');
    };
    const settingsList = grid({
      label: 'Saved settings',
      stateKey: 'settings',
      rows: settings.length,
      columns: [
        textColumn('File', 0, (row) => settings[row].name),
        textColumn('Records', 0, summary, 'faint'),
      ],
      open: (row) => form?.load(settings[row].name, settings[row].settings),
    });
    const none = (/** @type {string} */ text) => el('p', 'faint', ...renderMessage(text));
    setChildren(
      right,
      card(
        'Recordings',
        recordings.length
          ? recordingList.element
          : none('None in this folder yet. Attach to a process, or run `perftap record` here.'),
      ),
      card(
        'Saved settings',
        settings.length
          ? settingsList.element
          : none('None yet. What you save here also works with `perftap record --config`.'),
      ),
    );
  }

  async function poll() {
    /** @type {[Folder, Session[], Process[]]} */
    const [folder, sessions, running] = await Promise.all(
      /** @type {const} */ ([
        sendCommand('folder'),
        sendCommand('sessions'),
        sendCommand('processes'),
      ]),
    );
    await waitForPointerUp();
    setChildren(path, folder.path);
    bars.update(sessions);
    processes.update(running, sessions);
    const now = JSON.stringify([folder, sessions.map((it) => it.file)]);
    if (now !== listed) showFolder(folder, sessions);
    listed = now;
  }

  async function show() {
    const [offer] = await Promise.all([sendCommand('choices'), poll()]);
    if (form) return;
    form = settingsForm(offer, processes, poll);
    setChildren(left, card('Record', form.element));
  }
  return { element, show, poll };
}
