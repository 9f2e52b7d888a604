// Measures the interface on a recording: `node speed.js PERFTAP RECORDING`. Prints milliseconds as
// JSON: from starting the server to the first view, and the median time in which each view answers.

import { launch, start } from './harness.js';

const ROUNDS = 5;
const [executable, recording] = process.argv.slice(2);
const browser = await launch();
const page = await browser.newPage({ viewport: { width: 1400, height: 900 } });
page.setDefaultTimeout(120_000);

const began = performance.now();
await page.goto((await start(executable, 'view', '--no-open', recording)).greeting);
await page.waitForFunction(() => document.querySelector('main[aria-busy="false"]'));
/** @type {Record<string, number>} */
const times = { first_paint: Math.round(performance.now() - began) };

/**
 * Changes the URL as a drag or a click does, and times the page until it has drawn the response.
 * @param {Record<string, string>} changes
 * @returns {Promise<number>}
 */
const time = (changes) =>
  page.evaluate((changes) => {
    const [main, start] = [
      /** @type {Element} */ (document.querySelector('main')),
      performance.now(),
    ];
    const state = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
    location.hash = `${new URLSearchParams({ ...state, ...changes })}`;
    return new Promise((done, failed) => {
      const observer = new MutationObserver(() => {
        if (main.ariaBusy === 'true') return;
        observer.disconnect();
        if (main.querySelector('.empty')?.checkVisibility()) failed(new Error(main.textContent));
        requestAnimationFrame(() => setTimeout(() => done(performance.now() - start)));
      });
      observer.observe(main, { attributes: true });
    });
  }, changes);

const end = await page.evaluate(async () => {
  const file = new URLSearchParams(location.hash.slice(1)).get('file');
  const headers = { Authorization: `Bearer ${localStorage.getItem('token')}` };
  const body = JSON.stringify({ file, question: { view: 'about' } });
  return (await (await fetch('api/query', { method: 'POST', headers, body })).json()).period[1];
});

/**
 * @param {string} tab
 * @param {'range' | 'window'} key Whether to select or to zoom.
 */
async function measure(tab, key) {
  await time({ tab, range: '', window: '' });
  const all = [];
  // Each takes in about half of the recording, and no two are alike.
  for (let round = 1; round <= ROUNDS; round++) {
    const period = [round / 20, 0.5 + round / 20].map((part) => Math.round(part * end));
    all.push(await time({ [key]: period.join('-') }));
  }
  times[`${key === 'range' ? 'select' : 'zoom'}_${tab}`] = Math.round(
    all.sort((a, b) => a - b)[ROUNDS >> 1],
  );
}

const hasLanes = await page.getByRole('link', { name: 'Lanes' }).isVisible();
for (const tab of ['flame', 'tree', 'functions', 'summary']) await measure(tab, 'range');
await measure(hasLanes ? 'lanes' : 'flame', 'window');
console.log(JSON.stringify(times));
await browser.close();
process.exit();
