// Finds a periodic spike in the heat map, selects it, and sees what ran in it.

import assert from 'node:assert/strict';
import { openTab, press, scenario, serve, settle } from './harness.js';

await scenario(await serve('out'), async (page, answers) => {
  await openTab(page, 'Heat map');
  const { rows, cells } = answers['heat-map'];
  const sum = (all) => all.reduce((sum, it) => sum + it, 0);
  assert.equal(sum(cells), answers.head.total);

  // A sweep of 80 ms fills three cells, twice a second. Two seconds have theirs in the same rows.
  const costAt = (cell) => sum(cells.slice(cell, cell + 3));
  const first = [...cells.keys()]
    .slice(rows, rows * 1.5)
    .reduce((best, it) => (costAt(it) > costAt(best) ? it : best));
  for (const cell of [first - rows / 2, first + rows / 2])
    assert.ok(costAt(cell) > 2 * costAt(first - rows / 4), `${cells}`);

  const { x, y, width, height } = await page.getByRole('img', { name: /^Heat map/ }).boundingBox();
  const moveTo = (cell) =>
    page.mouse.move(
      x + 170 + ((width - 184) * (Math.floor(cell / rows) + 0.5) * rows) / cells.length,
      y + 8 + ((height - 32) * ((cell % rows) + 0.5)) / rows,
    );
  await moveTo(first);
  await page.mouse.down();
  await moveTo(first + 2);
  await settle(page, () => page.mouse.up());
  await settle(page, () => press(page, 'Flame graph of the selection'));
  const { head, names, name, total } = answers.tree;
  assert.ok(Math.abs(head.total / costAt(first) - 1) < 0.01, `${head.total}, not ${costAt(first)}`);
  assert.ok(total[name.findIndex((it) => names[it][0] === 'sweep')] > head.total * 0.6);
});
