// The form that starts a recording: its target, and the settings that can be saved.

import { linkTo } from '../url.js';
import { sendCommand } from '../api.js';
import { button, choices, el, errorMessage, setChildren, renderMessage } from '../dom.js';
import { decimal } from '../units.js';

/** @import {Choices, Settings} from '../types.js' */

/** The events that mean the same on every machine, by their kind. */
const PORTABLE = ['timer', 'cycles', 'page-faults', 'syscalls'];
/** The keys that the form has a field for. */
const FIELDS = ['mode', 'event', 'rate', 'interval', 'paused', 'duration', 'targets', 'command'];

/** @param {string} word */
const quoted = (word) =>
  /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;

/**
 * @param {Choices} offer
 * @param {{element: HTMLElement, search: (text: string) => void,
 *   nameOf: (pid: string) => string | undefined}} processes
 * @param {() => void} onsave
 */
export function settingsForm({ modes, events }, processes, onsave) {
  const target = el('input', {
    className: 'grow',
    type: 'search',
    ariaLabel: 'Process',
    ariaKeyShortcuts: '/',
    placeholder: 'Search by name, pid or user, and click a process',
  });
  const command = el('input', {
    className: 'grow',
    ariaLabel: 'Command',
    placeholder: './server --port 8080',
    spellcheck: false,
  });
  const mode = el(
    'select',
    { id: 'mode', className: 'short' },
    ...modes.map((name) => el('option', '', name)),
  );
  const option = (/** @type {Choices['events'][number]} */ it) =>
    el(
      'option',
      { value: it.name, disabled: !!it.why_not, title: it.why_not ?? '' },
      `${it.name} — ${it.description}${it.why_not ? ' (not available here)' : ''}`,
    );
  const group = (/** @type {string} */ label, /** @type {boolean} */ isPortable) =>
    el(
      'optgroup',
      { label },
      ...events.filter((it) => PORTABLE.includes(it.kind) === isPortable).map(option),
    );
  const event = el(
    'select',
    { id: 'event' },
    group('CPU, page faults and system calls', true),
    group('Counters', false),
  );
  const interval = el('input', { id: 'interval', className: 'short', type: 'number', min: '1' });
  const duration = el('input', { id: 'duration', className: 'short', placeholder: 'no limit' });
  const paused = el('input', { type: 'checkbox' });
  const name = el('input', {
    ariaLabel: 'Name of the settings',
    placeholder: 'Name of the settings',
  });
  const [kind, intervalHint, others] = [
    el('div', 'row'),
    el('span', 'faint cut'),
    el('p', 'faint'),
  ];
  const [failure, statusLine] = [
    el('p', { className: 'error', role: 'alert' }),
    el('span', { className: 'faint grow cut', role: 'status' }),
  ];
  const launchNote = el(
    'p',
    'faint',
    'It starts in this folder, without a shell. ' +
      'Its output goes to a .log file beside the recording.',
  );
  const start = el('button', 'primary');
  let isLaunch = false;
  /** @type {Settings} What a saved file holds beyond the fields. It is kept, and shown. */
  let rest = {};

  // Allocations take the place of the event.
  const isMemory = () => mode.value === 'memory';
  const chosenEvent = () => events.find((it) => !isMemory() && it.name === event.value);
  mode.addEventListener('change', () => {
    if (event.disabled !== isMemory()) interval.value = `${chosenEvent()?.default_interval ?? ''}`;
    describeInterval();
  });

  function describeInterval() {
    const number = Number(interval.value);
    const timer =
      `ns of CPU time between samples` +
      `${number > 0 ? ` (${decimal(1e9 / number)} a second)` : ''}`;
    const other = isMemory() ? 'bytes between samples; 1 for all' : 'events between samples';
    event.disabled = isMemory();
    setChildren(intervalHint, chosenEvent()?.kind === 'timer' ? timer : other);
  }

  /** @param {boolean} launch */
  function chooseKind(launch) {
    isLaunch = launch;
    const kinds = choices(
      { attach: 'Running process', launch: 'New program' },
      launch ? 'launch' : 'attach',
      (value) => {
        chooseKind(value === 'launch');
        (isLaunch ? command : target).focus();
      },
    );
    setChildren(kind, kinds, launch ? command : target);
    setChildren(start, launch ? 'Launch' : 'Attach');
    [processes.element.hidden, launchNote.hidden] = [launch, !launch];
  }

  /**
   * Fills the form in.
   * @param {string} title
   * @param {Settings} settings
   */
  function load(title, settings) {
    rest = Object.fromEntries(
      Object.entries(settings).filter(([key, value]) => value !== null && !FIELDS.includes(key)),
    );
    name.value = title;
    mode.value = settings.mode ?? modes[0];
    const wanted = settings.event ?? events[0].name;
    if (![...event.options].some((it) => it.value === wanted))
      event.append(el('option', { value: wanted }, wanted));
    event.value = wanted;
    const isTimer = chosenEvent()?.kind === 'timer';
    if (settings.rate && !isTimer) rest.rate = settings.rate;
    const byRate = settings.rate && (isTimer ? Math.round(1e9 / settings.rate) : '');
    interval.value = `${settings.interval ?? byRate ?? chosenEvent()?.default_interval ?? ''}`;
    duration.value = settings.duration ?? '';
    paused.checked = !!settings.paused;
    target.value = settings.targets?.join(',') ?? '';
    command.value = settings.command?.map(quoted).join(' ') ?? '';
    const listed = Object.entries(rest).map(
      ([key, value]) => `\`${key} = ${JSON.stringify(value)}\``,
    );
    setChildren(others, ...renderMessage(`Also in these settings: ${listed.join(', ')}`));
    others.hidden = !listed.length;
    processes.search(target.value);
    chooseKind(!!settings.command);
    describeInterval();
    setChildren(failure);
  }

  /** @returns {Promise<Settings>} */
  async function read() {
    const number = Number(interval.value);
    const isCustomInterval = number > 0 && number !== chosenEvent()?.default_interval;
    const words = isLaunch
      ? await sendCommand('split', { line: command.value })
      : target.value
          .split(',')
          .map((it) => it.trim())
          .filter(Boolean);
    return {
      ...rest,
      ...(isCustomInterval && { interval: number, rate: undefined }),
      ...(words.length > 0 && { [isLaunch ? 'command' : 'targets']: words }),
      mode: mode.value,
      event: isMemory() ? undefined : event.value,
      paused: paused.checked || undefined,
      duration: duration.value.trim() || undefined,
    };
  }

  /** @param {() => Promise<void>} action */
  async function attempt(action) {
    setChildren(failure);
    setChildren(statusLine);
    start.disabled = true;
    await action().catch((error) => setChildren(failure, ...renderMessage(errorMessage(error))));
    start.disabled = false;
  }

  async function record() {
    const settings = await read();
    const first = settings.command?.[0].replace(/.*\//, '') ?? settings.targets?.[0];
    if (!first && !(rest.units || rest.cgroups || rest.wait))
      throw new Error(isLaunch ? 'Type a command.' : 'Choose a process.');
    const title = processes.nameOf(first) ?? first ?? name.value;
    location.hash = linkTo({ file: await sendCommand('record', { title, settings }) });
  }

  async function save() {
    const settings = await read();
    // A pid would mean nothing tomorrow.
    settings.targets &&= settings.targets.map(
      (/** @type {string} */ it) => processes.nameOf(it) ?? it,
    );
    setChildren(statusLine, `Saved ${await sendCommand('save', { name: name.value, settings })}`);
    onsave();
  }

  event.onchange = () => {
    interval.value = `${chosenEvent()?.default_interval ?? ''}`;
    delete rest.rate;
    describeInterval();
  };
  interval.oninput = describeInterval;
  target.oninput = () => processes.search(target.value);
  name.onkeydown = (press) => {
    if (press.key !== 'Enter') return;
    press.preventDefault();
    attempt(save);
  };
  const label = (/** @type {HTMLElement} */ field, /** @type {string} */ text) =>
    el('label', { htmlFor: field.id }, text);
  const fields = el(
    'div',
    'fields',
    label(mode, 'Mode'),
    mode,
    label(event, 'Event'),
    event,
    label(interval, 'Interval'),
    el('div', 'row', interval, intervalHint),
    label(duration, 'Stop after'),
    el(
      'div',
      'row',
      duration,
      el('span', 'faint grow', 'such as 10s'),
      el('label', '', paused, 'Begin paused'),
    ),
  );
  const onsubmit = (/** @type {Event} */ submission) => {
    submission.preventDefault();
    attempt(record);
  };
  const actions = el(
    'div',
    'row',
    name,
    button('Save', () => attempt(save)),
    statusLine,
    start,
  );
  const element = el(
    'form',
    { className: 'form', onsubmit },
    kind,
    processes.element,
    launchNote,
    fields,
    others,
    failure,
    actions,
  );
  load('', {});
  return { element, load, choose: (/** @type {number} */ pid) => (target.value = `${pid}`) };
}
