// A recording: its header, session, timeline, filters and tabs.

import { urlState, navigate, link, linkTo, replaceState, parsePeriod } from '../url.js';
import { query, coalesced, isExport, sendCommand } from '../api.js';
import {
  button,
  checkbox,
  el,
  empty,
  errorMessage,
  setChildren,
  waitForPointerUp,
  renderMessage,
} from '../dom.js';
import { duration, moment } from '../units.js';
import { sessionBars } from '../control/session.js';
import { Axis } from '../widgets/axis.js';
import { TABS } from './tabs.js';
import { timeline } from './timeline.js';

/** @import {About, UrlState, Session, View} from '../types.js' */

/** The labels of the URL's filters. */
const FILTERS = { pid: 'Process', tid: 'Thread', module: 'Module', focus: 'Stacks with' };
/** A warning that is redundant while the session's bar is shown. */
const STILL_WRITTEN = 'still being written';

/** The screen for the recording that the URL names. */
export function explorer() {
  const { file } = urlState();
  const [title, method] = [el('h1', 'cut', file), el('p', 'faint cut', 'Reading…')];
  const chooser = el('select', {
    ariaLabel: 'Metric',
    onchange: () => navigate({ metric: chooser.value }),
  });
  const mine = checkbox('Just my code', false, (on) =>
    navigate({ mine: on ? '1' : undefined, zoom: undefined }),
  );
  mine.title = 'Charge the kernel and system libraries to the calls that your code makes';
  const brand = isExport
    ? el('span', 'brand', 'perftap')
    : el('a', { className: 'brand', href: '#', title: 'All recordings' }, 'perftap');
  const [warnings, filters, tabs, main] = [
    el('div', { className: 'warning', role: 'note' }),
    el('div', 'row filters'),
    el('nav', 'row'),
    el('main', ''),
  ];
  const search = el('input', {
    type: 'search',
    placeholder: 'Search  ( / )',
    ariaLabel: 'Search',
    ariaKeyShortcuts: '/',
  });
  const links = TABS.map((tab) => el('a', '', tab.label));
  setChildren(tabs, ...links, search);
  const axis = new Axis();
  const [timelineView, bars] = [timeline(axis), sessionBars(false, () => poll())];
  const header = el(
    'header',
    'row',
    brand,
    el('div', 'grow', title, method),
    !isExport && mine,
    !isExport && chooser,
  );
  const element = el(
    'div',
    'screen',
    header,
    bars.element,
    timelineView.element,
    filters,
    warnings,
    tabs,
    main,
  );

  /** @type {About | undefined} */
  let about;
  /** @type {View | undefined} */
  let view;
  /** @type {{urlState?: string, about?: About, scheme?: string}} What the view was made for. */
  let shown = {};
  let isLive = false;

  search.oninput = () => {
    replaceState({ search: search.value });
    view?.search?.(search.value);
  };
  /** Handles a change that does not affect the costs, such as a zoom. */
  async function follow() {
    showFilters();
    await Promise.all([timelineView.update(), view?.follow?.()]);
  }
  axis.onzoom = follow;

  function showFilters() {
    const state = urlState();
    const chip = (/** @type {string} */ key, /** @type {string} */ text) =>
      el(
        'button',
        {
          className: 'row chip',
          title: 'Take this filter away',
          onclick: () => navigate({ [key]: undefined }),
        },
        el('span', 'cut', text),
        '×',
      );
    const [from, to] = (parsePeriod(state.range) ?? []).map((time) =>
      Math.min(time, axis.whole[1]),
    );
    setChildren(
      filters,
      to > from &&
        chip(
          'range',
          `${moment(from, (to - from) / 100)} to ${moment(to, (to - from) / 100)} ` +
            `(${duration(to - from)})`,
        ),
      ...Object.entries(FILTERS).map(
        ([key, label]) => state[key] && chip(key, `${label} ${state[key]}`),
      ),
      to > from &&
        state.range !== state.window &&
        button('Zoom to the selection', () => navigate({ window: `${from}-${to}` }), 'action'),
      state.window && button('Show all time', () => navigate({ window: undefined }), 'action'),
    );
  }

  /** @param {About} about */
  function showOptions({ metrics }) {
    // It stays as it is while the recording grows, since it may be open.
    if (chooser.options[0]?.value !== metrics[0].name) {
      setChildren(chooser, ...metrics.map((it) => el('option', { value: it.name }, it.noun)));
    }
    const [metric, box] = [urlState().metric ?? metrics[0].name, mine.querySelector('input')];
    if (chooser.value !== metric) chooser.value = metric;
    if (box) box.checked = !!urlState().mine;
  }

  const show = coalesced(async () => {
    if (!about) {
      await lookForSession();
      about = await query({ file }, { view: 'about' });
    }
    const [state, known] = [urlState(), /** @type {About} */ (about)];
    if (state.file !== file) return;
    const offered = TABS.filter((it) => it.isOffered?.(known, state) ?? true);
    const tab = offered.find((it) => it.name === state.tab) ?? TABS[0];
    TABS.forEach((it, index) => {
      const place = offered.indexOf(it) + 1;
      const [ariaCurrent, ariaKeyShortcuts] = [
        it === tab ? 'page' : null,
        place > 0 && place < 10 ? `${place}` : null,
      ];
      const onclick = () => (links[index].href = link({ tab: it.name }));
      Object.assign(links[index], {
        href: link({ tab: it.name }),
        hidden: !place,
        ariaCurrent,
        ariaKeyShortcuts,
        onclick,
      });
    });
    axis.whole = known.period;
    showOptions(known);
    showFilters();

    // A live view that is only being refreshed is not dimmed.
    const wanted = linkTo({ ...state, window: undefined, pick: undefined, search: undefined });
    const [isSame, scheme] = [wanted === shown.urlState, getComputedStyle(main).color];
    main.ariaBusy = `${!isSame || known === shown.about}`;
    if (isSame && known === shown.about && scheme === shown.scheme) await follow();
    else await replaceView(tab, state, isSame);
    shown = { urlState: wanted, about: known, scheme };
    const [typed, searchText] = [search.value, urlState().search ?? ''];
    if (typed !== searchText) search.value = searchText;
    if (typed || searchText) view?.search?.(searchText);
    main.ariaBusy = 'false';
  });

  /**
   * @param {typeof TABS[number]} tab
   * @param {UrlState} state
   * @param {boolean} keepsPlace
   */
  async function replaceView(tab, state, keepsPlace) {
    const failure = (/** @type {unknown} */ error) => ({
      element: empty('This cannot be shown', errorMessage(error)),
    });
    // The timeline draws itself when it is ready.
    timelineView.update();
    /** @type {View} */
    const next = await tab.view(state, axis).catch(failure);
    await waitForPointerUp();
    const top = keepsPlace ? main.querySelector('.scroll')?.scrollTop : 0;
    view = next;
    setChildren(main, view.element);
    main.querySelector('.scroll')?.scrollTo(0, top ?? 0);
    search.disabled = !view.search;
    if (view.head) {
      setChildren(title, view.head.title);
      setChildren(method, [file, view.head.method].filter(Boolean).join(' · '));
      const visibleWarnings = view.head.warnings.filter(
        (it) => !(isLive && it.includes(STILL_WRITTEN)),
      );
      setChildren(warnings, ...renderMessage(visibleWarnings.join(' ')));
    }
  }

  async function lookForSession() {
    /** @type {Session[]} */
    const sessions = isExport ? [] : await sendCommand('sessions');
    const ours = sessions.filter((it) => it.file === file);
    isLive = ours.length > 0;
    bars.update(ours);
  }

  /** Reads what has been added to the file. */
  async function poll() {
    const wasLive = isLive;
    if (isLive) await lookForSession();
    // A finished recording stays in view if the server exits or the file is deleted.
    const now = await query({ file }, { view: 'about' }).catch(() => about);
    if (wasLive === isLive && JSON.stringify(now) === JSON.stringify(about)) return;
    about = now;
    await show();
  }

  return { element, show, poll };
}
