// What the scenarios share. `cargo test` runs each in a folder that holds perftap and its
// workloads.

import assert from 'node:assert/strict';
import { execFileSync, spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import { chromium, firefox } from 'playwright-core';

/** @import {Locator, Page} from 'playwright-core' */

const TIMEOUT = 30_000;

/** @type {import('node:child_process').ChildProcess[]} */
const started = [];
process.on('exit', () => started.forEach((child) => child.kill('SIGKILL')));

/**
 * Starts a program that is killed when the scenario ends, and waits for its first line.
 * @param {string} program
 * @param {...string} words
 */
export async function start(program, ...words) {
  const child = spawn(program, words, { stdio: ['pipe', 'pipe', 'inherit'] });
  started.push(child);
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const line = async () => `${(await lines.next()).value}`;
  /** Sends it a line, and returns the number in its reply. */
  const ask = async (/** @type {string} */ text) => {
    child.stdin.write(`${text}\n`);
    return Number((await line()).split(' ')[1]);
  };
  return { child, ask, greeting: await line() };
}

/** @param {...string} words */
export const perftap = (...words) =>
  execFileSync('./perftap', words, { encoding: 'utf8', stdio: 'pipe' });

/**
 * Starts `perftap view`, and returns its address.
 * @param {...string} words
 */
export const serve = async (...words) =>
  (await start('./perftap', 'view', '--no-open', ...words)).greeting;

/** @param {string} program */
const pathOf = (program) =>
  execFileSync('sh', ['-c', `command -v ${program}`], { encoding: 'utf8' }).trim();

/** Starts the Firefox that `$FIREFOX` names, or else the Chromium in `$CHROMIUM` or on the PATH. */
export function launch() {
  if (process.env.FIREFOX)
    return firefox.launch({ channel: 'moz-firefox', executablePath: pathOf(process.env.FIREFOX) });
  const executablePath = process.env.CHROMIUM ?? pathOf('chromium');
  return chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] });
}

/**
 * Runs a scenario and exits. It fails on any error in the console, and on any request to another
 * place.
 * @param {string} address
 * @param {(page: Page, answers: Record<string, any>) => Promise<void>} steps
 */
export async function scenario(address, steps) {
  const browser = await launch();
  const page = await browser.newPage({ viewport: { width: 1400, height: 900 } });
  page.setDefaultTimeout(TIMEOUT);
  /** @type {string[]} */
  const errors = [];
  const allowed = ['data:', address.split('#')[0]];
  page.on('console', (message) => message.type() === 'error' && errors.push(message.text()));
  page.on('pageerror', (error) => errors.push(`${error.stack}`));
  page.on(
    'request',
    (request) => allowed.some((it) => request.url().startsWith(it)) || errors.push(request.url()),
  );
  try {
    const answers = watchAnswers(page);
    await page.goto(address);
    await steps(page, answers);
    assert.deepEqual(errors, []);
  } catch (error) {
    console.error(error, errors);
    console.error(await page.locator('body').innerText({ timeout: 5000 }));
    process.exitCode = 1;
  }
  await browser.close();
  process.exit();
}

/**
 * @param {Page | Locator} within
 * @param {string} name
 */
export const press = (within, name) => within.getByRole('button', { name, exact: true }).click();

/**
 * Does something that changes the address, and waits until the view has followed.
 * @param {Page} page
 * @param {() => Promise<unknown>} action
 */
export async function step(page, action) {
  const before = await page.locator('main > *').elementHandle();
  await action();
  await page.waitForFunction((element) => !element?.isConnected, before);
  await page.locator('main[aria-busy="false"]').waitFor();
}

/** @type {WeakMap<Page, Set<unknown>>} The queries whose answers have not been read yet. */
const unanswered = new WeakMap();

/**
 * The latest answer to each kind of query, by its `view`.
 * @param {Page} page
 */
function watchAnswers(page) {
  /** @type {Record<string, any>} */
  const answers = {};
  const open = new Set();
  unanswered.set(page, open);
  // A reload ends requests without a word.
  page.on('domcontentloaded', () => open.clear());
  page.on('request', async (request) => {
    const view = request.url().endsWith('/query') && request.postDataJSON().question.view;
    if (!view) return;
    open.add(request);
    const answer = await request
      .response()
      .then((it) => it?.json())
      .catch(() => undefined);
    if (answer) answers[view] = answer;
    open.delete(request);
  });
  return answers;
}

/**
 * Does something that may change the address, and waits until the page has all its answers.
 * @param {Page} page
 * @param {() => Promise<unknown>} [action]
 */
export async function settle(page, action) {
  await action?.();
  // The page marks itself as busy in a task that the change has queued.
  const pause = () =>
    page.evaluate(() => new Promise((done) => requestAnimationFrame(() => setTimeout(done))));
  const deadline = Date.now() + TIMEOUT;
  do {
    assert.ok(Date.now() < deadline, 'a query has no answer');
    await pause();
    await page.locator('main[aria-busy="false"]').waitFor();
    await pause();
  } while (unanswered.get(page)?.size);
}

/** @param {Page} page */
export const stateOf = (page) => new URLSearchParams(page.url().split('#')[1]);

/**
 * @param {Page} page
 * @param {string} name
 */
export const openTab = (page, name) =>
  settle(page, () => page.getByRole('link', { name, exact: true }).click());

/**
 * The row of a table that has a cell with exactly this text.
 * @param {Page} page
 * @param {string} table
 * @param {string} name
 */
export const row = (page, table, name) =>
  page
    .getByRole('grid', { name: table, exact: true })
    .getByRole('row')
    .filter({ has: page.getByRole('gridcell', { name, exact: true }) });

/**
 * A row's inclusive share.
 * @param {Locator} line
 */
export const total = (line) => line.getByRole('gridcell').nth(2);

/**
 * Asserts that the first percentage in an element is within 5 points of another.
 * @param {Locator} element
 * @param {number} expected
 */
export async function assertShare(element, expected) {
  const text = await element.innerText();
  assert.ok(
    Math.abs(Number(text.match(/([\d.]+)%/)?.[1]) - expected) <= 5,
    `expected ${expected}% in: ${text}`,
  );
}
