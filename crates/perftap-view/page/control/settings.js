// The form that starts a recording: its target, and the settings that can be saved.

import { linkTo } from '../url.js';
import { sendCommand } from '../api.js';
import { button, choices, el, errorMessage, setChildren, renderMessage } from '../dom.js';
import { decimal } from '../units.js';
import { confirm } from '../widgets/dialog.js';

/** @import {Choices, Settings} from '../types.js' */

/** The events that mean the same on every machine, by their kind. */
const PORTABLE = ['timer', 'cycles', 'page-faults', 'syscalls'];
/** The keys that the form has a field for. */
const FIELDS = ['mode', 'event', 'rate', 'interval', 'paused', 'duration'];
/** The kinds of target, each with its key, its label and the label of the button that starts it. */
const KINDS = {
  targets: ['Running process', 'Attach'],
  command: ['New program', 'Launch'],
  all: ['Whole machine', 'Record'],
};

/** @typedef {keyof typeof KINDS} Kind */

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
    placeholder: 'Search, and click a process',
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
  const machineNote = el(
    'p',
    'faint',
    ...renderMessage(
      'Every process is sampled. That needs root, or the service with `reach root`.',
    ),
  );
  /** @type {Kind} */
  let chosenKind = 'targets';
  /** @type {{rate?: number, interval?: string}} A saved rate, and the interval that stands for it. */
  let saved = {};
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

  /** @param {Kind} key */
  function chooseKind(key) {
    chosenKind = key;
    const field = { targets: target, command, all: undefined }[key];
    const labels = Object.fromEntries(
      Object.entries(KINDS).map(([name, [label]]) => [name, label]),
    );
    const kinds = choices(labels, key, (value) => {
      chooseKind(/** @type {Kind} */ (value));
      kind.querySelector('input')?.focus();
    });
    setChildren(kind, kinds, field);
    setChildren(start, KINDS[key][1]);
    processes.element.hidden = key !== 'targets';
    [launchNote.hidden, machineNote.hidden] = [key !== 'command', key !== 'all'];
  }

  /**
   * Fills the form in.
   * @param {string} title
   * @param {Settings} settings
   */
  function load(title, settings) {
    const shownKind = settings.command ? 'command' : settings.all ? 'all' : 'targets';
    const hasField = (/** @type {string} */ key) => key === shownKind || FIELDS.includes(key);
    rest = Object.fromEntries(
      Object.entries(settings).filter(([key, value]) => value !== null && !hasField(key)),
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
    saved = { rate: isTimer ? settings.rate : undefined, interval: interval.value };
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
    chooseKind(shownKind);
    describeInterval();
    setChildren(failure);
  }

  /** @returns {Promise<Settings>} */
  async function read() {
    const number = Number(interval.value);
    if (interval.validity.badInput || (interval.value && !(Number.isInteger(number) && number > 0)))
      throw new Error('The interval is a whole number from 1 on. Leave it empty for the default.');
    const isCustomInterval = number > 0 && number !== chosenEvent()?.default_interval;
    const rate =
      chosenEvent()?.kind === 'timer' && interval.value === saved.interval ? saved.rate : undefined;
    const words =
      chosenKind === 'command'
        ? await sendCommand('split', { line: command.value })
        : target.value
            .split(',')
            .map((it) => it.trim())
            .filter(Boolean);
    return {
      ...rest,
      ...(rate ? { rate } : isCustomInterval && { interval: number, rate: undefined }),
      [chosenKind]: chosenKind === 'all' || (words.length > 0 ? words : undefined),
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
    const first =
      settings.command?.[0].replace(/.*\//, '') ?? settings.targets?.[0] ?? (settings.all && 'all');
    if (!first && !(rest.units || rest.containers || rest.cgroups || rest.wait))
      throw new Error(chosenKind === 'command' ? 'Type a command.' : 'Choose a process.');
    const title = processes.nameOf(first) ?? (first || name.value);
    location.hash = linkTo({ file: await sendCommand('record', { title, settings }) });
  }

  async function save() {
    const settings = await read();
    // A pid would mean nothing tomorrow.
    settings.targets &&= settings.targets.map(
      (/** @type {string} */ it) => processes.nameOf(it) ?? it,
    );
    /** @type {(replace: boolean) => Promise<{name: string, is_saved: boolean}>} */
    const write = (replace) => sendCommand('save', { name: name.value, settings, replace });
    const { name: file, is_saved } = await write(false);
    if (!is_saved) {
      const text = 'It gets the values of this form. Its comments stay.';
      if (!(await confirm(`Replace ${file}?`, text, 'Replace'))) return;
      await write(true);
    }
    setChildren(statusLine, `Saved ${file}`);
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
    machineNote,
    fields,
    others,
    failure,
    actions,
  );
  load('', {});
  return { element, load, choose: (/** @type {number} */ pid) => (target.value = `${pid}`) };
}
