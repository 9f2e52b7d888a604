// A question that must be answered before anything else.

import { button, el } from '../dom.js';

/**
 * Asks before something that cannot be undone.
 * @param {string} title
 * @param {string} text
 * @param {string} action The label of the button that agrees.
 * @param {AbortSignal} [signal] Withdraws the question.
 * @returns {Promise<boolean>}
 */
export function confirm(title, text, action, signal) {
  const dialog = el('dialog', '');
  const buttons = el(
    'div',
    'row',
    button('Cancel', () => dialog.close()),
    button(action, () => dialog.close(action), 'danger'),
  );
  dialog.append(el('div', 'stack', el('h1', '', title), el('p', '', text), buttons));
  document.body.append(dialog);
  dialog.showModal();
  signal?.addEventListener('abort', () => dialog.close());
  return new Promise((answer) => {
    dialog.onclose = () => {
      dialog.remove();
      answer(dialog.returnValue === action);
    };
  });
}
