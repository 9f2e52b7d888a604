// Builds elements. Text only ever becomes a text node, so no name can become markup.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Partial<HTMLElementTagNameMap[Tag]>} properties Or only its classes.
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function el(tag, properties, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, typeof properties === 'string' ? { className: properties } : properties);
  setChildren(element, ...children);
  return element;
}

/**
 * @param {Element} element
 * @param {...Child} children
 */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flatMap((child) => (child ? [child] : [])));
}

/**
 * @param {string} text
 * @param {() => unknown} onclick
 * @param {string} [className]
 */
export const button = (text, onclick, className = '') =>
  el('button', { type: 'button', onclick, className }, text);

/**
 * @param {string} text
 * @param {boolean} checked
 * @param {(checked: boolean) => void} change
 */
export function checkbox(text, checked, change) {
  const box = el('input', { type: 'checkbox', checked, onchange: () => change(box.checked) });
  return el('label', '', box, text);
}

/**
 * A row of buttons of which one is pressed.
 * @param {Record<string, string>} labels By value.
 * @param {string} chosen
 * @param {(value: string) => void} choose
 */
export function choices(labels, chosen, choose) {
  const choice = (/** @type {string} */ value) =>
    el(
      'button',
      { type: 'button', ariaPressed: `${value === chosen}`, onclick: () => choose(value) },
      labels[value],
    );
  return el('div', { className: 'choices', role: 'group' }, ...Object.keys(labels).map(choice));
}

/**
 * @param {string} title
 * @param {...Child} children
 */
export const card = (title, ...children) =>
  el('section', { className: 'card', ariaLabel: title }, el('h2', 'cut', title), ...children);

/**
 * The placeholder for a view with nothing to show.
 * @param {string} title
 * @param {string} remedy
 * @param {...Child} children
 */
export const empty = (title, remedy, ...children) =>
  el('div', 'empty', el('h2', '', title), el('p', '', ...renderMessage(remedy)), ...children);

/**
 * Renders a message from the server, with text in backticks as code.
 * @param {string} text
 */
export const renderMessage = (text) =>
  text.split('`').map((part, index) => (index % 2 ? el('code', '', part) : part));

/**
 * An error as a sentence.
 * @param {unknown} error
 */
export function errorMessage(error) {
  const text = error instanceof Error ? error.message : String(error);
  return text.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1));
}

/** @param {string} color The name of a theme colour. */
export function swatch(color) {
  const element = el('span', 'swatch');
  element.style.background = `var(--${color})`;
  return element;
}

/** @param {[color: string, label: string][]} entries */
export const legend = (entries) =>
  el('div', 'row legend', ...entries.map(([color, label]) => el('span', '', swatch(color), label)));

/**
 * Acts once an element is in the page: only then can it be scrolled and focused.
 * @param {Element} element
 * @param {() => void} action
 */
export function onMounted(element, action) {
  const observer = new ResizeObserver(() => {
    observer.disconnect();
    action();
  });
  observer.observe(element);
}

let isPressed = false;
addEventListener('pointerdown', () => (isPressed = true), true);
for (const type of ['pointerup', 'pointercancel', 'contextmenu', 'blur']) {
  addEventListener(type, () => setTimeout(() => (isPressed = false)));
}

/** Waits for the end of a click, which would be lost if its element were replaced. */
export async function waitForPointerUp() {
  for (let waits = 0; isPressed && waits < 20; waits++)
    await new Promise((done) => setTimeout(done, 50));
}
