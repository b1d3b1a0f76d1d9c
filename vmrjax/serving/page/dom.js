// Makes elements and texts. A user's words only ever become text nodes.

export const $ = (selector) => document.querySelector(selector);

/** `kind` is a tag with its classes, such as "p.soft". Children that are false or null are left out. */
export function el(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  element.append(...children.flat().filter(Boolean));
  return element;
}

/** Leaves the same text alone, so that a selection stays and a screen reader does not repeat it. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function clock(seconds, decimals = 1) {
  const rounded = Number(seconds.toFixed(decimals));
  const [hours, minutes] = [Math.floor(rounded / 3600), Math.floor(rounded / 60) % 60];
  const rest = (rounded % 60).toFixed(decimals).padStart(decimals ? 4 : 2, "0");
  return hours ? `${hours}:${String(minutes).padStart(2, "0")}:${rest}` : `${minutes}:${rest}`;
}

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const within = (value, least, most) => Math.min(Math.max(value, least), most);
export const percent = (share) => `${100 * share}%`;

const TOAST_MILLISECONDS = 8000;
let toastTimer;

/** A failure stays until the next message, or a click. */
export function toast(text, { isBad = false } = {}) {
  Object.assign($("#toast"), { textContent: text, hidden: false, onclick: () => ($("#toast").hidden = true) });
  $("#toast").classList.toggle("bad", isBad);
  clearTimeout(toastTimer);
  if (!isBad) toastTimer = setTimeout($("#toast").onclick, TOAST_MILLISECONDS);
}

export const complain = (error) => toast(error.message, { isBad: true });
