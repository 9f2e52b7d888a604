// Opens a recording of a .NET heap: its pauses on the timeline, its types and its generations.

import assert from 'node:assert/strict';
import { openTab, row, scenario, serve } from './harness.js';

const address = await serve('out');

await scenario(address, async (page) => {
  await page.goto('about:blank');
  const [answer] = await Promise.all([
    page.waitForResponse((it) => !!it.request().postData()?.includes('"timeline"')),
    page.goto(address),
  ]);
  /** @type {import('../page/types.js').Timeline} */
  const { kinds, marks } = await answer.json();
  assert.ok(kinds.some((it) => it[1] === 'Shop.Customer in Shop.Program.Keep'));
  const texts = marks.columns.find((it) => it.key === 'text')?.cells ?? [];
  assert.ok(texts.filter((it) => it === 'GC pause, gen 2').length >= 3, `${texts}`);

  await openTab(page, 'Types');
  assert.match(await row(page, 'Types', 'Shop.Basket').innerText(), /25[56] bytes\s+0 bytes/);
  await openTab(page, 'Generations');
  assert.match(
    await row(page, 'Generations', 'Shop.Basket').innerText(),
    /\s([\d,]+)\s+0\s+0\s+\1\s+0\s+0\s/,
  );
  await openTab(page, 'Collections');
  await row(page, 'Each collection', 'induced').first().waitFor();
});
