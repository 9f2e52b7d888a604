// Clicks tabs, rows, links and buttons at random in the recording `out`. No page may be an error, and
// each must have the cost of the row that led to it.

import assert from 'node:assert/strict';
import { copyFileSync } from 'node:fs';
import { scenario, serve, settle, stateOf } from './harness.js';

const STEPS = 70;
/** The tables whose rows have the whole cost of a function. Others' have a part: one path, or one wait. */
const OF_WHOLE_FUNCTIONS = ['Functions', 'Statistics', 'top_self', 'top_total'];
/** Their times are on the critical path, and so not those of any metric. */
const OF_THE_PATH = ['critical-path', 'what-if', 'slow-calls'];

let seed = Number(process.env.SEED ?? 1);
const random = (count) => Math.floor(((seed = (seed * 48271) % 2147483647) / 2147483647) * count);
const cellsOf = (table, key) => table.columns.find((it) => it.key === key)?.cells;

/** A row's cost in the metric of the page that it leads to. */
function costOf(table, row, metric, link) {
  const keys = {
    bytes: ['total', 'bytes'],
    'live-bytes': ['total', 'live_bytes'],
    allocations: ['total', 'allocations'],
    exceptions: ['total', 'throws'],
    elapsed: ['total', 'elapsed_ns'],
    application: ['total', 'application_ns'],
    calls: ['total', 'calls'],
  }[metric] ?? [...(cellsOf(table, 'waits') || link.pageMetric ? ['time_ns'] : []), 'total'];
  return (link.module ? ['self'] : keys)
    .map((key) => cellsOf(table, key)?.[row])
    .find((it) => it > 0);
}

/** Returns whether the page was checked for the row's cost itself. */
function checkCost({ table, label, row, link, from }, state, answers) {
  const tab = state.get('tab');
  if (!['function', 'flame', 'lanes'].includes(tab)) return false;
  const head =
    (tab === 'function' ? answers.callers : tab === 'flame' ? answers.tree : answers.head).head ??
    answers.head;
  const cost = OF_THE_PATH.includes(from.get('tab'))
    ? undefined
    : costOf(table, row, head.metric, link);
  if (tab === 'flame' || tab === 'lanes') {
    if (!cost || link.range || from.get('tab') === 'files') return false;
    // The time that threads ran is measured, and their CPU time is sampled.
    if (table.key === 'states' && head.metric === 'cpu') return false;
    // A row of waits has only those of one kind.
    if (cellsOf(table, 'waits')) assert.ok(cost <= head.total, `${cost} of ${head.total}`);
    else assert.equal(head.total, cost);
    return head.total === cost;
  }
  const [related] = answers.callers.tables;
  const totals = (relation) =>
    cellsOf(related, 'total').filter(
      (_, index) => cellsOf(related, 'relation')[index] === relation,
    );
  const [whole] = totals('function');
  if (!cost) return false;
  if (OF_WHOLE_FUNCTIONS.includes(label) || OF_WHOLE_FUNCTIONS.includes(table.key))
    assert.equal(whole, cost);
  else if (cellsOf(table, 'relation'))
    assert.ok(totals(label === 'Calls' ? 'caller' : 'callee').includes(cost), `${cost} is listed`);
  else if (link.line && table.key !== 'stacks') {
    const [source] = answers.source.tables;
    assert.equal(
      cellsOf(source, 'total')[cellsOf(source, 'line').indexOf(Number(link.line))],
      cost,
    );
  } else {
    assert.ok(cost <= whole, `${cost} of ${whole}`);
    return cost === whole;
  }
  return true;
}

copyFileSync('out', 'copy');

await scenario(await serve('out'), async (page, answers) => {
  await settle(page);
  const pick = async (selector) =>
    page.locator(selector).nth(random(await page.locator(selector).count()));
  let checked = 0;
  for (let step = 0; step < STEPS; step++) {
    const from = stateOf(page);
    // A table draws its rows again when it scrolls.
    const inView = 'main [role=rowgroup] > :nth-child(-n + 12)';
    const [rows, others] = [
      `${inView}.opens`,
      inView + ' .link, main .offers button, .filters .chip',
    ];
    const [hasRows, hasOthers] = await Promise.all(
      [rows, others].map((it) => page.locator(it).count()),
    );
    const choice = random(10);
    let isLink = choice < 6 && hasRows > 0 && from.get('tab') !== 'function';
    if (choice < 6 && hasRows && ['compare', 'lanes'].includes(from.get('tab'))) {
      const element = await pick(rows);
      await settle(page, () => element.getByRole('gridcell').first().click());
    } else if (choice < 6 && hasRows) {
      const element = await pick(rows);
      const [label, row] = await element.evaluate((it) => [
        it.closest('.grid').ariaLabel,
        it.ariaRowIndex - 2,
      ]);
      const { tables } = from.get('tab') === 'function' ? answers.callers : answers.report;
      const table = tables.find((it) => it.title === label) ?? tables[0];
      const index =
        cellsOf(table, 'relation')?.indexOf(label === 'Calls' ? 'callee' : 'caller') ?? 0;
      const link = table.columns.find((it) => it.linksRows).links[index + row];
      await settle(page, () => element.getByRole('gridcell').first().click());
      if (
        `${from}` !== `${stateOf(page)}` &&
        (await page.locator('main .empty h2').allInnerTexts()).join() !== 'This cannot be shown'
      ) {
        try {
          checked += Number(
            checkCost({ table, label, row: index + row, link, from }, stateOf(page), answers),
          );
        } catch (error) {
          throw new Error(`row ${row} of “${label}” in ${from} leads to ${stateOf(page)}`, {
            cause: error,
          });
        }
      }
    } else if (choice < 6 && from.get('tab') === 'compare' && !from.has('base')) {
      await settle(page, () => page.getByLabel('Base').selectOption('copy'));
    } else if (choice < 6 && from.get('tab') === 'lanes' && answers.lanes.ids.length) {
      const position = { x: 180 + random(1200), y: 12 + 24 * random(answers.lanes.ids.length) };
      await settle(page, () => page.getByRole('img', { name: /^Lanes/ }).click({ position }));
    } else {
      const element = await pick(choice < 8 && hasOthers ? others : 'nav a:not([hidden])');
      isLink = await element.evaluate((it) => it.matches('.link'));
      await settle(page, () => element.click());
    }
    const [state, where] = [stateOf(page), `${from} leads to ${stateOf(page)}`];
    assert.equal(await page.getByText(/^(This|These two) cannot be/).count(), 0, where);
    if (state.get('tab') === 'function' && isLink)
      assert.ok(cellsOf(answers.callers.tables[0], 'total').length > 0, `no cost: ${where}`);
  }
  assert.ok(checked >= 5, `only ${checked} costs were compared`);
});
