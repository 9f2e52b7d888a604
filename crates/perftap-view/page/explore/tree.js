// What the flame graph and the call tree share: the tree, its zoom, and their toolbar.

import { navigate, urlState } from '../url.js';
import { query, isExport } from '../api.js';
import { button, checkbox, el, setChildren } from '../dom.js';
import { follow } from '../links.js';
import { cost, percent } from '../units.js';

/** @import {UrlState, TreeResponse} from '../types.js' */

/**
 * The id of the node that fills the view, and its share.
 * @param {UrlState} state
 */
export const zoomOf = (state) => (state.zoom ?? '').split('_').map(Number);

/** A call tree. A node is its index in depth-first order, and node 0 stands for everything. */
export class Tree {
  /** @param {UrlState} state */
  static async fetch(state) {
    const [id, share] = zoomOf(state);
    const zoom = id > 0 && share >= 0 ? [id, share] : undefined;
    return new Tree(
      await query(state, { view: 'tree', inverted: !!state.inverted, zoom }),
      id,
      !!state.inverted,
    );
  }

  /**
   * @param {TreeResponse} nodes
   * @param {number} zoomId
   * @param {boolean} inverted
   */
  constructor(nodes, zoomId, inverted) {
    const { depth, total, id } = nodes;
    this.nodes = nodes;
    this.inverted = inverted;
    this.parent = new Int32Array(depth.length).fill(-1);
    /** The node that follows each one's descendants. */
    this.end = new Int32Array(depth.length).fill(depth.length);
    /** The cost to the left of each node. */
    this.offset = new Float64Array(depth.length);
    const path = [0];
    for (let node = 1; node < depth.length; node++) {
      const [parent, sibling] = [path[depth[node] - 1], path[depth[node]]];
      for (const ended of path.splice(depth[node], Infinity, node)) this.end[ended] = node;
      this.parent[node] = parent;
      this.offset[node] = sibling ? this.offset[sibling] + total[sibling] : this.offset[parent];
    }
    /** The node that fills the view. */
    this.root = Math.max(0, id.indexOf(zoomId));
    /** @type {boolean[] | undefined} For each name, whether the search finds it. */
    this.found = undefined;
  }

  /** @param {number} node */
  name(node) {
    const [short, whole, module] = this.nodes.names[this.nodes.name[node]];
    return { short, whole, module };
  }

  /**
   * The colour of the kind of code that a node is, or of its change.
   * @param {number} node
   */
  color(node) {
    const verdict = this.nodes.changes?.[node].verdict;
    if (verdict) return verdict === 'noise' ? 'unknown' : verdict;
    const [, , , color] = this.nodes.names[this.nodes.name[node]];
    return color;
  }

  /** @param {number} node */
  *children(node) {
    for (let child = node + 1; child < this.end[node]; child = this.end[child]) yield child;
  }

  /** @param {number} node */
  matches(node) {
    return node > 0 && !!this.found?.[this.nodes.name[node]];
  }

  /** @param {number} cost */
  share(cost) {
    return (100 * cost) / (this.nodes.head.total || 1);
  }

  /** @param {number} node */
  zoom(node) {
    const { id, total } = this.nodes;
    navigate({
      zoom: node > 0 ? `${id[node]}_${this.share(total[node]).toPrecision(2)}` : undefined,
    });
  }

  /** @param {number} node */
  open(node) {
    const { whole, module } = this.name(node);
    if (module) follow({ function: whole, in: module });
  }

  /**
   * Marks the functions whose names hold a text, and says how much of the cost is under them.
   * @param {string} text
   */
  search(text) {
    const wanted = text.toLowerCase();
    const isFound = (/** @type {TreeResponse['names'][number]} */ [short, whole]) =>
      `${short}\n${whole}`.toLowerCase().includes(wanted);
    this.found = text ? this.nodes.names.map(isFound) : undefined;
    return text ? this.#describeFound('Matches') : '';
  }

  /**
   * The same for one function.
   * @param {string} name
   * @param {string | undefined} module
   */
  mark(name, module) {
    this.found = this.nodes.names.map((it) => it[1] === name && it[2] === module);
    return this.#describeFound(this.nodes.names[this.found.indexOf(true)]?.[0] ?? name);
  }

  /** @param {string} subject */
  #describeFound(subject) {
    let [sum, pooled] = [0, 0];
    for (let node = this.root; node < this.end[this.root];) {
      const matches = this.matches(node);
      if (matches) sum += this.nodes.total[node];
      else pooled += this.nodes.pooled[node];
      node = matches ? this.end[node] : node + 1;
    }
    if (!sum) return pooled ? 'No match large enough to show' : 'No match';
    const amount = `${percent(this.share(sum))} (${cost(sum, this.nodes.head.unit)})`;
    return `${subject}: ${pooled ? 'at least ' : ''}${amount}`;
  }
}

/**
 * The controls above a tree.
 * @param {Tree} tree
 * @param {HTMLElement} hint What to show while no function is chosen.
 */
export function treeToolbar(tree, hint) {
  const [chosen, matches] = [el('div', 'row grow'), el('b', { role: 'status' })];
  const invert = checkbox('Invert', tree.inverted, (on) =>
    navigate({ inverted: on ? '1' : undefined, zoom: undefined }),
  );
  invert.ariaKeyShortcuts = 'i';
  invert.title = 'Begin at the functions that do the work, and go out to their callers (i)';
  const element = el(
    'div',
    'row toolbar',
    !tree.nodes.changes && invert,
    tree.root > 0 && button('Zoom out', () => tree.zoom(0)),
    chosen,
    matches,
  );

  /** @param {number} node */
  function choose(node) {
    const { short, whole, module } = tree.name(Math.max(0, node));
    if (node <= 0) return setChildren(chosen, el('span', 'grow'), hint);
    setChildren(
      chosen,
      el('b', { className: 'cut', title: whole }, short),
      node !== tree.root && button('Zoom in', () => tree.zoom(node)),
      module && button(isExport ? 'Open' : 'Callers and source', () => tree.open(node)),
      module &&
        !isExport &&
        button('Only stacks with it', () => navigate({ focus: whole, focusIn: module })),
    );
  }
  choose(tree.root);
  const { marked, in: module } = urlState();
  if (marked) matches.textContent = tree.mark(marked, module);
  return {
    element,
    choose,
    search: (/** @type {string} */ text) => (matches.textContent = tree.search(text)),
  };
}
