// The list of running processes, the busiest first.

import { grid, textColumn } from '../widgets/grid.js';

/** @import {Process, Session} from '../types.js' */

/** @param {(pid: number) => void} choose */
export function processList(choose) {
  /** @type {(Process & {hasEnded?: boolean})[]} */
  let all = [];
  let shown = all;
  let [wanted, attached] = ['', new Set()];
  /** @type {Map<string, string>} By pid. A chosen process may have left the list. */
  const names = new Map();
  const state = (/** @type {typeof all[number]} */ it) =>
    it.hasEnded ? 'ended' : attached.has(it.pid) ? 'attached' : it.may_attach ? '' : 'needs sudo';
  const details = (/** @type {Process} */ it) =>
    [it.container ?? it.unit, it.command].filter(Boolean).join(' · ');
  const list = grid({
    label: 'Processes',
    stateKey: `processes ${performance.now()}`,
    rows: 0,
    columns: [
      textColumn('Name', 115, (row) => shown[row].name),
      textColumn('PID', 70, (row) => `${shown[row].pid}`, 'number'),
      textColumn('User', 75, (row) => shown[row].user),
      textColumn('CPU', 65, (row) => `${shown[row].cpu_percent.toFixed(1)}%`, 'number'),
      textColumn('Command', 0, (row) => details(shown[row]), 'faint'),
      textColumn('State', 98, (row) => state(shown[row]), 'faint'),
    ],
    open(row) {
      names.set(`${shown[row].pid}`, shown[row].name);
      choose(shown[row].pid);
    },
  });

  function search(text = wanted) {
    const pidAtCursor = shown[list.cursor()]?.pid;
    wanted = text.trim().toLowerCase();
    shown = all.filter((it) =>
      [it.name, it.pid, it.user, details(it)].join('\n').toLowerCase().includes(wanted),
    );
    list.update(
      shown.length,
      shown.findIndex((it) => it.pid === pidAtCursor),
    );
  }

  /**
   * @param {Process[]} running The busiest first.
   * @param {Session[]} sessions
   */
  function update(running, sessions) {
    attached = new Set(sessions.flatMap((session) => session.processes?.map((it) => it.pid)));
    const [now, known] = [running, all].map((list) => new Map(list.map((it) => [it.pid, it])));
    // Rows must not move away from under the pointer.
    all = list.element.matches(':hover')
      ? [
          ...all.map((it) => now.get(it.pid) ?? { ...it, cpu_percent: 0, hasEnded: true }),
          ...running.filter((it) => !known.has(it.pid)),
        ]
      : running;
    search();
  }
  const nameOf = (/** @type {string} */ pid) =>
    all.find((it) => `${it.pid}` === pid)?.name ?? names.get(pid);
  return { element: list.element, search, update, nameOf };
}
