// In a .NET recording: an exception leads to the line that throws it, and frames have their language.

import assert from 'node:assert/strict';
import { openTab, row, scenario, serve, settle } from './harness.js';

await scenario(await serve('out'), async (page, answers) => {
  await openTab(page, 'Flame graph');
  assert.match(await page.locator('.legend').innerText(), /\.NET.*Runtime or library/s);
  const managed = answers.tree.names.find(([, , module]) => module?.endsWith('.dll'));
  assert.equal(managed[3], 'language-net');

  await openTab(page, 'Exceptions');
  await settle(page, () =>
    row(page, 'Types and lines', 'System.InvalidOperationException').click(),
  );
  assert.equal(answers.callers.head.total, 100);
  const marked = page.getByRole('grid', { name: 'Source' }).getByRole('row', { selected: true });
  assert.match(await marked.innerText(), /100\.0%\s+100\s/);
});
