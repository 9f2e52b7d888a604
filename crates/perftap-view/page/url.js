// The view's state. All of it is in the URL fragment, so that Back and links work.

/** @import {UrlState, Period} from './types.js' */

/** @returns {UrlState} */
export function urlState() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

/**
 * A link to a state. What is undefined or empty is left out.
 * @param {UrlState} state
 */
export function linkTo(state) {
  const given = Object.entries(state).flatMap(([key, value]) => (value ? [[key, value]] : []));
  return `#${new URLSearchParams(given)}`;
}

/**
 * A link to this state, with changes.
 * @param {UrlState} changes
 */
export const link = (changes) => linkTo({ ...urlState(), ...changes });

/**
 * Changes the state with a new history entry.
 * @param {UrlState} changes
 */
export function navigate(changes) {
  location.hash = link(changes);
}

/**
 * Changes the state without a history entry, and without rendering again.
 * @param {UrlState} changes
 */
export function replaceState(changes) {
  history.replaceState(null, '', link(changes));
}

/**
 * @param {string | undefined} text
 * @returns {Period | undefined}
 */
export function parsePeriod(text) {
  const [from, to] = (text ?? '').split('-').map((part) => Math.round(Number(part)));
  return from >= 0 && to > from ? [from, to] : undefined;
}

/** @param {Period} period */
export const periodText = (period) => period.map(Math.round).join('-');
