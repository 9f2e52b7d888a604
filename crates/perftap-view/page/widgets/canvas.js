// Shared drawing helpers: a HiDPI canvas, theme colours, labels and a tooltip.

import { el, setChildren } from '../dom.js';

/** @import {Child} from '../dom.js' */
/** @typedef {(ctx: CanvasRenderingContext2D, width: number, height: number) => void} Draw */

/**
 * A canvas that draws itself whenever its size changes.
 * @param {string} label
 * @param {Draw} draw
 */
export function resizingCanvas(label, draw) {
  const canvas = el('canvas', {
    tabIndex: 0,
    role: 'img',
    ariaLabel: label,
    onpointerleave: hideTooltip,
  });
  const redraw = () => {
    const [ctx, width, height] = [canvas.getContext('2d'), canvas.clientWidth, canvas.clientHeight];
    if (!ctx || !width) return;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    ctx.scale(devicePixelRatio, devicePixelRatio);
    ctx.font = `12px ${getComputedStyle(canvas).fontFamily}`;
    ctx.textBaseline = 'middle';
    draw(ctx, width, height);
  };
  new ResizeObserver(redraw).observe(canvas);
  return { canvas, redraw };
}

/**
 * A scrollable canvas of any height, of which only the visible part is drawn.
 * @param {string} label
 * @param {Draw} draw
 */
export function scrollCanvas(label, draw) {
  const { canvas, redraw } = resizingCanvas(label, draw);
  canvas.style.height = '100%';
  const rest = el('div', '');
  const element = el('div', { className: 'sheet', onscroll: redraw }, canvas, rest);
  let wanted = 0;
  const setHeight = (/** @type {number} */ height) => {
    wanted = height;
    rest.style.height = `${Math.max(0, height - element.clientHeight)}px`;
  };
  new ResizeObserver(() => setHeight(wanted)).observe(canvas);
  return { element, canvas, redraw, setHeight };
}

/** Looks up the theme's colours as they are now. */
export function palette() {
  const style = getComputedStyle(document.documentElement);
  /** @type {Record<string, string>} */
  const known = {};
  return (/** @type {string} */ name) => (known[name] ??= style.getPropertyValue(`--${name}`));
}

/**
 * Writes as much of a text as fits.
 * @param {CanvasRenderingContext2D} ctx
 * @param {string} text
 * @param {number} x
 * @param {number} y
 * @param {number} room
 */
export function drawText(ctx, text, x, y, room) {
  if (!(room > 8)) return;
  let shown = text.slice(0, room / 3);
  for (let width, length = shown.length; (width = ctx.measureText(shown).width) > room;) {
    length = Math.min(length - 1, Math.floor((length * room) / width));
    if (length < 2) return;
    shown = `${text.slice(0, length)}…`;
  }
  ctx.fillText(shown, x, y);
}

/**
 * How wide the widest of some texts is in the page's font.
 * @param {string[]} texts
 */
export function widthOf(texts) {
  const [ctx, style] = [el('canvas', '').getContext('2d'), getComputedStyle(document.body)];
  if (!ctx) return 0;
  ctx.font = `${style.fontSize} ${style.fontFamily}`;
  return Math.ceil(Math.max(...texts.map((text) => ctx.measureText(text).width)));
}

const tooltip = el('div', { className: 'tooltip', role: 'tooltip' });

/**
 * @param {{clientX: number, clientY: number}} at
 * @param {...Child} lines The first is the title.
 */
export function showTooltip({ clientX: x, clientY: y }, ...lines) {
  setChildren(tooltip, ...lines.map((line) => line && el('div', '', line)));
  Object.assign(tooltip.style, { left: '0', top: '0' });
  document.body.append(tooltip);
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  tooltip.style.left = `${Math.max(0, Math.min(x + 12, innerWidth - width - 8))}px`;
  tooltip.style.top = `${y + 18 + height > innerHeight ? y - height - 8 : y + 18}px`;
}

/** Takes the tooltip away. */
export function hideTooltip() {
  tooltip.remove();
}
