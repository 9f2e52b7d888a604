// Where clicks lead. The server says what each row stands for, as changes of the URL's state.

import { embeddedResponse, isExport } from './api.js';
import { navigate, urlState } from './url.js';

/** @import {UrlState} from './types.js' */

/** The state that belongs to one page, and would mislead on the next. */
const OF_ONE_PAGE = {
  search: undefined,
  zoom: undefined,
  pick: undefined,
  line: undefined,
  subject: undefined,
  marked: undefined,
};
/** These show the same tree. */
const TREE_TABS = ['flame', 'tree'];

/**
 * The changes for a click on a tab.
 * @param {string} tab
 * @returns {UrlState}
 */
export const toTab = (tab) =>
  [tab, `${urlState().tab}`].every((it) => TREE_TABS.includes(it))
    ? { tab }
    : { ...OF_ONE_PAGE, pageMetric: undefined, tab };

/**
 * An exported file has one metric and no filters.
 * @param {UrlState} link
 */
const isInExport = (link) =>
  Object.keys(link).every(
    (key) => !link[key] || (link.tab ? ['tab', 'range'] : ['function', 'in', 'line']).includes(key),
  ) &&
  (!link.tab || !!link.range);

/** @param {UrlState} link */
export const canFollow = (link) => !isExport || isInExport(link);

/**
 * The changes that open the base of a comparison in place of the recording.
 * @param {UrlState} state
 * @returns {UrlState}
 */
const toBase = ({ file, base, baseRange }) =>
  baseRange
    ? { range: baseRange, baseRange: undefined }
    : { file: base, base: file, range: undefined, window: undefined };

/**
 * Opens what a row stands for. A link without a tab is to a function's page.
 * @param {UrlState} link
 */
export function follow({ isOfBase, ...link }) {
  if (isExport && link.range) return navigate({ window: link.range });
  // Where an exported file lacks a function's page, the flame graph marks the function.
  if (isExport && !embeddedResponse({ view: 'source', function: link.function, module: link.in }))
    return navigate({ ...OF_ONE_PAGE, tab: 'flame', marked: link.function, in: link.in });
  const tab = link.tab ?? 'function';
  navigate({
    ...OF_ONE_PAGE,
    ...(isOfBase && toBase(urlState())),
    ...(link.range && { window: undefined }),
    ...(link.focus && { focusIn: undefined }),
    ...(tab === 'lanes' && { lanes: undefined, window: undefined }),
    ...link,
    tab,
  });
}
