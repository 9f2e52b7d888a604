// Opens each of two static functions of one name, and finds only its own caller.

import assert from 'node:assert/strict';
import { openTab, row, scenario, serve } from './harness.js';

await scenario(await serve('out'), async (page) => {
  for (const [name, caller, other] of [
    ['helper@other.c', 'call_other', 'main'],
    ['helper@main.c', 'main', 'call_other'],
  ]) {
    await openTab(page, 'Functions');
    await row(page, 'Functions', name).click();
    await page.getByRole('heading', { name }).waitFor();
    await row(page, 'Called by', caller).waitFor();
    assert.equal(await row(page, 'Called by', other).count(), 0);
  }
});
