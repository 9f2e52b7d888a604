// In a trace: a function's slowest call, the whole of a call in a selection, and skipped functions.

import assert from 'node:assert/strict';
import { openTab, press, row, scenario, serve, settle, stateOf } from './harness.js';

await scenario(await serve('out'), async (page, answers) => {
  const barsOf = (name) =>
    answers.chart.threads[0].rows
      .flat()
      .filter(([, , key]) => answers.chart.names[key]?.[0] === name);

  await openTab(page, 'Statistics');
  await settle(page, () => row(page, 'Statistics', 'serve').locator('.link').click());
  assert.equal(stateOf(page).get('tab'), 'chart');
  const [[start, end, , , elapsed]] = barsOf('rebuild');
  assert.ok(elapsed >= 150e6, `${elapsed}`);
  const half = `${Math.round((start + end) / 2)}-${end}`;
  await settle(page, () =>
    page.evaluate(
      (it) => (location.hash = location.hash.replace(/range=[\d-]+/, `range=${it}`)),
      half,
    ),
  );
  assert.deepEqual(barsOf('rebuild')[0].slice(0, 2), [start, end]);

  await settle(page, () => page.goto(page.url().replace(/#.*/, '#file=out&tab=functions')));
  await settle(page, () => row(page, 'Functions', 'serve').click());
  await settle(page, () => press(page, 'Slowest calls'));
  await page.getByRole('heading', { name: /^The slowest of 30 calls of serve/ }).waitFor();
  await page.locator('main .opens').first().getByText('rebuild').waitFor();

  // A function that was not traced has no page, and none is no sign of an idle program.
  await openTab(page, 'Skipped');
  assert.equal(await page.locator('main .opens').count(), 0);
  await settle(page, () => page.goto(page.url().replace('file=out', 'file=one-function')));
  await page.getByText('No function was skipped.').waitFor();
});
