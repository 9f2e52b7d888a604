// A bar for each running session, with its controls.

import { linkTo } from '../url.js';
import { sendCommand } from '../api.js';
import { button, el, errorMessage, setChildren, renderMessage, swatch } from '../dom.js';
import { count, duration, size } from '../units.js';
import { confirm } from '../widgets/dialog.js';

/** @import {Session} from '../types.js' */

/**
 * Bars are reused across updates, since the user may be typing in one.
 * @param {boolean} withLinks Whether they lead to their recordings.
 * @param {() => Promise<void>} refresh Called when a command has changed a session.
 */
export function sessionBars(withLinks, refresh) {
  const element = el('div', '');
  /** @type {Map<string, ReturnType<typeof sessionBar>>} By id: a later session may have the name. */
  const bars = new Map();

  /** @param {Session[]} sessions */
  function update(sessions) {
    const byId = new Map(sessions.map((it) => [it.id ?? it.session, it]));
    for (const [id, bar] of bars) {
      if (byId.has(id)) continue;
      bar.remove();
      bars.delete(id);
    }
    for (const [id, session] of byId) {
      const bar = bars.get(id) ?? sessionBar(session, withLinks, refresh);
      if (!bars.has(id)) element.append(bar.element);
      bars.set(id, bar);
      bar.update(session);
    }
  }
  // The second click of a double one may fall on the bar that has taken the place of the first.
  element.addEventListener('click', (event) => event.detail > 1 && event.stopPropagation(), true);
  return { element, update };
}

/**
 * @param {{pid: number, name: string}[]} processes
 * @param {number} limit
 */
function listed(processes, limit) {
  const names = processes
    .slice(0, limit)
    .map(({ name, pid }) => `${name} (${pid})`)
    .join(', ');
  const more = processes.length - limit;
  return more > 0 ? `${names} and ${more} more` : names || 'no process';
}

/**
 * Collection may be off for the session, or for each of its processes.
 * @param {Session} session
 */
const isPaused = ({ paused, processes = [] }) =>
  paused || (processes.length > 0 && processes.every((it) => it.paused));

/** @param {Session} session */
function stateOf(session) {
  if (session.is_silent) return 'Not answering';
  return isPaused(session) ? 'Paused' : session.processes?.length ? 'Recording' : 'Waiting';
}

/**
 * @param {Session} session
 * @param {boolean} withLink
 * @param {() => Promise<void>} refresh
 */
function sessionBar(session, withLink, refresh) {
  const [state, figures, failure] = [
    el('span', { className: 'state', role: 'status' }),
    el('span', 'grow cut'),
    el('p', { className: 'error', role: 'alert' }),
  ];
  const [watch, ended] = [linkTo({ file: session.file ?? undefined }), new AbortController()];
  const command = (/** @type {string} */ name, /** @type {object} */ details = {}) =>
    sendCommand(name, { session: { name: session.session, id: session.id }, ...details });
  const showError = (/** @type {unknown} */ error) => setChildren(failure, errorMessage(error));

  /**
   * @param {string} name
   * @param {object} [details]
   */
  async function send(name, details) {
    try {
      await command(name, details);
      setChildren(failure);
      const isEnd = ['stop', 'detach', 'terminate'].includes(name);
      if (withLink && session.file && isEnd) location.hash = watch;
      else await refresh();
    } catch (error) {
      showError(error);
    }
  }

  async function terminate() {
    const names = listed(await command('list-terminated'), 10);
    const text = `This ends the recording and sends SIGTERM to ${names}. Stop leaves the program running.`;
    if (await confirm('Terminate the program?', text, 'Terminate', ended.signal))
      await send('terminate');
  }

  function pauseOrResume() {
    const { processes = [] } = session;
    const pids = processes.every((it) => it.paused) ? processes.map((it) => it.pid) : [];
    return isPaused(session) ? send('resume', { pids }) : send('pause');
  }

  const text = el('input', { placeholder: 'Name this moment', ariaLabel: 'Mark text' });
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    send('mark', { text: text.value });
    text.value = '';
  };
  const pause = button('', pauseOrResume);
  const detach = Object.assign(
    button('Detach', () => send('detach')),
    { title: 'Let go of the program, which runs on' },
  );
  const stop = Object.assign(
    button('Stop', () => send('stop'), 'primary'),
    { title: 'End the recording; the program runs on' },
  );
  const controls = el(
    'fieldset',
    'row',
    el('form', { className: 'row', onsubmit }, text, el('button', '', 'Mark')),
    pause,
    detach,
    stop,
    button('Terminate…', () => terminate().catch(showError), 'danger'),
  );
  const elsewhere =
    `It records to another folder, ` + `so open it with \`perftap view ${session.output}\`.`;
  const element = el(
    'section',
    { className: 'row session', ariaLabel: `Session ${session.session}` },
    state,
    figures,
    withLink && session.file && el('a', { href: watch }, 'Watch'),
    controls,
    session.output && !session.file && el('p', 'faint', ...renderMessage(elsewhere)),
    failure,
  );

  /** @param {Session} now */
  function update(now) {
    session = now;
    const { processes = [], elapsed_ns = 0, samples = 0, bytes = 0 } = now;
    const word = stateOf(now);
    if (state.textContent !== word) {
      setChildren(state, swatch(word === 'Recording' ? 'danger' : 'unknown'), word);
      setChildren(pause, isPaused(now) ? 'Resume' : 'Pause');
    }
    const paused = word === 'Recording' ? processes.filter((it) => it.paused).length : 0;
    const facts = now.is_silent
      ? ['if it has been suspended, let it continue']
      : [
          paused && `${paused} paused`,
          duration(elapsed_ns),
          `${count(samples)} ${now.unit}`,
          size(bytes),
        ];
    const details = [...facts, `session ${now.session}`].filter(Boolean).join(' · ');
    setChildren(figures, now.id && `${listed(processes, 3)} · `, el('span', 'faint', details));
    controls.disabled = now.is_silent;
    detach.disabled = !processes.length;
  }

  function remove() {
    element.remove();
    ended.abort();
  }
  return { element, update, remove };
}
