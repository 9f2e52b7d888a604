// In a memory recording: a leak opens at its own line, and a zoom keeps the heap's colours.

import assert from 'node:assert/strict';
import { openTab, press, row, scenario, serve, settle } from './harness.js';

await scenario(await serve('out'), async (page, answers) => {
  await openTab(page, 'Growth');
  await settle(page, () => row(page, 'Growth', 'remember').click());
  assert.equal(await page.getByLabel('Metric').inputValue(), 'live-bytes');
  const marked = page.getByRole('grid', { name: 'Source' }).getByRole('row', { selected: true });
  assert.match(await marked.innerText(), /120 KiB.*\/\/ leak/s);

  await openTab(page, 'Growth');
  await settle(page, () => press(page, 'Callers, by live bytes'));
  assert.equal(answers.tree.head.metric, 'live-bytes');
  assert.ok(await page.getByLabel('Invert').isChecked());

  const { kinds, period } = answers.timeline;
  await settle(page, () =>
    page.evaluate((end) => (location.hash += `&window=${end - 1000}-${end}`), period[1] - 10_000),
  );
  assert.notDeepEqual(answers.timeline.period, period);
  assert.deepEqual(answers.timeline.kinds, kinds);
});
