// Opens an exported file from disk. Its function names would be markup if they were not escaped.

import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { pathToFileURL } from 'node:url';
import { assertShare, openTab, perftap, row, scenario, step } from './harness.js';

const NAMES = [
  '</script><script>console.error(1)</script>',
  '<img src=//example.invalid onerror=console.error(2)>',
  '<!--<script>',
];
const lines = [
  `app;main;${NAMES[0]} 600`,
  `app;main;${NAMES[1]} 300`,
  `app;main;idle;${NAMES[2]} 100`,
];
writeFileSync('stacks.folded', `${lines.join('\n')}\n`);
perftap('import', 'stacks.folded', '-o', 'hostile');
perftap('export', 'hostile', '--format', 'html', '-o', 'hostile.html');

await scenario(pathToFileURL('hostile.html').href, async (page) => {
  await page.getByRole('grid', { name: 'Hot path', exact: true }).waitFor();
  await page.getByRole('img', { name: /^Timeline/ }).waitFor();
  await openTab(page, 'Functions');
  for (const [index, share] of [60, 30, 10].entries()) {
    await assertShare(
      page.getByRole('row').filter({ has: page.getByTitle(NAMES[index], { exact: true }) }),
      share,
    );
  }
  await step(page, () => row(page, 'Functions', 'idle').click());
  await assertShare(page.getByText('idle:'), 10);
  await page.getByLabel('Search').fill('');

  await step(page, () => page.getByLabel('Invert').click());
  const flame = page.getByRole('img', { name: /^Flame graph/ });
  await flame.hover({ position: { x: 60, y: 34 } });
  await page.getByRole('tooltip').getByText(NAMES[0]).waitFor();
  for (const key of ['ArrowDown', 'ArrowRight']) await flame.press(key);
  await step(page, () => flame.press('Enter'));
  await openTab(page, 'Call tree');
  await assertShare(page.getByRole('treegrid').getByRole('row').nth(1), 30);
  assert.equal(await page.locator('body img, body script').count(), 0);
});
