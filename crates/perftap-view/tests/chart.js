// Opens a trace, and finds a call in the flame chart.

import assert from 'node:assert/strict';
import { openTab, perftap, row, scenario, serve } from './harness.js';

perftap('record', '--mode', 'trace', '-o', 'out.perftap', '--', './ledger', 'measure');

await scenario(await serve('out.perftap'), async (page) => {
  await openTab(page, 'Statistics');
  assert.match(await row(page, 'Statistics', 'fibonacci').innerText(), /1,973/);

  const [answer] = await Promise.all([
    page.waitForResponse((it) => !!it.request().postData()?.includes('"chart"')),
    openTab(page, 'Flame chart'),
  ]);
  /** @type {import('../page/trace/chart.js').Chart} */
  const { threads, names } = await answer.json();
  const bars = threads.flatMap((thread) => thread.rows.flat());
  const timed = bars.filter(([, , key]) => key !== null && names[key][1] === 'worker');
  assert.deepEqual([threads.length, timed.length], [4, 3]);

  // The first thread's second row has what `main` calls, and `measure` takes most of the time.
  const chart = page.getByRole('img', { name: /^Flame chart/ });
  const [start, end] = threads[0].rows[1].toSorted((a, b) => b[4] - a[4])[0];
  await page.evaluate((window) => (location.hash += `&window=${window}`), `${start}-${end}`);
  await page.waitForResponse((it) => !!it.request().postData()?.includes(`[${start},${end}]`));
  await page.locator('main[aria-busy="false"]').waitFor();
  await chart.hover({ position: { x: 700, y: 28 } });
  await page.getByRole('tooltip').getByText('measure').waitFor();
});
