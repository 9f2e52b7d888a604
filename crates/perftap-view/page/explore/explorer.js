// A recording: its header, session, timeline, filters and tabs.

import { urlState, navigate, link, linkTo, replaceState, parsePeriod, periodText } from '../url.js';
import { query, coalesced, isExport, sendCommand } from '../api.js';
import { setClock, unixTime, withTimesOfDay } from '../clock.js';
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
import { toTab } from '../links.js';
import { launchFailure } from '../control/launch.js';
import { sessionBars } from '../control/session.js';
import { Axis } from '../widgets/axis.js';
import { filterChips, hasFilters, metricOf, NO_FILTERS } from './filters.js';
import { TABS } from './tabs.js';
import { timeline } from './timeline.js';

/** @import {About, UrlState, Session, View} from '../types.js' */

/** The timeline's grouping that is not of processes. */
const BY_CODE = 'kind of code';
/** A warning that is redundant while the session's bar is shown. */
const STILL_WRITTEN = 'still being written';

/** The screen for the recording that the URL names. */
export function explorer() {
  const { file } = urlState();
  const [title, method] = [el('h1', 'cut', file), el('p', 'faint cut', 'Reading…')];
  const chooser = el('select', {
    ariaLabel: 'Metric',
    onchange: () => navigate({ metric: chooser.value, pageMetric: undefined }),
  });
  const grouper = el('select', {
    ariaLabel: 'Timeline by',
    hidden: true,
    onchange: () => navigate({ grouping: grouper.value }),
  });
  const failure = launchFailure(file);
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
    grouper,
    !isExport && mine,
    !isExport && chooser,
  );
  const element = el(
    'div',
    'screen',
    header,
    bars.element,
    failure.element,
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
  const updateTimeline = () =>
    timelineView.update(grouper.hidden || grouper.value === BY_CODE ? undefined : grouper.value);

  /** Handles a change that does not affect the costs, such as a zoom. */
  async function follow() {
    if (about) setChildren(filters, ...filterChips(about));
    await Promise.all([updateTimeline(), view?.follow?.()]);
  }
  axis.onzoom = follow;

  /** @param {About} about */
  function showOptions(about) {
    const [state, { groupings = [], defaultGrouping }] = [urlState(), about];
    const metric = metricOf(state, about);
    setOptions(
      chooser,
      about.metrics.map((it) => [it.name, it.noun]),
      metric.name,
    );
    setOptions(
      grouper,
      [BY_CODE, ...groupings].map((it) => [it, `Timeline by ${it}`]),
      state.grouping ?? defaultGrouping ?? BY_CODE,
    );
    grouper.hidden = !groupings.length || metric.isOfHeap;
    const box = mine.querySelector('input');
    if (box) box.checked = !!state.mine;
  }

  const show = coalesced(async () => {
    if (!about) {
      await lookForSession();
      about = await query({ file }, { view: 'about' });
      setClock(about?.clock ?? []);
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
      const onclick = () => (links[index].href = link(toTab(it.name)));
      Object.assign(links[index], {
        href: link(toTab(it.name)),
        hidden: !place,
        ariaCurrent,
        ariaKeyShortcuts,
        onclick,
      });
    });
    axis.whole = known.period;
    showOptions(known);
    setChildren(filters, ...filterChips(known));

    // A live view that is only being refreshed is not dimmed.
    const wanted = linkTo({
      ...state,
      window: undefined,
      pick: undefined,
      search: undefined,
      grouping: undefined,
    });
    const [isSame, scheme] = [wanted === shown.urlState, getComputedStyle(main).color];
    main.ariaBusy = `${!isSame || known === shown.about}`;
    if (isSame && known === shown.about && scheme === shown.scheme) await follow();
    else await replaceView(tab, state, known, isSame);
    shown = { urlState: wanted, about: known, scheme };
    const [typed, searchText] = [search.value, urlState().search ?? ''];
    if (typed !== searchText) search.value = searchText;
    if (typed || searchText) view?.search?.(searchText);
    main.ariaBusy = 'false';
  });

  /**
   * @param {typeof TABS[number]} tab
   * @param {UrlState} state
   * @param {About} about
   * @param {boolean} keepsPlace
   */
  async function replaceView(tab, state, about, keepsPlace) {
    const placeholder = (/** @type {unknown} */ error) => ({
      element: empty(
        'This cannot be shown',
        errorMessage(error),
        hasFilters(state) && button('Take the filters away', () => navigate(NO_FILTERS)),
      ),
    });
    // The timeline draws itself when it is ready.
    updateTimeline();
    /** @type {View} */
    const next = await tab.view(state, axis, about).catch(placeholder);
    await waitForPointerUp();
    const top = keepsPlace ? main.querySelector('.scroll')?.scrollTop : 0;
    view = next;
    setChildren(main, view.element);
    main.querySelector('.scroll')?.scrollTo(0, top ?? 0);
    search.disabled = !view.search;
    if (view.head) {
      setChildren(title, withTimesOfDay(view.head.title));
      setChildren(method, [file, view.head.method].filter(Boolean).join(' · '));
      const visibleWarnings = view.head.warnings.filter(
        (it) => !(isLive && it.includes(STILL_WRITTEN)),
      );
      setChildren(warnings, ...renderMessage(visibleWarnings.join(' ')));
    }
  }

  async function lookForSession() {
    if (isExport) return;
    /** @type {[Session[], void]} */
    const [sessions] = await Promise.all([sendCommand('sessions'), failure.update()]);
    const ours = sessions.filter((it) => it.file === file);
    isLive = ours.length > 0;
    bars.update(ours);
  }

  /** Reads what has been added to the file. */
  async function poll() {
    const wasLive = isLive;
    await lookForSession();
    // A finished recording stays in view if the file is deleted.
    const now = await query({ file }, { view: 'about' }).catch(() => about);
    if (urlState().file !== file) return;
    if (wasLive === isLive && JSON.stringify(now) === JSON.stringify(about)) return;
    if (about?.clock?.length && now.clock?.length) keepTimesOfDay(now.clock);
    else setClock(now.clock ?? []);
    about = now;
    await show();
  }

  return { element, show, poll };
}

/**
 * It stays as it is while the recording grows, since it may be open.
 * @param {HTMLSelectElement} select
 * @param {string[][]} options The value and the label of each.
 * @param {string} chosen
 */
function setOptions(select, options, chosen) {
  if ([...select.options].map((it) => it.value).join() !== options.map((it) => it[0]).join())
    setChildren(select, ...options.map(([value, label]) => el('option', { value }, label)));
  if (select.value !== chosen) select.value = chosen;
}

/**
 * When a history drops its oldest segment, its times count from a later start.
 * @param {NonNullable<About['clock']>} clock The new one.
 */
function keepTimesOfDay(clock) {
  const before = unixTime(0);
  setClock(clock);
  const shift = (unixTime(0) - before) * 1e6;
  for (const key of shift ? ['range', 'baseRange', 'window'] : []) {
    const [from, to] = parsePeriod(urlState()[key])?.map((it) => Math.max(0, it - shift)) ?? [];
    replaceState({ [key]: to > from ? periodText([from, to]) : undefined });
  }
}
