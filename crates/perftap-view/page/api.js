// Queries the server or, in an exported file, the embedded responses.

import { urlState, replaceState, parsePeriod } from './url.js';

/** @import {UrlState} from './types.js' */

/** @type {[Record<string, unknown>, unknown][] | null} */
const embedded = JSON.parse(document.getElementById('answers')?.textContent ?? 'null');

/** Whether this is an exported file, which cannot filter. */
export const isExport = embedded !== null;

/** Moves the token out of the URL, so that a shared link does not contain it. */
export function keepToken() {
  const { token } = urlState();
  if (!token || isExport) return;
  localStorage.setItem('token', token);
  replaceState({ token: undefined });
}

/**
 * @param {string} name
 * @param {object} body
 * @returns {Promise<any>}
 */
async function call(name, body) {
  const headers = { Authorization: `Bearer ${localStorage.getItem('token')}` };
  const request = fetch(`api/${name}`, { method: 'POST', headers, body: JSON.stringify(body) });
  const response = await request.catch(() => {
    throw new Error(
      'the server does not answer; run `perftap view` again, and open its new address',
    );
  });
  if (!response.ok) throw new Error(await response.text());
  const answer = await response.json();
  if (answer.error) throw new Error(answer.error);
  return answer;
}

/**
 * The response that is embedded in an exported file.
 * @param {Record<string, unknown>} question
 */
export function embeddedResponse(question) {
  return embedded?.find(([asked]) =>
    Object.keys(asked).every((key) => asked[key] === question[key]),
  )?.[1];
}

/**
 * Queries the part of the recording that the state's filters select.
 * @param {UrlState} state
 * @param {Record<string, unknown>} question
 * @returns {Promise<any>}
 */
export async function query(state, question) {
  if (isExport) {
    const answer = embeddedResponse(question);
    if (!answer) throw new Error('this file does not hold that view; `perftap view` shows it');
    return answer;
  }
  const { file, metric, pageMetric, pid, label, tid, module, focus, focusIn, leaf, object } = state;
  const filters = { pid, label, tid, module, focus, focusIn, leaf, object, mine: !!state.mine };
  const part = { metric: pageMetric ?? metric, range: parsePeriod(state.range), ...filters };
  return call('query', { file, part, question });
}

/**
 * Sends a control command about the machine or its sessions.
 * @param {string} name
 * @param {object} [details]
 */
export const sendCommand = (name, details) => call('control', { order: name, ...details });

/**
 * Serializes a task. Calls made while it runs are coalesced into one more run.
 * @param {() => Promise<void>} task
 */
export function coalesced(task) {
  /** @type {Promise<void> | undefined} */
  let running;
  let isWanted = false;
  const run = async () => {
    try {
      while (isWanted) {
        isWanted = false;
        await task();
      }
    } finally {
      running = undefined;
    }
  };
  return () => {
    isWanted = true;
    return (running ??= run());
  };
}
