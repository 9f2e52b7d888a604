// The time axis, and the zoom that the timeline and the lanes share.

import { urlState, navigate, replaceState, parsePeriod, periodText } from '../url.js';
import { isExport } from '../api.js';
import { clockTicks, hasClock } from '../clock.js';
import { moment } from '../units.js';
import { palette } from './canvas.js';

/** @import {Period} from '../types.js' */

/** The width of the labels to the left of the time axis. */
export const GUTTER = 170;
const MARGIN = 14;
/** The shortest period that can fill the view, in nanoseconds. */
const MIN_PERIOD = 1000;

/** The time in view. */
export class Axis {
  /** @type {Period} The whole recording. */
  whole = [0, 1];
  /** @type {Period | undefined} A selection that is still being dragged. */
  #dragged;
  /** @type {Period | undefined} A zoom that the URL does not have yet. */
  #zoomed;
  #timer = 0;
  /** Draws everything on the axis again, and fetches the detail that a new zoom needs. */
  onzoom = () => {};

  /** @returns {Period} */
  get period() {
    return this.#zoomed ?? parsePeriod(urlState().window) ?? this.whole;
  }

  /**
   * Converts between time and pixels on a canvas of some width.
   * @param {number} width
   */
  scale(width) {
    const [[from, to], room] = [this.period, Math.max(1, width - GUTTER - MARGIN)];
    return {
      room,
      x: (/** @type {number} */ time) => GUTTER + ((time - from) / (to - from)) * room,
      time: (/** @type {number} */ x) =>
        from + Math.min(1, Math.max(0, (x - GUTTER) / room)) * (to - from),
    };
  }

  /**
   * Zooms around a point, then pans. Both are given as fractions of the view.
   * @param {number} factor
   * @param {number} around
   * @param {number} shift
   */
  #move(factor, around, shift) {
    const [[from, to], [first, last]] = [this.period, this.whole];
    const length = Math.min(last - first, Math.max(MIN_PERIOD, (to - from) / factor));
    const wanted = from + (to - from) * (around + shift) - length * around;
    const start = Math.min(last - length, Math.max(first, wanted));
    const period = (this.#zoomed = [start, start + length]);
    // Browsers limit how often the URL may change.
    clearTimeout(this.#timer);
    this.#timer = window.setTimeout(() => {
      replaceState({ window: length < last - first ? periodText(period) : undefined });
      this.#zoomed = undefined;
      this.onzoom();
    }, 150);
    this.onzoom();
  }

  /**
   * Lets a canvas zoom, pan and select.
   * @param {HTMLCanvasElement} canvas
   * @param {() => void} redraw
   * @param {(event: PointerEvent) => void} click
   */
  listen(canvas, redraw, click) {
    const timeAt = (/** @type {MouseEvent} */ event) =>
      this.scale(canvas.clientWidth).time(event.offsetX);
    canvas.addEventListener(
      'wheel',
      (event) => {
        const { room } = this.scale(canvas.clientWidth);
        const sideways = event.shiftKey ? event.deltaX + event.deltaY : event.deltaX;
        if (event.ctrlKey || event.metaKey)
          this.#move(2 ** (-event.deltaY / 150), Math.max(0, event.offsetX - GUTTER) / room, 0);
        else if (event.shiftKey || Math.abs(sideways) > Math.abs(event.deltaY))
          this.#move(1, 0, sideways / room);
        else return;
        event.preventDefault();
      },
      { passive: false },
    );
    canvas.addEventListener('keydown', (event) => {
      const factor = { '+': 2, '=': 2, '-': 0.5 }[event.key];
      const shift = { ArrowLeft: -0.2, ArrowRight: 0.2 }[event.key];
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      if (factor || shift) this.#move(factor ?? 1, 0.5, shift ?? 0);
      else if (event.key === 'Enter' && !isExport) navigate({ range: periodText(this.period) });
      else if (event.key === 'Escape') navigate({ range: undefined, window: undefined });
    });
    /** @type {{x: number, time: number} | undefined} */
    let press;
    canvas.addEventListener('pointerdown', (event) => {
      if (event.button !== 0) return;
      press = { x: event.offsetX, time: timeAt(event) };
      canvas.setPointerCapture(event.pointerId);
    });
    canvas.addEventListener('pointermove', (event) => {
      if (!press || (!this.#dragged && Math.abs(event.offsetX - press.x) < 4)) return;
      this.#dragged = [Math.min(press.time, timeAt(event)), Math.max(press.time, timeAt(event))];
      redraw();
    });
    canvas.addEventListener('lostpointercapture', () => (press = this.#dragged = undefined));
    canvas.addEventListener('pointerup', (event) => {
      if (this.#dragged) navigate({ [isExport ? 'window' : 'range']: periodText(this.#dragged) });
      else if (press) click(event);
    });
  }

  /**
   * Draws the ticks down a canvas, with their times at the top if they are `labelled`.
   * @param {CanvasRenderingContext2D} ctx
   * @param {number} width
   * @param {number} height
   * @param {boolean} labelled
   */
  drawTicks(ctx, width, height, labelled) {
    const [{ x, room }, [from, to], color] = [this.scale(width), this.period, palette()];
    const minStep = ((to - from) * 110) / room;
    const power = 10 ** Math.floor(Math.log10(minStep));
    const round = Math.max(1, power * ([1, 2, 5].find((it) => it * power >= minStep) ?? 10));
    const [first, step] =
      hasClock() && minStep > 5e8
        ? clockTicks(this.period, minStep)
        : [Math.ceil(from / round) * round, round];
    for (let time = first; time <= to; time += step) {
      ctx.fillStyle = color('line');
      ctx.fillRect(Math.round(x(time)), 0, 1, height);
      ctx.fillStyle = color('faint');
      const text = moment(time, step);
      if (labelled && x(time) + 4 + ctx.measureText(text).width < width)
        ctx.fillText(text, x(time) + 4, 10);
    }
  }

  /**
   * Clips later drawing to the time axis, excluding the margins.
   * @param {CanvasRenderingContext2D} ctx
   * @param {number} width
   * @param {number} height
   */
  clip(ctx, width, height) {
    ctx.beginPath();
    ctx.rect(GUTTER, 0, this.scale(width).room, height);
    ctx.clip();
  }

  /**
   * Dims the time that is not selected, and tints that of a comparison's base.
   * @param {CanvasRenderingContext2D} ctx
   * @param {number} width
   * @param {number} height
   */
  drawSelection(ctx, width, height) {
    const [color, state] = [palette(), urlState()];
    const edges = (/** @type {Period | undefined} */ period) =>
      period?.map((time) => Math.max(0, Math.min(width, this.scale(width).x(time))));
    const [selected, base] = [
      this.#dragged ?? parsePeriod(state.range),
      parsePeriod(state.baseRange),
    ].map(edges);
    if (selected) {
      ctx.fillStyle = color('veil');
      ctx.fillRect(0, 0, selected[0], height);
      ctx.fillRect(selected[1], 0, width, height);
      ctx.fillStyle = color('accent');
      for (const edge of selected) ctx.fillRect(Math.round(edge) - 1, 0, 2, height);
    }
    ctx.fillStyle = color('base');
    if (base) ctx.fillRect(base[0], 0, Math.max(2, base[1] - base[0]), height);
  }
}
