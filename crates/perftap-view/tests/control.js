// Saves settings, launches with them, and drives a session that the command line has started.

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFileSync, readdirSync, writeFileSync } from 'node:fs';
import { assertShare, perftap, press, row, scenario, serve, start, total } from './harness.js';

const MANIFEST = '[package]\nname = "mine"\n';
writeFileSync('Cargo.toml', MANIFEST);

await scenario(await serve(), async (page) => {
  await page.getByLabel('Event').selectOption('page-faults');
  const { events } = JSON.parse(perftap('events', '--json'));
  const listed = events.find((/** @type {{name: string}} */ it) => it.name === 'page-faults');
  assert.equal(await page.getByLabel('Interval').inputValue(), `${listed.default_interval}`);
  await page.getByLabel('Event').selectOption({ index: 0 });

  await press(page, 'New program');
  await page.getByLabel('Command').fill('./missing; touch hacked');
  await press(page, 'Launch');
  await page.getByText('Cannot run ./missing;').waitFor();
  assert.deepEqual(
    readdirSync('.').filter((name) => /hacked|missing/.test(name)),
    [],
  );

  await page.getByLabel('Command').fill('./split "600"');
  await page.getByLabel('Name of the settings').fill('Cargo');
  await press(page, 'Save');
  await page.getByText('something other than settings').waitFor();
  assert.equal(readFileSync('Cargo.toml', 'utf8'), MANIFEST);
  await page.getByLabel('Name of the settings').fill('nightly');
  await press(page, 'Save');
  await page.getByText('Saved nightly.toml').waitFor();
  assert.match(perftap('record', '--config', 'nightly.toml', '-o', 'by-config'), /^sixty/);

  await page.reload();
  await page.getByLabel('Event').waitFor();
  await row(page, 'Saved settings', 'nightly.toml').click();
  assert.equal(await page.getByLabel('Command').inputValue(), './split 600');
  await press(page, 'Launch');
  // The program ends by itself, and its report stays.
  await row(page, 'Functions that do the most work themselves', 'spin').waitFor();
  await page.getByRole('region', { name: /^Session/ }).waitFor({ state: 'detached' });
  await page.getByRole('link', { name: 'Functions' }).click();
  await page.reload();
  await assertShare(total(row(page, 'Functions', 'sixty')), 60);
  const log = readdirSync('.').find((name) => /^split-.*\.log$/.test(name));
  assert.match(readFileSync(`${log}`, 'utf8'), /^sixty \d+/);

  const puppet = await start('./puppet');
  perftap('start', '-o', 'by-hand', '-p', `${puppet.child.pid}`);
  await puppet.ask('beta 100');
  await page.getByRole('link', { name: 'perftap' }).click();
  await page.getByRole('searchbox', { name: 'Process' }).fill(`${puppet.child.pid}`);
  await row(page, 'Processes', `${puppet.child.pid}`).getByText('attached').waitFor();
  const bar = page.getByRole('region', { name: `Session ${process.env.PERFTAP_SESSION}` });
  await press(bar, 'Terminate…');
  await press(page, 'Cancel');
  await puppet.ask('beta 1');
  assert.equal(puppet.child.signalCode, null);
  await press(bar, 'Terminate…');
  const [[, signal]] = await Promise.all([once(puppet.child, 'exit'), press(page, 'Terminate')]);
  assert.equal(signal, 'SIGTERM');
  await assertShare(total(row(page, 'Hot path', 'beta')), 100);
});
