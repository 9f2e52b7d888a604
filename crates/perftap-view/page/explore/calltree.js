// The call tree, whose rows open and close.

import { el, setChildren, swatch } from '../dom.js';
import { cost } from '../units.js';
import { grid } from '../widgets/grid.js';
import { drawShare } from '../widgets/table.js';
import { noDataPlaceholder } from './reports.js';
import { Tree, treeToolbar } from './tree.js';

/** @import {About, UrlState, View} from '../types.js' */
/** @import {GridColumn} from '../widgets/grid.js' */

const INDENT = 12;
/**
 * The hot path starts expanded while its calls have at least this percentage of the root's cost.
 */
const HOT = 10;

/** @type {Map<string, boolean>} What the user has opened or closed, by tree and node. */
const toggled = new Map();

/**
 * @param {UrlState} state
 * @param {unknown} _
 * @param {About} about
 * @returns {Promise<View>}
 */
export async function callTree(state, _, about) {
  const tree = await Tree.fetch(state);
  const { head, depth, total, own, pooled, id } = tree.nodes;
  if (!head.total) return { element: noDataPlaceholder(head, about), head };
  const toolbar = treeToolbar(
    tree,
    el('span', 'faint', 'Arrow keys move and unfold, * unfolds all, Enter opens a function'),
  );
  const top = Math.max(1, depth[tree.root]);
  /** @type {{node: number, isPool: boolean}[]} A pool row sums its node's small children. */
  let rows = [];
  /** @type {Set<number>} */
  let unfolded = new Set();
  /** @type {Set<number> | undefined} During a search, the nodes that lead to a match. */
  let leading;
  let searched = '';

  const keyOf = (/** @type {number} */ node) =>
    [state.file, state.inverted, searched, id[node]].join();
  const canOpen = (/** @type {number} */ node) => tree.end[node] > node + 1 || pooled[node] > 0;
  const isOpen = (/** @type {number} */ node) =>
    node === 0 || (canOpen(node) && (toggled.get(keyOf(node)) ?? unfolded.has(node)));

  function unfold() {
    unfolded = new Set([tree.root]);
    leading = searched ? new Set() : undefined;
    for (let node = tree.root; leading && node < tree.end[tree.root]; node++) {
      if (!tree.matches(node)) continue;
      for (let below = node; below < tree.end[node]; below++) leading.add(below);
      for (
        let above = tree.parent[node];
        above >= 0 && !leading.has(above);
        above = tree.parent[above]
      ) {
        leading.add(above);
        unfolded.add(above);
      }
      node = tree.end[node] - 1;
    }
    const isHot = (/** @type {number} */ node) => total[node] * 100 >= total[tree.root] * HOT;
    for (
      let node = tree.root;
      !leading && !tree.inverted && depth[node + 1] > depth[node] && isHot(node + 1);
      node++
    )
      unfolded.add(node);
  }

  function list() {
    rows = [];
    for (const pending = [{ node: tree.root, isPool: false }]; pending.length;) {
      const [row] = pending.splice(-1);
      if (row.node > 0 || row.isPool) rows.push(row);
      if (row.isPool || !isOpen(row.node)) continue;
      if (pooled[row.node] && !leading) pending.push({ node: row.node, isPool: true });
      for (const node of [...tree.children(row.node)].reverse()) {
        if (leading?.has(node) ?? true) pending.push({ node, isPool: false });
      }
    }
    return rows.length;
  }

  /**
   * @param {number} first
   * @param {number} end
   * @param {boolean} open
   */
  function toggle(first, end, open) {
    for (let node = first; node < end; node++) toggled.set(keyOf(node), open);
    view.update(list());
  }

  /**
   * @param {string} heading
   * @param {number[]} costs
   * @returns {GridColumn[]}
   */
  function costColumns(heading, costs) {
    const of = (/** @type {number} */ row) =>
      rows[row].isPool ? (costs === total ? pooled[rows[row].node] : 0) : costs[rows[row].node];
    return [
      {
        heading,
        width: 72,
        className: 'number',
        draw: (row, cell) => drawShare(cell, tree.share(of(row))),
      },
      {
        heading: '',
        width: 80,
        className: 'number faint',
        draw: (row, cell) => setChildren(cell, of(row) > 0 && cost(of(row), head.unit)),
      },
    ];
  }

  /** @type {GridColumn['draw']} */
  function drawName(row, cell) {
    const { node, isPool } = rows[row];
    const twisty = el('span', 'twisty');
    cell.style.paddingLeft = `${(depth[node] + Number(isPool) - top) * INDENT}px`;
    if (isPool) return setChildren(cell, twisty, el('span', 'faint', 'smaller calls'));
    if (canOpen(node)) {
      twisty.dataset.open = `${isOpen(node)}`;
      twisty.onclick = () => toggle(node, node + 1, !isOpen(node));
      twisty.ondblclick = (event) => event.stopPropagation();
    }
    const { short, whole, module } = tree.name(node);
    cell.title = whole;
    setChildren(
      cell,
      twisty,
      swatch(tree.matches(node) ? 'match' : tree.color(node)),
      tree.matches(node) ? el('b', '', short) : short,
      module && el('span', 'faint', `   ${module}`),
    );
  }

  unfold();
  const deepest = depth.reduce((most, it) => Math.max(most, it));
  const view = grid({
    label: 'Call tree',
    stateKey: [state.file, state.inverted, state.zoom].join(),
    rows: list(),
    columns: [
      ...costColumns('Total', total),
      ...costColumns('Self', own),
      { heading: 'Function', width: 400 + (deepest - top) * INDENT, grows: true, draw: drawName },
    ],
    click: () => {},
    open: (row) => (rows[row].isPool ? tree.zoom(rows[row].node) : tree.open(rows[row].node)),
    describe(row, element) {
      const { node, isPool } = rows[row];
      element.ariaLevel = `${depth[node] + Number(isPool) - top + 1}`;
      if (!isPool && canOpen(node)) element.ariaExpanded = `${isOpen(node)}`;
    },
    press(key, row) {
      const { node, isPool } = rows[row];
      const parent = isPool ? node : tree.parent[node];
      if (key === '*') toggle(node, tree.end[node], true);
      else if (key === 'ArrowRight' && isOpen(node)) view.moveTo(row + 1);
      else if (key === 'ArrowRight') toggle(node, node + 1, true);
      else if (key === 'ArrowLeft' && isOpen(node) && !isPool) toggle(node, node + 1, false);
      else if (key === 'ArrowLeft') view.moveTo(rows.findIndex((it) => it.node === parent));
      else return false;
      return true;
    },
  });
  view.element.role = 'treegrid';
  const follow = () => toolbar.choose(rows[view.cursor()]?.node ?? tree.root);
  for (const type of ['click', 'keyup']) view.element.addEventListener(type, follow);
  follow();

  const search = (/** @type {string} */ text) => {
    toolbar.search((searched = text));
    unfold();
    view.update(list());
  };
  return { element: el('div', 'view', toolbar.element, view.element), head, search };
}
