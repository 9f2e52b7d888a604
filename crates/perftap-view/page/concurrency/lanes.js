// A lane for each thread, coloured by its state, or for each CPU. They share the timeline's zoom.

import { urlState, navigate } from '../url.js';
import { query, coalesced } from '../api.js';
import {
  checkbox,
  choices,
  el,
  empty,
  errorMessage,
  setChildren,
  legend,
  onMounted,
} from '../dom.js';
import { duration } from '../units.js';
import { GUTTER } from '../widgets/axis.js';
import { hideTooltip, scrollCanvas, showTooltip } from '../widgets/canvas.js';
import { ACTIVITIES, followWaker, momentPanel, pick } from './moment.js';
import { ROW, paint, threadColor } from './paint.js';

/** @import {UrlState, Head, Lanes, Moment, View} from '../types.js' */
/** @import {Axis} from '../widgets/axis.js' */

/** Rows that are fetched beyond the view, so that scrolling shows no gap. */
const OVERSCAN = 8;
const LABEL =
  'Lanes. Up and down choose a thread, comma and full stop step through its time, ' +
  'W goes to the waker.';

/** Scroll position and focus, kept across renders so that a live view stays in place. */
const last = {
  key: '',
  pick: /** @type {string | undefined} */ (undefined),
  top: 0,
  canvas: /** @type {Element | null} */ (null),
};

/**
 * @param {UrlState} state
 * @param {Axis} axis
 * @returns {Promise<View>}
 */
export async function lanesView(state, axis) {
  const [cores, key] = [
    state.lanes === 'cores',
    [state.file, state.lanes, state.pid, state.tid, state.object].join(),
  ];
  const showsPath = !!state.path && !cores;
  const hadFocus = last.canvas === document.activeElement;
  /** @type {Lanes} */
  let lanes = { period: axis.period, ids: [], first: 0, rows: [], names: {} };
  /** @type {Moment | undefined} */
  let picked;
  let [asked, shownPick, searchText] = ['', '', (state.search ?? '').toLowerCase()];
  const [colors, none] = [el('div', 'row cut'), el('div', 'view')];
  const view = scrollCanvas(LABEL, (ctx, width, height) =>
    paint(ctx, { axis, width, height, top: view.element.scrollTop }, lanes, {
      picked: cores ? undefined : picked,
      showsPath,
    }),
  );
  const isNewPick = last.pick !== state.pick;
  Object.assign(last, {
    pick: state.pick,
    key,
    top: last.key === key ? last.top : 0,
    canvas: view.canvas,
  });
  const panel = el('aside', { className: 'stack panel', hidden: true, ariaLabel: 'Chosen moment' });

  const load = coalesced(async () => {
    const first = Math.max(0, Math.floor(last.top / ROW / OVERSCAN - 1) * OVERSCAN);
    const rows = Math.ceil((view.canvas.clientHeight || innerHeight) / ROW) + 3 * OVERSCAN;
    const question = {
      view: 'lanes',
      cores,
      path: showsPath,
      period: axis.period.map(Math.round),
      buckets: Math.round(innerWidth / (cores ? 6 : 3)),
      first,
      rows,
      search: searchText,
    };
    if (JSON.stringify(question) === asked) return;
    lanes = await query(state, question);
    asked = JSON.stringify(question);
    setChildren(colors, cores ? threadLegend(lanes) : activityLegend(lanes));
    const why = searchText
      ? 'No thread has the text in the search box.'
      : 'Choose another time, or take a filter away.';
    setChildren(none, empty(cores ? 'No core was used here' : 'No thread to show', why));
    [view.element.hidden, none.hidden] = [!lanes.ids.length, lanes.ids.length > 0];
    view.setHeight(lanes.ids.length * ROW);
    view.redraw();
  });

  function scrollToPicked() {
    const y = picked && !cores ? lanes.ids.indexOf(picked.thread) * ROW : -1;
    if (y < 0) return;
    const { element, canvas } = view;
    element.scrollTop = Math.min(y, Math.max(element.scrollTop, y + ROW - canvas.clientHeight));
  }

  const loadPick = coalesced(async () => {
    const wanted = urlState().pick ?? '';
    if (wanted === shownPick) return;
    const [thread, time] = (shownPick = wanted).split('_').map(Number);
    picked = undefined;
    try {
      if (wanted)
        picked = /** @type {Moment} */ (await query(state, { view: 'moment', thread, time }));
      setChildren(panel, ...(picked ? momentPanel(picked) : []));
    } catch (error) {
      setChildren(panel, el('p', 'faint', errorMessage(error)));
    }
    panel.hidden = !wanted;
    scrollToPicked();
    view.redraw();
  });

  /** @param {MouseEvent} event */
  function hitTest({ offsetX, offsetY }) {
    const index = Math.floor((offsetY + view.element.scrollTop) / ROW);
    const [row, time] = [
      lanes.rows[index - lanes.first],
      axis.scale(view.canvas.clientWidth).time(offsetX),
    ];
    const holds = (/** @type {[number, number, ...unknown[]]} */ [start, end]) =>
      start <= time && time < end;
    return {
      id: lanes.ids[index],
      row,
      time,
      span: row?.spans?.find(holds),
      run: row?.runs?.find(holds),
    };
  }

  view.canvas.onpointermove = (event) => {
    const { row, time, span, run } = hitTest(event);
    const [from, to] = lanes.period;
    if (!row) hideTooltip();
    else if (event.offsetX < GUTTER) showTooltip(event, row.label);
    else if (span)
      showTooltip(
        event,
        `${ACTIVITIES[span[2]]} for ${duration(span[1] - span[0])}`,
        span[3] && `Kind: ${span[3]}${span[4] ? `, on ${span[4]}` : ''}`,
        row.label,
      );
    else if (run)
      showTooltip(
        event,
        lanes.names[run[2]],
        `${row.label}, ${run[3]}% busy for ${duration(run[1] - run[0])}`,
      );
    else if (row.shares) {
      const shareOf = (/** @type {number[]} */ parts) =>
        parts[Math.floor(((time - from) / (to - from)) * parts.length)];
      showTooltip(
        event,
        row.label,
        ...row.shares.map(
          ([activity, parts]) => shareOf(parts) > 0 && `${ACTIVITIES[activity]} ${shareOf(parts)}%`,
        ),
        !!row.averagedOver &&
          `Averaged over up to ${duration(row.averagedOver)}. Zoom in for single waits.`,
      );
    } else hideTooltip();
  };
  axis.listen(view.canvas, view.redraw, (event) => {
    const { id, row, time, span, run } = hitTest(event);
    if (event.offsetX >= GUTTER && (span || run || row?.shares)) pick(run?.[2] ?? id, time);
    else navigate({ pick: undefined });
  });
  view.canvas.onkeydown = (event) => {
    const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    const [thread, time = (axis.period[0] + axis.period[1]) / 2] = urlState()
      .pick?.split('_')
      .map(Number) ?? [-1];
    if (step && !cores) pick(lanes.ids[lanes.ids.indexOf(thread) + step] ?? lanes.ids[0], time);
    else if (picked && event.key === ',') pick(thread, picked.start - 1);
    else if (picked && event.key === '.') pick(thread, picked.end);
    else if (picked && event.key === 'w') followWaker(picked);
    else return;
    event.preventDefault();
  };

  /** @type {[Head, void, void]} */
  const [head] = await Promise.all([query(state, { view: 'head' }), load(), loadPick()]);
  const top = last.top;
  onMounted(view.canvas, () => {
    view.setHeight(lanes.ids.length * ROW);
    view.element.scrollTop = top;
    if (isNewPick) scrollToPicked();
    if (hadFocus) view.canvas.focus({ preventScroll: true });
  });
  view.element.addEventListener('scroll', () => {
    last.top = view.element.scrollTop;
    load();
  });

  const toolbar = el(
    'div',
    'row toolbar',
    choices({ threads: 'Threads', cores: 'Cores' }, cores ? 'cores' : 'threads', (value) =>
      navigate({ lanes: value }),
    ),
    !cores &&
      checkbox('Critical path', showsPath, (on) => navigate({ path: on ? '1' : undefined })),
    el('span', 'grow cut faint', 'Click a wait. Ctrl and the wheel zoom.'),
    colors,
  );
  const follow = async () => {
    view.redraw();
    await Promise.all([load(), loadPick()]);
  };
  const search = (/** @type {string} */ text) => {
    searchText = text.toLowerCase();
    load();
  };
  const element = el('div', 'view', toolbar, view.element, none, panel);
  return { element, head, follow, search: cores ? undefined : search };
}

/** @param {Lanes} lanes */
function activityLegend({ rows }) {
  const occurs = (/** @type {string} */ name) =>
    rows.some(
      (row) => row.spans?.some((it) => it[2] === name) || row.shares?.some((it) => it[0] === name),
    );
  return legend(Object.entries(ACTIVITIES).filter(([name]) => occurs(name)));
}

/**
 * For each colour, the threads in view that have it.
 * @param {Lanes} lanes
 */
function threadLegend({ names }) {
  /** @type {Map<string, string[]>} */
  const byColor = new Map();
  for (const [thread, name] of Object.entries(names)) {
    const color = threadColor(Number(thread));
    byColor.set(color, [...(byColor.get(color) ?? []), name]);
  }
  return legend(
    [...byColor].map(([color, [first, ...more]]) => [
      color,
      more.length ? `${first} +${more.length}` : first,
    ]),
  );
}
