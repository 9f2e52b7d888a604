// Shows what the URL selects: the home screen, or a recording.

import { urlState } from './url.js';
import { coalesced, isExport, keepToken, query, sendCommand } from './api.js';
import { el, empty, errorMessage, renderMessage, setChildren } from './dom.js';
import { homeScreen } from './control/home.js';
import { explorer } from './explore/explorer.js';
import { hideTooltip } from './widgets/canvas.js';

/** The polling interval, in milliseconds. */
const POLL_INTERVAL = 1000;
/**
 * Wait at least this many times as long as the last poll took, so that a large recording does not
 * keep the server busy.
 */
const POLL_BACKOFF = 4;

/**
 * @type {{element: HTMLElement, show: () => Promise<void>, poll: () => Promise<void>} | undefined}
 */
let screen;
/** @type {string | undefined} */
let file;

/** Says why the last poll has failed. The screen stays, with whatever has been typed into it. */
const banner = el('p', { className: 'warning', role: 'alert' });

/** @param {unknown} error */
function fail(error) {
  screen = undefined;
  const home = !isExport && urlState().file && el('a', { href: '#' }, 'All recordings');
  setChildren(document.body, empty('This cannot be shown', errorMessage(error), home));
}

const show = coalesced(async () => {
  keepToken();
  hideTooltip();
  if (!screen || file !== urlState().file) {
    file = urlState().file;
    document.title = file ? `${file} · perftap` : 'perftap';
    screen = file || isExport ? explorer() : homeScreen();
    setChildren(document.body, banner, screen.element);
  }
  await screen.show().catch(fail);
});

/** After a screen has failed to open, it is tried again once the server can answer for it. */
async function retry() {
  await (file ? query({ file }, { view: 'about' }) : sendCommand('folder'));
  await show();
}

async function poll() {
  const start = performance.now();
  if (!document.hidden)
    await (screen?.poll() ?? retry()).then(
      () => setChildren(banner),
      (error) => setChildren(banner, ...renderMessage(errorMessage(error))),
    );
  setTimeout(poll, Math.max(POLL_INTERVAL, POLL_BACKOFF * (performance.now() - start)));
}

addEventListener('hashchange', show);
matchMedia('(prefers-color-scheme: dark)').addEventListener('change', show);
addEventListener('keydown', (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target instanceof Element && event.target.matches('input, select')) return;
  const shortcut = document.querySelector(`[aria-keyshortcuts="${CSS.escape(event.key)}"]`);
  if (!(shortcut instanceof HTMLElement)) return;
  event.preventDefault();
  shortcut.focus();
  shortcut.click();
});

await show();
if (!isExport) setTimeout(poll, POLL_INTERVAL);
