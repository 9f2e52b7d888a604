// Records the whole machine, which is a pid namespace of the test's own, and keeps one program of it.

import {
  assertShare,
  openTab,
  press,
  row,
  scenario,
  serve,
  settle,
  start,
  total,
} from './harness.js';

await scenario(await serve(), async (page) => {
  await press(page, 'Whole machine');
  await press(page, 'Record');
  await page.waitForURL(/file=all/);
  const puppet = await start('./puppet');
  await puppet.ask('alpha 400');
  const bar = page.getByRole('region', { name: /^Session view-/ });
  await press(bar, 'Stop');
  await bar.waitFor({ state: 'detached' });
  await page.reload();
  await settle(page);
  await settle(page, () => row(page, 'Programs', 'puppet').click());
  await openTab(page, 'Functions');
  await assertShare(total(row(page, 'Functions', 'alpha')), 100);
});
