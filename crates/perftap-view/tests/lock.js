// Attaches in concurrency mode, and finds the contended lock in its table and in the lanes.

import assert from 'node:assert/strict';
import { openTab, press, row, scenario, serve, start } from './harness.js';

const held = await start('./held');

await scenario(await serve(), async (page) => {
  await page.getByRole('searchbox', { name: 'Process' }).fill(`${held.child.pid}`);
  await row(page, 'Processes', `${held.child.pid}`).click();
  await page.getByLabel('Mode').selectOption('concurrency');
  await press(page, 'Attach');
  await page.waitForURL(/file=held/);
  const bar = page
    .getByRole('region', { name: /^Session view-/ })
    .filter({ hasText: `(${held.child.pid})` });
  await bar.waitFor();
  const waited = await held.ask('go');
  await press(bar, 'Stop');
  await bar.waitFor({ state: 'detached' });
  await page.reload();
  await page.getByText('cache_lock').first().waitFor();

  /** @param {string} text */
  const assertWaited = (text) => {
    const [, number, unit] = text.match(/([\d.]+) (m?s)/) ?? [];
    const seen = Number(number) * (unit === 's' ? 1e9 : 1e6);
    assert.ok(Math.abs(seen - waited) < waited / 10, `${waited} ns, but: ${text}`);
  };
  await openTab(page, 'Locks');
  const lock = await row(page, 'Locks and barriers', 'cache_lock').innerText();
  assert.match(lock, /update\s+publish/);
  assertWaited(lock);

  await openTab(page, 'Lanes');
  const lanes = page.getByRole('img', { name: /^Lanes/ });
  const panel = page.getByRole('complementary', { name: 'Chosen moment' });
  // The waiter has the second lane. It waits for the semaphore, then for the lock, then for a
  // signal.
  await lanes.click({ position: { x: 1380, y: 36 } });
  await panel.getByText(/^waiter/).waitFor();
  while (!(await panel.innerText()).includes('cache_lock')) {
    const before = await panel.getByRole('heading').first().elementHandle();
    await lanes.press(',');
    await page.waitForFunction((heading) => !heading?.isConnected, before);
  }
  assertWaited(await panel.getByRole('heading', { name: /^Synchronization/ }).innerText());
  await row(page, 'Where it waited', 'update').waitFor();
  await row(page, `Woken by held (${held.child.pid})`, 'publish').waitFor();

  // Zoomed to the wait, a click in the middle finds it again.
  await press(panel, 'Zoom to it');
  await press(panel, 'Close');
  await panel.waitFor({ state: 'hidden' });
  await lanes.click({ position: { x: 780, y: 36 } });
  await panel.getByText('cache_lock').waitFor();
  await press(panel, 'Go to the waker');
  await panel.getByRole('heading', { name: /^Running/ }).waitFor();

  const answer = (/** @type {string} */ part) =>
    page.waitForResponse((it) => !!it.request().postData()?.includes(part)).then((it) => it.json());
  const [lit] = await Promise.all([
    answer('"path":true'),
    page.getByLabel('Critical path').click(),
  ]);
  const pieces = /** @type {[number, number][]} */ (lit.rows[0].path);
  assert.ok(
    pieces.reduce((sum, [start, end]) => sum + end - start, 0) > waited * 0.9,
    'the holder is on the path',
  );

  const [cores] = await Promise.all([answer('"cores":true'), press(page, 'Cores')]);
  assert.ok(Object.values(cores.names).includes(`held (${held.child.pid})`));
  await page.locator('main[aria-busy="false"]').waitFor();
  for (let presses = 0; presses < 25; presses++) await lanes.press('+');
  await page.waitForFunction(() => {
    const [, from, to] = location.hash.match(/window=(\d+)-(\d+)/) ?? [];
    return Math.abs(Number(to) - Number(from) - 1000) <= 1;
  });
});
