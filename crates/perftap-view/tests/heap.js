// Attaches in memory mode, and finds a leak in the timeline and in its table.

import assert from 'node:assert/strict';
import { openTab, press, row, scenario, serve, start } from './harness.js';

const server = await start('./server');

await scenario(await serve(), async (page) => {
  await page.getByRole('searchbox', { name: 'Process' }).fill(`${server.child.pid}`);
  await row(page, 'Processes', `${server.child.pid}`).click();
  await page.getByLabel('Mode').selectOption('memory');
  await page.locator('#interval').fill('1');
  await press(page, 'Attach');
  await page.waitForURL(/file=server/);
  const bar = page
    .getByRole('region', { name: /^Session view-/ })
    .filter({ hasText: `(${server.child.pid})` });
  await bar.waitFor();
  await server.ask('10240');
  // The bar goes once the session stops answering, but only this reply says that the file is whole.
  await Promise.all([
    page.waitForResponse((it) => !!it.request().postData()?.includes('"order":"stop"')),
    press(bar, 'Stop'),
  ]);
  await bar.waitFor({ state: 'detached' });

  // Navigate away first, so that the response cannot belong to the previous page.
  const address = page.url();
  await page.goto('about:blank');
  const [answer] = await Promise.all([
    page.waitForResponse((it) => !!it.request().postData()?.includes('"timeline"')),
    page.goto(address),
  ]);
  /** @type {import('../page/types.js').Timeline} */
  const { kinds, rates } = await answer.json();
  const leaked = rates.map((parts) => parts[0]);
  assert.deepEqual([kinds[0][1], leaked[0], Math.max(...leaked)], ['forgets', 0, 1_024_000]);
  await openTab(page, 'Growth');
  assert.match(await row(page, 'Growth', 'forgets').innerText(), /1,000 KiB\s+10,240/);
});
