// Opens the export of one thread: it names its filter, zooms to a span, and marks one overload.

import assert from 'node:assert/strict';
import { pathToFileURL } from 'node:url';
import { openTab, perftap, row, scenario, settle, stateOf, total } from './harness.js';

perftap(
  'export',
  'out',
  '--format',
  'html',
  '--tid',
  'browse',
  '--from',
  'warm',
  '-o',
  'part.html',
);

await scenario(pathToFileURL('part.html').href, async (page) => {
  await settle(page);
  assert.deepEqual(await page.locator('.chip').allInnerTexts(), ['From warm', 'Thread browse']);

  await openTab(page, 'Functions');
  const share = await total(row(page, 'Functions', 'parse(double)')).innerText();
  await settle(page, () => row(page, 'Functions', 'parse(double)').click());
  await page.getByRole('status').getByText(`parse(double): ${share}`).waitFor();

  await openTab(page, 'Marks');
  await settle(page, () => row(page, 'Marks', 'request').nth(1).click());
  const zoom = stateOf(page).get('window');
  await settle(page, () =>
    page.getByRole('img', { name: /^Timeline/ }).click({ position: { x: 200, y: 65 } }),
  );
  assert.ok(
    zoom && stateOf(page).get('window') !== zoom && !stateOf(page).has('range'),
    page.url(),
  );
});
