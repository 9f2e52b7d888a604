// Attaches to the puppet by clicking, drives the session, and explores what it has recorded.

import assert from 'node:assert/strict';
import { copyFileSync } from 'node:fs';
import {
  assertShare,
  openTab,
  perftap,
  press,
  row,
  scenario,
  serve,
  start,
  step,
  total,
} from './harness.js';

const puppet = await start('./puppet');

await scenario(await serve(), async (page) => {
  await page.getByRole('searchbox', { name: 'Process' }).fill(`${puppet.child.pid}`);
  assert.ok(!page.url().includes('token'));
  await row(page, 'Processes', `${puppet.child.pid}`).click();
  await press(page, 'Attach');
  const bar = page
    .getByRole('region', { name: /^Session view-/ })
    .filter({ hasText: `(${puppet.child.pid})` });
  await page.waitForURL(/file=puppet/);
  await bar.getByText('Recording').waitFor();

  const alpha = await puppet.ask('alpha 600');
  // The profile grows while it is being watched.
  await row(page, 'Hot path', 'alpha').waitFor();
  await press(bar, 'Pause');
  await bar.getByText('Paused').waitFor();
  await puppet.ask('gamma 200');
  await bar.getByLabel('Mark text').fill('second half');
  await Promise.all([
    page.waitForResponse((it) => !!it.request().postData()?.includes('"mark"')),
    press(bar, 'Mark'),
  ]);
  await press(bar, 'Resume');
  await bar.getByText('Recording').waitFor();
  const beta = await puppet.ask('worker beta 200');
  await press(bar, 'Detach');
  await bar.waitFor({ state: 'detached' });
  assert.ok((await puppet.ask('gamma 1')) > 0, 'the target runs on');
  await page.reload();
  const share = (100 * alpha) / (alpha + beta);

  await assertShare(total(row(page, 'Hot path', 'alpha')), share);
  await openTab(page, 'Functions');
  await assertShare(total(row(page, 'Functions', 'beta')), 100 - share);
  assert.equal(
    await row(page, 'Functions', 'gamma_').count(),
    0,
    'what ran during the pause is left out',
  );

  await step(page, () => row(page, 'Functions', 'alpha').click());
  await assertShare(row(page, 'Called by', 'obey'), share);
  await page
    .getByRole('grid', { name: 'Source' })
    .getByText('ALPHA(long long time) { return burn(time); }')
    .waitFor();
  await step(page, () => press(page, 'Assembly'));
  await page
    .getByRole('grid', { name: 'Assembly' })
    .getByText(/^j\w+ /)
    .first()
    .waitFor();
  await step(page, () => page.goBack());
  await page.getByRole('grid', { name: 'Source' }).waitFor();

  await openTab(page, 'Flame graph');
  await page.keyboard.press('/');
  await page.keyboard.type('beta');
  await assertShare(page.getByText('Matches:'), 100 - share);
  await page.getByLabel('Search').fill('');
  await step(page, () => page.getByLabel('Invert').click());
  const flame = page.getByRole('img', { name: /^Flame graph/ });
  // Inverted, the second row begins with the function that does the most work.
  await step(page, () => flame.click({ position: { x: 60, y: 34 } }));
  await page.locator('.toolbar b').getByText('spin', { exact: true }).waitFor();
  await step(page, () => flame.press('Escape'));
  await step(page, () => page.getByLabel('Invert').click());

  await openTab(page, 'Call tree');
  const tree = page.getByRole('treegrid');
  await assertShare(tree.getByRole('row').filter({ hasText: 'alpha' }), share);
  await tree.press('ArrowDown');
  await tree.press('ArrowLeft');
  assert.equal(await tree.getByRole('row').count(), 2, 'the heading, and the folded program');

  // A mark, a drag on the timeline and a thread each filter everything.
  await openTab(page, 'Marks');
  await step(page, () => row(page, 'Marks', 'second half').click());
  const shows = async (/** @type {string} */ name, /** @type {string} */ other) => {
    await page.getByRole('link', { name: 'Functions' }).click();
    await assertShare(total(row(page, 'Functions', name)), 100);
    assert.equal(await row(page, 'Functions', other).count(), 0);
  };
  await shows('beta', 'alpha');
  const file = `${new URLSearchParams(page.url().split('#')[1]).get('file')}`;
  const marks = JSON.parse(perftap('report', file, '--view', 'marks', '--format', 'json'));
  const pause = marks.rows[0].time_ns / marks.duration_ns;
  const { x, y, width } = /** @type {DOMRect} */ (
    await page.getByRole('img', { name: /^Timeline/ }).boundingBox()
  );
  await page.mouse.move(x + 170, y + 60);
  await page.mouse.down();
  await page.mouse.move(x + 170 + (width - 184) * pause, y + 60, { steps: 3 });
  await step(page, () => page.mouse.up());
  await shows('alpha', 'beta');
  await step(page, () => page.getByTitle('Take this filter away').click());
  await openTab(page, 'Threads');
  await step(page, () => row(page, 'Threads', 'worker').click());
  await shows('beta', 'alpha');

  copyFileSync(file, 'copy');
  await openTab(page, 'Compare');
  await step(page, () => page.getByLabel('Base').selectOption('copy'));
  assert.match(await row(page, 'Changes', 'spin').innerText(), /noise/);
  await page.getByText('Comparison: relative').waitFor();
  await step(page, () => press(page, 'Absolute'));
  await page.getByText('Comparison: absolute').waitFor();
  await page.getByText('In all: 0 s').waitFor();
  await step(page, () => press(page, 'Flame graph'));
  await page.getByText('Within noise').waitFor();
  await page.getByLabel('Flame graph. Arrow keys').press('ArrowDown');
  await page.getByText(/^(\S+ m?s) → \1$/).waitFor();
});
