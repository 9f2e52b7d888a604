// The home screen: sessions, a form to record, and the folder's recordings and settings.

import { linkTo } from '../url.js';
import { sendCommand } from '../api.js';
import { card, el, setChildren, waitForPointerUp, renderMessage } from '../dom.js';
import { size } from '../units.js';
import { grid } from '../widgets/grid.js';
import { sessionBars } from './session.js';
import { settingsForm } from './settings.js';

/** @import {Folder, Process, Session} from '../types.js' */
/** @import {GridColumn} from '../widgets/grid.js' */

/**
 * @param {string} heading
 * @param {number} width 0 to fill the remaining width.
 * @param {(row: number) => string} text
 * @param {string} [className]
 * @returns {GridColumn}
 */
const column = (heading, width, text, className) => ({
  heading,
  width: width || 120,
  grows: !width,
  className,
  draw: (row, cell) => setChildren(cell, (cell.title = text(row))),
});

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
        column('File', 0, (row) => recordings[row].name),
        column('Size', 90, (row) => size(recordings[row].bytes), 'number'),
        column('Written', 180, when, 'number faint'),
      ],
      open: (row) => (location.hash = linkTo({ file: recordings[row].name })),
    });
    const summary = (/** @type {number} */ row) => {
      const { mode, event, targets, command } = settings[row].settings;
      return [mode, event, targets?.join(', '), command?.join(' ')].filter(Boolean).join(' · ');
    };
    const settingsList = grid({
      label: 'Saved settings',
      stateKey: 'settings',
      rows: settings.length,
      columns: [
        column('File', 0, (row) => settings[row].name),
        column('Records', 0, summary, 'faint'),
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

/** @param {(pid: number) => void} choose */
function processList(choose) {
  /** @type {Process[]} */
  let all = [];
  let shown = all;
  let [wanted, attached] = ['', new Set()];
  const state = (/** @type {Process} */ it) =>
    attached.has(it.pid) ? 'attached' : it.may_attach ? '' : 'needs sudo';
  const list = grid({
    label: 'Processes',
    stateKey: `processes ${performance.now()}`,
    rows: 0,
    columns: [
      column('Name', 0, (row) => shown[row].name),
      column('PID', 80, (row) => `${shown[row].pid}`, 'number'),
      column('User', 100, (row) => shown[row].user),
      column('CPU', 70, (row) => `${shown[row].cpu_percent.toFixed(1)}%`, 'number'),
      column('State', 95, (row) => state(shown[row]), 'faint'),
    ],
    open: (row) => choose(shown[row].pid),
  });

  function search(text = wanted) {
    wanted = text.trim().toLowerCase();
    shown = all.filter((it) => `${it.name}\n${it.pid}\n${it.user}`.toLowerCase().includes(wanted));
    list.update(shown.length);
  }

  /**
   * @param {Process[]} running The busiest first.
   * @param {Session[]} sessions
   */
  function update(running, sessions) {
    attached = new Set(sessions.flatMap((session) => session.processes.map((it) => it.pid)));
    const now = new Map(running.map((it) => [it.pid, it]));
    // Rows must not move away from under the pointer, or from the cursor.
    const isInUse = list.element.matches(':hover') || (list.cursor() >= 0 && all.length > 0);
    const known = new Set(all.map((it) => it.pid));
    const ended = (/** @type {Process} */ it) => ({
      ...it,
      cpu_percent: 0,
      name: it.name.replace(/( \(ended\))?$/, ' (ended)'),
    });
    all = isInUse
      ? [
          ...all.map((it) => now.get(it.pid) ?? ended(it)),
          ...running.filter((it) => !known.has(it.pid)),
        ]
      : running;
    search();
  }
  const nameOf = (/** @type {string} */ pid) => all.find((it) => `${it.pid}` === pid)?.name;
  return { element: list.element, search, update, nameOf };
}
