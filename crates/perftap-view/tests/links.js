// In a sampled recording: namesakes, marks, and what a tab leaves behind for the next.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { openTab, perftap, press, row, scenario, serve, settle, stateOf } from './harness.js';

const build = (...flags) =>
  execFileSync('g++', [...process.argv.slice(2), 'browse.cpp', '-o', 'browse', ...flags]);
build('-Drebuild=reindex');
perftap('record', '-o', 'before', '--', './browse');
build();
perftap('record', '-o', 'out', '--', './browse', 'again');
const report = (...words) => JSON.parse(perftap('report', 'out', '--format', 'json', ...words));

await scenario(await serve('out'), async (page, answers) => {
  const click = (table, name) => settle(page, () => row(page, table, name).first().click());
  const clearFilter = () =>
    settle(page, () => page.getByTitle('Take this filter away').first().click());

  // Each overload has its own row, page and stacks.
  await openTab(page, 'Functions');
  await click('Functions', 'parse(double)');
  await row(page, 'Called by', 'read_fractions').waitFor();
  assert.equal(await row(page, 'Called by', 'read_integers').count(), 0);
  await settle(page, () => press(page, 'Only stacks with it'));
  assert.ok(!answers.tree.names.some(([, whole]) => whole === 'parse(int)'));
  await clearFilter();

  // One pid has run two programs.
  await openTab(page, 'Processes');
  await settle(page, () => page.locator('main .opens').nth(1).click());
  assert.equal(answers.tree.head.total, report('--view', 'processes').rows[1].total);
  await clearFilter();

  // A mark lasts until the next one, whatever spans follow it and whatever is selected.
  const marks = report('--view', 'marks').rows.filter((it) => it.kind === 'mark');
  const period = `${marks[1].time_ns}-${marks[2].time_ns}`;
  await openTab(page, 'Marks');
  await click('Marks', 'cold');
  await openTab(page, 'Marks');
  await page.getByLabel('Search').fill('warm');
  await click('Marks', 'warm');
  assert.equal(stateOf(page).get('range'), period);
  await clearFilter();

  // Nested spans have a row each, beneath that of the marks.
  const timeline = page.getByRole('img', { name: /^Timeline/ });
  const [parsing] = report('--view', 'marks')
    .rows.filter((it) => it.text === 'parsing')
    .slice(5);
  const x =
    170 + ((1400 - 184) * (parsing.time_ns + parsing.duration_ns / 2)) / report().duration_ns;
  for (const [y, text] of [
    [47, 'request'],
    [65, 'parsing'],
  ]) {
    await timeline.hover({ position: { x, y } });
    await page.getByRole('tooltip').getByText(text).waitFor();
  }

  // A search says that it hides the rows, and ends with its tab. So does a zoom.
  await openTab(page, 'Functions');
  await page.getByLabel('Search').fill('no such thing');
  await page.getByText('No row has “no such thing”').waitFor();
  await openTab(page, 'Flame graph');
  assert.equal(await page.getByLabel('Search').inputValue(), '');
  await settle(page, () =>
    page.getByRole('img', { name: /^Flame graph/ }).click({ position: { x: 60, y: 34 } }),
  );
  await openTab(page, 'Call tree');
  assert.ok(stateOf(page).has('zoom'));
  await openTab(page, 'Compare');
  assert.ok(!stateOf(page).has('zoom'));

  // A comparison obeys a thread's chip on both sides, and a row that only the base has opens there.
  await openTab(page, 'Threads');
  await click('Threads', 'poster');
  await openTab(page, 'Compare');
  await settle(page, () => page.getByLabel('Base').selectOption('before'));
  await row(page, 'Changes', 'spin').waitFor();
  const ofPoster = (file) =>
    JSON.parse(perftap('report', file, '--format', 'json', '--tid', 'poster')).total;
  assert.deepEqual(
    [answers.diff.base.total, answers.diff.head.total],
    ['before', 'out'].map(ofPoster),
  );
  await clearFilter();
  await settle(page, () => page.evaluate(() => (location.hash += '&focus=rebuild()')));
  await page.getByText('The base has nothing that the filters name.').waitFor();
  await clearFilter();
  await settle(page, () => page.getByLabel('With their calls').click());
  await click('Changes', 'reindex');
  assert.equal(stateOf(page).get('file'), 'before');
  await row(page, 'Called by', 'serve').waitFor();

  // The program is rebuilt after a change of its source. A long line can be scrolled to.
  execFileSync('sed', ['-i', `s|^APART void serve.*|& /* ${'long '.repeat(60)} */|`, 'browse.cpp']);
  build('-O1');
  await click('Called by', 'serve');
  const source = page.getByRole('grid', { name: 'Source' });
  await source.getByText('perftap_span_end(outer)').waitFor();
  assert.ok(await source.evaluate((it) => it.scrollWidth > it.clientWidth + 1000));
  assert.ok(
    await source
      .locator('.code')
      .evaluateAll((all) => all.every((it) => it.scrollWidth <= it.clientWidth)),
  );
});
