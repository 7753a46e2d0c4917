// Finds and makes elements.

/** @param {string} id */
export const element = id => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id */
export const menu = id => /** @type {HTMLSelectElement} */ (element(id));

/** @param {string} id */
export const field = id => /** @type {HTMLInputElement} */ (element(id));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {string} className @param {...(Node | string)} children
 */
export function make(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/** A small square of a colour. @param {string} color */
export function swatch(color) {
  const square = make('i', 'swatch');
  square.style.background = color;
  return square;
}

/**
 * @template {HTMLElement} Placed
 * @param {Placed} placed @param {Partial<Record<'left' | 'top' | 'width' | 'height', number>>} pixels
 */
export function place(placed, pixels) {
  for (const [side, length] of Object.entries(pixels)) placed.style.setProperty(side, `${length}px`);
  return placed;
}

/**
 * Scrolls no further than it takes to show the span from `top` to `bottom`.
 * @param {HTMLElement} scroller @param {number} top @param {number} bottom
 */
export function reveal(scroller, top, bottom) {
  scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, bottom - scroller.clientHeight), top);
}

/**
 * Calls the action for a key, unless that is one of the browser's own shortcuts.
 * @param {HTMLElement} target @param {Record<string, (event: KeyboardEvent) => void>} actions by key
 */
export function onKeys(target, actions) {
  target.addEventListener('keydown', event => {
    if (event.altKey || event.ctrlKey || event.metaKey || !Object.hasOwn(actions, event.key)) return;
    if (event.target !== target && event.target instanceof HTMLButtonElement && event.key !== 'Escape') return;
    event.preventDefault();
    event.stopPropagation();
    actions[event.key](event);
  });
}

/**
 * Makes a row of buttons work as tabs.
 * @param {string} id @param {(value: string) => void} choose
 * @returns {(value: string) => void} what marks one as chosen
 */
export function tabs(id, choose) {
  const buttons = [...element(id).querySelectorAll('button')];
  buttons.forEach((button, index) => {
    /** @param {number} step */
    const move = step => {
      const next = buttons[(index + step + buttons.length) % buttons.length];
      next.focus();
      next.click();
    };
    button.onclick = () => choose(button.value);
    onKeys(button, { ArrowLeft: () => move(-1), ArrowRight: () => move(1) });
  });
  return value => buttons.forEach(button => (button.ariaSelected = String(button.value === value)));
}
