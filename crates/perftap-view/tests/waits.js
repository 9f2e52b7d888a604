// In a concurrency recording: a click carries its metric, and locks and slow spans lead to the lanes.

import assert from 'node:assert/strict';
import { openTab, press, row, scenario, serve, settle, stateOf } from './harness.js';

await scenario(await serve('out'), async (page, answers) => {
  await settle(page);
  const click = (table, name) => settle(page, () => row(page, table, name).first().click());
  const clearFilters = async () => {
    const chips = page.getByTitle('Take this filter away');
    while (await chips.count()) await settle(page, () => chips.first().click());
  };

  // A running function opens by CPU time, and the next tab has the chosen metric again.
  await click('Functions that use the most CPU time themselves', 'spin');
  assert.equal(await page.getByLabel('Metric').inputValue(), 'cpu');
  await row(page, 'Called by', 'burn').waitFor();
  await openTab(page, 'Critical path');
  assert.equal(await page.getByLabel('Metric').inputValue(), 'blocked');
  await click('Functions that ran on it', 'spin');
  assert.equal(answers.callers.head.metric, 'cpu');

  // Advice is a button, and names no option.
  await openTab(page, 'Summary');
  assert.doesNotMatch(await page.locator('main').innerText(), /--[a-z]/);
  await settle(page, () => page.locator('.offers button').first().click());
  assert.notEqual(stateOf(page).get('tab'), 'summary');
  await openTab(page, 'What if');
  await settle(page, () =>
    page.locator('main .opens').first().getByRole('gridcell').first().click(),
  );
  await page.getByRole('grid', { name: 'Source' }).waitFor();

  // A lock leads to its waits, in the lanes of the threads that have any, whatever the zoom was.
  await settle(page, () => page.evaluate(() => (location.hash += '&window=0-1000')));
  await openTab(page, 'Locks');
  const [locks] = answers.report.tables;
  const cells = (key) => locks.columns.find((it) => it.key === key).cells;
  const index = cells('resource').indexOf('orders_lock');
  await settle(page, () =>
    row(page, 'Locks and barriers', 'orders_lock').getByRole('gridcell').first().click(),
  );
  assert.equal(answers.head.total, cells('time_ns')[index]);
  assert.equal(answers.lanes.rows.length, cells('threads')[index]);
  const [[start, end]] = answers.lanes.rows[0].waits.toSorted((a, b) => b[1] - b[0] - a[1] + a[0]);
  await settle(page, () =>
    page.evaluate((it) => (location.hash += `&window=${it}`), `${start}-${end}`),
  );
  const lanes = page.getByRole('img', { name: /^Lanes/ });
  const [wait] = answers.lanes.rows[0].spans.filter((it) => it[4] === 'orders_lock');
  const position = { x: 170 + (1216 * ((wait[0] + wait[1]) / 2 - start)) / (end - start), y: 12 };
  await lanes.hover({ position });
  await page.getByRole('tooltip').getByText('Kind: lock, on orders_lock').waitFor();
  // The program's own frame is among the first rows of the stack.
  await settle(page, () => lanes.click({ position }));
  assert.ok(Number(await row(page, 'Where it waited', 'post').getAttribute('aria-rowindex')) <= 4);
  await settle(page, () => press(page, 'Close'));
  await settle(page, () => press(page, 'Show all time'));
  await clearFilters();

  // The lanes can be searched, and those of the cores obey a thread's chip.
  assert.equal(answers.lanes.ids.length, 3);
  await Promise.all([
    page.waitForResponse((it) => it.request().postData()?.includes('"poster"')),
    page.getByLabel('Search').fill('Poster'),
  ]);
  await settle(page);
  assert.deepEqual(
    answers.lanes.rows.map((it) => it.label.split(' ')[0]),
    ['poster'],
  );
  await openTab(page, 'Threads');
  await click('Threads', 'poster');
  await openTab(page, 'Lanes');
  await settle(page, () => press(page, 'Cores'));
  assert.match(await page.locator('.legend').innerText(), /^poster \(\d+\)$/);
  await clearFilters();

  // The slowest span leads to its time in the lanes, and its cause to the source.
  await openTab(page, 'Spans');
  await click('Spans', 'request');
  const slowest = page.locator('main .opens').first();
  await settle(page, () => press(slowest, 'rebuild'));
  await page.getByRole('grid', { name: 'Source' }).getByText('burn(150 * MS)').waitFor();
  await settle(page, () => page.goBack());
  await settle(page, () => slowest.getByRole('gridcell').first().click());
  await page
    .getByRole('complementary', { name: 'Chosen moment' })
    .getByText(/^browse/)
    .waitFor();
  const [from, to] = stateOf(page).get('range').split('-').map(Number);
  assert.ok(to - from > 150e6, `${to - from}`);
});
