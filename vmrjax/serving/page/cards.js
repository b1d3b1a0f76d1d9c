// The grid of cards. A card stays the same element while it is listed, so the focus and its picture stay too.

import { signed } from "./access.js";
import { $, clock, el, percent, setText } from "./dom.js";
import * as editor from "./editor.js";
import { redraw, remove } from "./labels.js";
import { isExportable, shown, ticked } from "./moments.js";

const STATUSES = { gone: "Video gone", replaced: "Video replaced" };
let cards = new Map();
// The search that found them, and where the open card was last seen.
let [asked, place] = [null, -1];

const time = (seconds) => clock(seconds, Number.isInteger(seconds) ? 0 : 1);

export function drawCards(items, search) {
  asked = search;
  cards = new Map(items.map((item) => [item.key, cards.get(item.key) ?? card()]));
  items.forEach((item) => update(cards.get(item.key), item));
  const [list, wanted, focused] = [$("#cards"), [...cards.values()], document.activeElement];
  if (wanted.length !== list.children.length || wanted.some((one, at) => one !== list.children[at])) {
    list.replaceChildren(...wanted);
    if (list.contains(focused)) focused.focus({ preventScroll: true });
  }
  if (cards.has(editor.openKey)) place = [...cards.keys()].indexOf(editor.openKey);
}

function card() {
  const picture = el("img", { alt: "", loading: "lazy", onerror: () => (picture.style.opacity = 0), onload: () => (picture.style.opacity = 1) });
  const words = el("span.words", el("strong", { dir: "auto" }), el("span.soft", { dir: "auto" }));
  const button = el("button.open", el("span.picture", picture, el("span.lost")), el("span.place", el("span")), words);
  return el("li.card", button, el("input", { type: "checkbox" }), el("button.danger", "Delete"), el("span.badge"));
}

function update(card, item) {
  const { video, start, end, sentence, playsOn, label, badge } = shown(item);
  const [button, tick, deleting, mark] = card.children;
  const span = `${time(start)} – ${time(end)}`;
  const [title, subtitle] = {
    video: () => [video.name, clock(video.duration, 0)],
    label: () => [sentence, playsOn ? video.name : `${span} · ${video.name}`],
    answer: () => [span, sentence === item.sentence ? video.name : `${sentence} · ${video.name}`],
  }[item.type]();
  setText(button.querySelector("strong"), title);
  setText(button.querySelector(".soft"), subtitle);
  setText(button.querySelector(".lost"), STATUSES[video.status] ?? "");
  setText(mark, badge);
  mark.className = `badge ${badge.toLowerCase()}`;
  // A picture for each step of a drag would keep the server from the video that is being trimmed.
  const pictured = badge === "Trimmed" ? item : { start, end };
  const at = (playsOn ? video.duration / 2 : (pictured.start + pictured.end) / 2).toFixed(1);
  const [picture, source] = [button.querySelector("img"), signed(`/media/${video.id}/picture?at=${at}`)];
  picture.hidden = video.status !== "there";
  if (!picture.hidden && picture.getAttribute("src") !== source) picture.src = source;
  const bar = button.querySelector(".place");
  bar.style.visibility = playsOn || !video.id ? "hidden" : "";
  Object.assign(bar.firstChild.style, { left: percent(start / video.duration), width: percent((end - start) / video.duration) });
  Object.assign(button, {
    title: `${title}\n${subtitle}`,
    disabled: !video.id,
    ariaCurrent: item.key === editor.openKey ? "true" : null,
    onclick: () => editor.open(item, asked),
  });
  Object.assign(deleting, { hidden: Boolean(video.id), onclick: (click) => click.detail > 1 || remove(() => label) });
  Object.assign(tick, { hidden: !isExportable(item), checked: ticked.has(item.key), ariaLabel: `Export ${title}` });
  tick.onchange = () => {
    if (tick.checked) ticked.set(item.key, item);
    else ticked.delete(item.key);
    redraw();
  };
}

/** Opens the next card, or the previous one. After the open one has left the list, the next is in its place. */
export function move(step) {
  const buttons = [...cards.values()].map((card) => card.firstChild);
  let at = !editor.openKey ? step - 1 : place + (step > 0 && !cards.has(editor.openKey) ? 0 : step);
  while (buttons[at]?.disabled) at += step;
  buttons[at]?.focus();
  buttons[at]?.click();
}
