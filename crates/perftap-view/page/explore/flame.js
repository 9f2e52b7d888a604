// The flame graph, with its root at the top.

import { el, legend, onMounted } from '../dom.js';
import { cost, percent } from '../units.js';
import { hideTooltip, palette, scrollCanvas, showTooltip, drawText } from '../widgets/canvas.js';
import { noDataPlaceholder } from './reports.js';
import { Tree, treeToolbar } from './tree.js';

/** @import {About, UrlState, View} from '../types.js' */

const ROW = 19;
const MARGIN = 14;

/** Scroll position, cursor and focus, kept across renders so that a live view stays in place. */
const last = { zoom: '', top: 0, cursor: -1, canvas: /** @type {Element | null} */ (null) };

/** @type {(state: UrlState, axis: unknown, about: About) => Promise<View>} */
export const flameGraph = async (state, _, about) => flameOf(await Tree.fetch(state), state, about);

/**
 * @param {Tree} tree
 * @param {UrlState} state
 * @param {About} about
 * @returns {View}
 */
export function flameOf(tree, state, about) {
  const { head, depth, total, own, id, changes } = tree.nodes;
  if (!head.total) return { element: noDataPlaceholder(head, about), head };
  const { root } = tree;
  const toolbar = treeToolbar(tree, legend(Object.entries(tree.nodes.legend)));
  const view = scrollCanvas(
    'Flame graph. Arrow keys move, Enter zooms in, Escape zooms out, O opens the function.',
    draw,
  );
  const zoom = [state.file, state.tab, state.zoom, state.inverted].join();
  let [hovered, cursor] = [-1, last.zoom === zoom ? id.indexOf(last.cursor) : -1];

  /**
   * Where a node is, in the view. The callers of the root are as wide as it.
   * @param {number} node
   */
  function box(node) {
    const scale = (view.canvas.clientWidth - 2 * MARGIN) / total[root];
    const x = MARGIN + (node < root ? 0 : (tree.offset[node] - tree.offset[root]) * scale);
    return {
      x,
      y: 6 + depth[node] * ROW - view.element.scrollTop,
      width: total[Math.max(node, root)] * scale,
    };
  }

  /** The nodes that are wide enough to see. */
  function* visible() {
    for (let node = tree.parent[root]; node >= 0; node = tree.parent[node]) yield node;
    const minCost = total[root] / view.canvas.clientWidth / 2;
    for (
      let node = root;
      node < tree.end[root];
      node = total[node] < minCost ? tree.end[node] : node + 1
    ) {
      if (total[node] >= minCost) yield node;
    }
  }

  /** @type {import('../widgets/canvas.js').Draw} */
  function draw(ctx, _, height) {
    const color = palette();
    let deepest = 0;
    for (const node of visible()) {
      deepest = Math.max(deepest, depth[node]);
      const { x, y, width } = box(node);
      if (y < -ROW || y > height) continue;
      const isFaded = tree.found ? !tree.matches(node) : node < root;
      ctx.globalAlpha = isFaded ? 0.3 : 1;
      ctx.fillStyle = color(tree.matches(node) ? 'match' : tree.color(node));
      ctx.fillRect(x, y, width > 2 ? width - 1 : width * 0.7, ROW - 1);
      ctx.globalAlpha = 1;
      ctx.fillStyle = color(isFaded ? 'text' : 'on-frame');
      if (width > 24)
        drawText(ctx, label(ctx, tree.name(node).short, width - 8), x + 4, y + ROW / 2, width - 8);
    }
    ctx.strokeStyle = color('text');
    ctx.lineWidth = 1.5;
    for (const { x, y, width } of [hovered, cursor].filter((node) => node >= 0).map(box)) {
      ctx.strokeRect(x, y, Math.max(1, width - 1), ROW - 1);
    }
    view.setHeight((deepest + 2) * ROW);
  }

  /** @param {MouseEvent} event */
  function nodeAt({ offsetX, offsetY }) {
    for (const node of visible()) {
      const { x, y, width } = box(node);
      if (offsetY >= y && offsetY < y + ROW && offsetX >= x && offsetX < x + width) return node;
    }
    return -1;
  }

  /**
   * @param {{clientX: number, clientY: number}} at
   * @param {number} node
   */
  function describe(at, node) {
    if (node < 0) return hideTooltip();
    const { whole, module } = tree.name(node);
    if (changes) {
      const { base } = changes[node];
      const [before, now] = [base, total[node] - base].map((it) => cost(it, head.unit));
      return showTooltip(at, whole, `${before} → ${now}`);
    }
    const amount = (/** @type {number} */ it) =>
      `${cost(it, head.unit)} (${percent(tree.share(it))})`;
    const self = own[node] > 0 && !tree.inverted ? `, self ${amount(own[node])}` : '';
    showTooltip(
      at,
      whole,
      `Total ${amount(total[node])}${self}`,
      module && el('span', 'faint', module),
    );
  }

  /** @param {number} node */
  function moveTo(node) {
    [cursor, last.cursor] = [node, id[node]];
    const { y } = box(node);
    view.element.scrollTop += Math.min(y, Math.max(0, y + 2 * ROW - view.canvas.clientHeight));
    const [frame, at] = [view.canvas.getBoundingClientRect(), box(node)];
    describe({ clientX: frame.x + at.x, clientY: frame.y + at.y + 4 }, node);
    toolbar.choose(node);
    view.redraw();
  }

  view.canvas.onpointermove = (event) => {
    const node = nodeAt(event);
    describe(event, node);
    view.canvas.style.cursor = node < 0 ? '' : 'pointer';
    if (node === hovered) return;
    hovered = node;
    view.redraw();
  };
  view.canvas.addEventListener('pointerleave', () => {
    hovered = -1;
    view.redraw();
  });
  view.canvas.onclick = (event) => nodeAt(event) >= 0 && tree.zoom(nodeAt(event));
  view.canvas.onkeydown = (event) => {
    const node = cursor < 0 ? root : cursor;
    const peers = [...visible()].filter((it) => depth[it] === depth[node]);
    const below =
      node < root
        ? [...visible()].find((it) => tree.parent[it] === node)
        : tree.children(node).next().value;
    const [ArrowLeft, ArrowRight] = [-1, 1].map((step) => peers[peers.indexOf(node) + step]);
    /** @type {Record<string, number | void>} */
    const moves = {
      ArrowUp: Math.max(0, tree.parent[node]),
      ArrowDown: below,
      ArrowLeft,
      ArrowRight,
    };
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key in moves) moveTo(moves[event.key] ?? node);
    else if (event.key === 'Enter') tree.zoom(node);
    else if (event.key === 'Escape') tree.zoom(0);
    else if (event.key === 'o') tree.open(node);
    else return;
    event.preventDefault();
  };

  const hadFocus = last.canvas === document.activeElement;
  Object.assign(last, {
    top: last.zoom === zoom ? last.top : Math.max(0, depth[root] - 4) * ROW,
    zoom,
    canvas: view.canvas,
  });
  const top = last.top;
  view.element.addEventListener('scroll', () => (last.top = view.element.scrollTop));
  onMounted(view.canvas, () => {
    view.redraw();
    view.element.scrollTop = top;
    if (hadFocus) view.canvas.focus({ preventScroll: true });
  });

  const search = (/** @type {string} */ text) => {
    toolbar.search(text);
    view.redraw();
  };
  return { element: el('div', 'view', toolbar.element, view.element), head, search };
}

/**
 * Drops a name's outer scopes until it fits.
 * @param {CanvasRenderingContext2D} ctx
 * @param {string} name
 * @param {number} room
 */
function label(ctx, name, room) {
  const scopes = name.split('::').slice(-8);
  while (scopes.length > 1 && ctx.measureText(scopes.join('::')).width > room) scopes.shift();
  return scopes.join('::');
}
