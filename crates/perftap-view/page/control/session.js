// A bar for each running session, with its controls.

import { linkTo } from '../url.js';
import { sendCommand } from '../api.js';
import { button, el, errorMessage, setChildren, renderMessage, swatch } from '../dom.js';
import { count, duration, size } from '../units.js';

/** @import {Session} from '../types.js' */

/**
 * Bars are reused across updates, since the user may be typing in one.
 * @param {boolean} withLinks Whether they lead to their recordings.
 * @param {() => Promise<void>} refresh Called when a command has changed a session.
 */
export function sessionBars(withLinks, refresh) {
  const element = el('div', '');
  /** @type {Map<string, ReturnType<typeof sessionBar>>} */
  const bars = new Map();

  /** @param {Session[]} sessions */
  function update(sessions) {
    for (const [name, bar] of bars) {
      if (sessions.some((it) => it.session === name)) continue;
      bar.element.remove();
      bars.delete(name);
    }
    for (const session of sessions) {
      const bar = bars.get(session.session) ?? sessionBar(session, withLinks, refresh);
      if (!bars.has(session.session)) element.append(bar.element);
      bars.set(session.session, bar);
      bar.update(session);
    }
  }
  return { element, update };
}

/** @param {Session} session */
function targets({ processes }) {
  const names = processes
    .slice(0, 3)
    .map(({ name, pid }) => `${name} (${pid})`)
    .join(', ');
  return processes.length > 3 ? `${names} and ${processes.length - 3} more` : names || 'no process';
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
  const watch = linkTo({ file: session.file ?? undefined });

  /**
   * @param {string} name
   * @param {object} [details]
   */
  async function send(name, details) {
    try {
      await sendCommand(name, { session: session.session, ...details });
      setChildren(failure);
      if (withLink && session.file && ['stop', 'detach'].includes(name)) location.hash = watch;
      else await refresh();
    } catch (error) {
      setChildren(failure, errorMessage(error));
    }
  }

  function confirmTermination() {
    const terminate = () => {
      dialog.close();
      send('stop', { terminate: true });
    };
    const buttons = el(
      'div',
      'row',
      button('Cancel', () => dialog.close()),
      button('Terminate', terminate, 'danger'),
    );
    const warning = el(
      'p',
      '',
      `This ends the recording and sends SIGTERM to ${targets(session)}. ` +
        'Stop leaves the program running.',
    );
    /** @type {HTMLDialogElement} */
    const dialog = el(
      'dialog',
      { onclose: () => dialog.remove() },
      el('div', 'stack', el('h1', '', 'Terminate the program?'), warning, buttons),
    );
    document.body.append(dialog);
    dialog.showModal();
  }

  const text = el('input', { placeholder: 'Name this moment', ariaLabel: 'Mark text' });
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    send('mark', { text: text.value });
    text.value = '';
  };
  const pause = button('', () => send('switch', { on: session.paused }));
  const detach = Object.assign(
    button('Detach', () => send('detach')),
    { title: 'Let go of the program, which runs on' },
  );
  const stop = Object.assign(
    button('Stop', () => send('stop', { terminate: false }), 'primary'),
    { title: 'End the recording; the program runs on' },
  );
  const elsewhere =
    `It records to another folder, ` + `so open it with \`perftap view ${session.output}\`.`;
  const element = el(
    'section',
    { className: 'row session', ariaLabel: `Session ${session.session}` },
    state,
    figures,
    withLink && session.file && el('a', { href: watch }, 'Watch'),
    el('form', { className: 'row', onsubmit }, text, el('button', '', 'Mark')),
    pause,
    detach,
    stop,
    button('Terminate…', confirmTermination, 'danger'),
    !session.file && el('p', 'faint', ...renderMessage(elsewhere)),
    failure,
  );

  /** @param {Session} now */
  function update(now) {
    session = now;
    const word = now.paused ? 'Paused' : now.processes.length ? 'Recording' : 'Waiting';
    if (state.textContent !== word) {
      setChildren(state, swatch(word === 'Recording' ? 'danger' : 'unknown'), word);
      setChildren(pause, now.paused ? 'Resume' : 'Pause');
    }
    const facts = [
      duration(now.elapsed_ns),
      `${count(now.samples)} ${now.unit}`,
      size(now.bytes),
      `session ${now.session}`,
    ];
    setChildren(figures, targets(now), el('span', 'faint', ` · ${facts.join(' · ')}`));
    detach.disabled = !now.processes.length;
  }
  return { element, update };
}
