// Sessions that end, share a name, are suspended or fail, while the home screen is open.

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { perftap, press, row, scenario, serve, start } from './harness.js';

const NAME = process.env.PERFTAP_SESSION;
const [first, second] = [await start('./puppet'), await start('./puppet')];
const record = (file, { child }, ...words) =>
  perftap('start', '-o', file, '-p', `${child.pid}`, ...words);

await scenario(await serve(), async (page) => {
  const barOf = (name) => page.getByRole('region', { name: `Session ${name}`, exact: true });
  const [bar, other] = [NAME, `${NAME}-other`].map(barOf);
  const home = () => page.getByRole('link', { name: 'perftap' }).click();

  // What was meant for one session does not reach the next of its name.
  record('before', first);
  const [asked] = await Promise.all([
    page.waitForRequest((it) => it.postData()?.includes('list-terminated')),
    press(bar, 'Terminate…'),
  ]);
  await page.getByRole('dialog').getByText(`puppet (${first.child.pid})`).waitFor();
  perftap('stop');
  record('after', second);
  await page.getByRole('dialog').waitFor({ state: 'detached' });
  const late = {
    data: asked.postData().replace('list-terminated', 'terminate'),
    headers: asked.headers(),
  };
  assert.match(
    (await (await page.request.post(asked.url(), late)).json()).error,
    /that session has ended/,
  );
  await bar.getByText(`puppet (${second.child.pid})`).waitFor();
  assert.equal(await bar.getByRole('link', { name: 'Watch' }).getAttribute('href'), '#file=after');

  // Its only process is paused, and then resumed from the bar.
  perftap('pause', '-p', `${second.child.pid}`);
  await bar.getByRole('status').getByText('Paused').waitFor();
  await press(bar, 'Resume');
  await bar.getByRole('status').getByText('Recording').waitFor();

  // A suspended session holds nothing up.
  record('other', first, '--session', `${NAME}-other`);
  await other.waitFor();
  const { pid } = JSON.parse(perftap('status', '--json'));
  process.kill(pid, 'SIGSTOP');
  try {
    await bar.getByRole('status').getByText('Not answering').waitFor({ timeout: 9000 });
    perftap('pause', '--session', `${NAME}-other`);
    await other.getByRole('status').getByText('Paused').waitFor({ timeout: 9000 });
  } finally {
    process.kill(pid, 'SIGCONT');
  }
  await bar.getByRole('status').getByText('Recording').waitFor();

  // A failed poll is shown, and keeps the form.
  await page.getByLabel('Stop after').fill('7s');
  await page.route('**/api/control', (it) => it.fulfill({ json: { error: 'it has failed' } }));
  await page.getByRole('alert').getByText('It has failed').waitFor();
  await page.unroute('**/api/control');
  await page.getByText('It has failed').waitFor({ state: 'detached' });
  assert.equal(await page.getByLabel('Stop after').inputValue(), '7s');

  // The second click of a double one does not stop the session that has moved beneath it.
  await other.getByRole('button', { name: 'Stop' }).dispatchEvent('click', { detail: 2 });
  await press(bar, 'Stop');
  await page.waitForURL(/file=after/);
  await home();
  await press(other, 'Stop');
  await page.waitForURL(/file=other/);
  await home();

  // Terminate signals all that it names.
  const script = await start('sh', '-c', 'exec 3<&0; ./puppet <&3; true');
  const child = script.greeting.split(' ')[1];
  record('script', script);
  await press(bar, 'Terminate…');
  await page
    .getByRole('dialog')
    .getByText(`sh (${script.child.pid})`)
    .getByText(`puppet (${child})`)
    .waitFor();
  // The script's output ends only when its child has closed it too.
  await Promise.all([once(script.child.stdout, 'end'), press(page, 'Terminate')]);
  await page.waitForURL(/file=script/);
  await home();

  // Namesakes differ in their commands, and the list is sorted again after a click.
  const [idle, busy] = [
    await start('./puppet', `${NAME}-idle`),
    await start('./puppet', `${NAME}-busy`),
  ];
  await page.getByRole('searchbox', { name: 'Process' }).fill(`puppet ${NAME}-`);
  await row(page, 'Processes', `${busy.child.pid}`).getByText(`./puppet ${NAME}-busy`).waitFor();
  await row(page, 'Processes', `${idle.child.pid}`).click();
  await page.mouse.move(0, 0);
  busy.child.stdin.write('alpha 30000\n');
  await row(page, 'Processes', `${busy.child.pid}`)
    .and(page.locator('[aria-rowindex="2"]'))
    .waitFor();
  busy.child.kill();
  assert.equal(
    await row(page, 'Processes', `${idle.child.pid}`).getAttribute('aria-selected'),
    'true',
  );

  // A launched program that crashes is said to.
  await press(page, 'New program');
  await page.getByLabel('Stop after').fill('');
  await page.getByLabel('Command').fill(`sh -c 'echo last words; ulimit -c 0; kill -SEGV $$'`);
  await press(page, 'Launch');
  await page.getByRole('alert').getByText('The program was ended by SIGSEGV').waitFor();
  await page.locator('.failure').getByText('last words').waitFor();
});
