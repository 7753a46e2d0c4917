// The text that follows the pointer, or the cursor in a picture.

import { element, place } from './dom.js';

/** @param {{ clientX: number, clientY: number }} point @param {string[]} lines with none, it is hidden */
export function showTip({ clientX, clientY }, lines) {
  const tip = element('tooltip');
  tip.hidden = lines.length === 0;
  tip.textContent = lines.join('\n');
  if (tip.hidden) return;
  const { offsetWidth, offsetHeight } = place(tip, { left: 0 });
  const below = clientY + 18;
  const top = below + offsetHeight > innerHeight ? clientY - offsetHeight - 14 : below;
  place(tip, { top, left: Math.max(Math.min(clientX + 12, innerWidth - offsetWidth - 8), 0) });
}

export const hideTip = () => showTip({ clientX: 0, clientY: 0 }, []);
