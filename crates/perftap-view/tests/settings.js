// Saves settings over others, and refuses those that could not record.

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { existsSync, readFileSync, readdirSync, statSync, writeFileSync } from 'node:fs';
import { press, row, scenario, serve, start } from './harness.js';

const SAVED =
  '# Ask before changing.\nrate = 500 # enough\ntargets = ["db"]\ncommand = ["./load"]\n';
writeFileSync('both.toml', SAVED);
const NOBODY = 65534;
Object.assign(process.env, { SUDO_UID: NOBODY, SUDO_GID: NOBODY });
const puppet = await start('./puppet');

await scenario(await serve(), async (page) => {
  const save = async (name) => {
    await page.getByLabel('Name of the settings').fill(name);
    await press(page, 'Save');
  };
  await save('both');
  await press(page.getByRole('dialog').filter({ hasText: 'Replace both.toml?' }), 'Cancel');
  assert.equal(readFileSync('both.toml', 'utf8'), SAVED);

  await row(page, 'Saved settings', 'both.toml').click();
  await page.getByLabel('Command').fill('./load 2');
  await press(page, 'Save');
  await press(page, 'Replace');
  await page.getByText('Saved both.toml').waitFor();
  const edited = readFileSync('both.toml', 'utf8');
  assert.ok(edited.startsWith(SAVED.replace('"./load"', '"./load", "2"')), edited);

  await page.reload();
  await page.locator('#interval').fill('0');
  await save('wrong');
  await page.getByText('The interval is a whole number from 1 on').waitFor();
  await page.getByLabel('Event').selectOption('page-faults');
  await page.getByLabel('Mode').selectOption('concurrency');
  await press(page, 'Save');
  await page.getByText('mode samples the CPU, not page-faults').waitFor();
  assert.ok(!existsSync('wrong.toml'));

  // A process that has ended under the pointer is saved by its name.
  await page.getByLabel('Mode').selectOption('sample');
  await page.getByRole('searchbox', { name: 'Process' }).fill(`${puppet.child.pid}`);
  await row(page, 'Processes', `${puppet.child.pid}`).click();
  puppet.child.kill();
  await once(puppet.child, 'exit');
  await row(page, 'Processes', `${puppet.child.pid}`).getByText('ended').waitFor();
  await save('ended');
  await page.getByText('Saved ended.toml').waitFor();
  assert.match(readFileSync('ended.toml', 'utf8'), /targets = \["puppet"\]/);

  await press(page, 'New program');
  await page.getByLabel('Command').fill('true');
  await press(page, 'Launch');
  await page.waitForURL(/file=true/);
  const made = readdirSync('.').filter((it) => /^(ended\.toml|true-.*)$/.test(it));
  const owner = process.getuid() || NOBODY;
  assert.deepEqual(
    made.map((it) => statSync(it).uid),
    [owner, owner, owner],
  );
});
