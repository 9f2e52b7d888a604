// Says how a program that was launched from the page has failed.

import { sendCommand } from '../api.js';
import { el, setChildren } from '../dom.js';

/** @param {string | undefined} file The program's recording. */
export function launchFailure(file) {
  const element = el('details', { className: 'failure', open: true, hidden: true });

  async function update() {
    if (!element.hidden) return;
    /** @type {{failure: {status: number, signal: string | null, output: string} | null}} */
    const { failure } = await sendCommand('failure', { file });
    if (!failure) return;
    const { status, signal, output } = failure;
    const how = signal
      ? `was ended by ${signal} (status ${status})`
      : `exited with status ${status}`;
    const text = el('pre', '', output || 'It wrote nothing.');
    setChildren(element, el('summary', { role: 'alert' }, `The program ${how}.`), text);
    element.hidden = false;
    text.scrollTop = text.scrollHeight;
  }
  return { element, update };
}
