// Opens a day's history, in which the unit `batch.service` works for one minute at 03:20, and finds
// that minute and its function.

import assert from 'node:assert/strict';
import { openTab, press, row, scenario, serve, settle, stateOf } from './harness.js';

process.env.TZ = 'UTC';
const MINUTE = 60e9;

await scenario(await serve(), async (page, answers) => {
  await row(page, 'Recordings', 'The history in day').click();
  await page.waitForURL(/file=history/);
  await settle(page);
  const services = ['shop', 'batch.service', 'others'];
  assert.deepEqual(
    answers.timeline.kinds.map((it) => it[1]),
    services,
  );

  const timeline = page.getByRole('img', { name: /^Timeline/ });
  const drag = async (from, to) => {
    const [{ x, y }, [start, end]] = [await timeline.boundingBox(), answers.timeline.period];
    const moveTo = (time) =>
      page.mouse.move(x + 170 + (1216 * (time - start)) / (end - start), y + 60);
    await moveTo(from);
    await page.mouse.down();
    await moveTo(to);
    await settle(page, () => page.mouse.up());
  };
  await drag(180 * MINUTE, 220 * MINUTE);
  await settle(page, () => press(page, 'Zoom to the selection'));
  await drag(190 * MINUTE, 192 * MINUTE);
  await settle(page, () => press(page, 'Compare with another time'));
  await drag(199.5 * MINUTE, 201.5 * MINUTE);
  assert.match(
    await page.locator('.filters').innerText(),
    /Base: 03:(09|10):.*03:19:\d\d to 03:21:/s,
  );
  assert.match(await page.locator('h1').innerText(), /from 03:19:\d\d to 03:21:\d\d$/);
  await settle(page, () => press(page, 'Absolute'));
  assert.match(await page.locator('main .opens').first().innerText(), /\+60\.0 s.*compress/s);

  // Down to a second, with the same colours.
  await settle(page, () =>
    page.evaluate(
      (it) => (location.hash += `&window=${it}`),
      `${200.5 * MINUTE + 5e7}-${200.5 * MINUTE + 105e7}`,
    ),
  );
  assert.deepEqual(
    answers.timeline.kinds.map((it) => it[1]),
    services,
  );
  const cores = answers.timeline.rates.map((it) => it[1]);
  assert.ok(Math.abs(cores.reduce((sum, it) => sum + it) / cores.length - 1) < 0.01, `${cores}`);

  // The legend and the table of labels both filter.
  await settle(page, () => page.goto(page.url().replace(/&.*/, '&tab=functions')));
  const { height } = await timeline.boundingBox();
  await settle(page, () => timeline.click({ position: { x: 60, y: height - 24 } }));
  assert.equal(stateOf(page).get('label'), 'unit=batch.service');
  assert.equal(answers.report.head.total, MINUTE);
  await settle(page, () => page.getByTitle('Take this filter away').click());
  await openTab(page, 'Labels');
  await settle(page, () => row(page, 'Labels', 'shop').click());
  assert.equal(answers.tree.head.total, 144 * MINUTE);
});
