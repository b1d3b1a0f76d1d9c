// The grid of cards. A card stays the same element while it is listed, so the focus and its picture stay too.

import { signed } from "./access.js";
import { $, clock, el, percent, setText } from "./dom.js";
import * as editor from "./editor.js";
import { redraw, remove } from "./labels.js";
import { excerpt, patternOf } from "./marks.js";
import { isExportable, isSound, shown, ticked } from "./moments.js";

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
  list.classList.toggle("grouped", Boolean(search));
  if (wanted.length !== list.children.length || wanted.some((one, at) => one !== list.children[at])) {
    list.replaceChildren(...wanted);
    if (list.contains(focused)) focused.focus({ preventScroll: true });
  }
  if (cards.has(editor.openKey)) place = [...cards.keys()].indexOf(editor.openKey);
}

function card() {
  const picture = el("img", { alt: "", loading: "lazy", draggable: false, onerror: () => (picture.style.opacity = 0), onload: () => (picture.style.opacity = 1) });
  const words = el("span.words", el("strong", { dir: "auto" }), el("span.soft", { dir: "auto" }), el("span.strength", el("span")));
  const said = el("span.said", el("span", { dir: "auto" }));
  const button = el("button.open", el("span.picture", picture, said, el("span.lost")), el("span.place", el("span")), words);
  return el("li.card", el("h2.video"), button, el("input", { type: "checkbox" }), el("button.danger", "Delete"), el("span.badge"));
}

/** Shows what only a search result has: its place among its video's, its strength, and what is said in it. */
function updateAnswer(card, { video, member = 0, members, grade = "", strength, words = "", sentence }) {
  const [heading, said, meter] = [".video", ".said > span", ".strength"].map((part) => card.querySelector(part));
  Object.assign(heading, { hidden: !member, title: video.name, ariaHidden: member > 1 });
  setText(heading, member > 1 ? `${member} of ${members} · ${video.name}` : video.name);
  card.classList.toggle("first", member === 1);
  card.classList.toggle("last", member === members);
  card.classList.toggle("sound", isSound(video));
  card.dataset.grade = grade;
  Object.assign(meter, { hidden: !grade, title: `Strength ${strength?.toFixed(2)} of 1` });
  meter.firstChild.style.width = percent(strength ?? 0);
  if (said.dataset.words !== (said.dataset.words = words)) said.replaceChildren(...(words ? excerpt(words, patternOf(sentence)) : []));
}

function update(card, item) {
  const { video, start, end, sentence, playsOn, label, badge, is_spoken } = shown(item);
  const [, button, tick, deleting, mark] = card.children;
  const span = `${time(start)} – ${time(end)}`;
  const [title, facts] = {
    video: () => [video.name, [clock(video.duration, 0), video.recorded]],
    label: () => [sentence, [is_spoken && "Said", !playsOn && span, video.name]],
    answer: () => [span, [item.stream === "speech" ? "Said" : item.words ? "Seen, said" : "Seen", item.grade, sentence !== item.sentence && sentence]],
  }[item.type]();
  const subtitle = facts.filter(Boolean).join(" · ");
  updateAnswer(card, item.type === "answer" ? item : { video });
  setText(button.querySelector("strong"), title);
  setText(button.querySelector(".words .soft"), subtitle);
  setText(button.querySelector(".lost"), STATUSES[video.status] ?? "");
  setText(mark, badge);
  mark.className = `badge ${badge.toLowerCase()}`;
  // A picture for each step of a drag would keep the server from the video that is being trimmed.
  const pictured = badge === "Trimmed" ? item : { start, end };
  const at = (playsOn ? video.duration / 2 : (pictured.start + pictured.end) / 2).toFixed(1);
  const [picture, source] = [button.querySelector("img"), signed(`/media/${video.id}/picture?at=${at}`)];
  picture.hidden = video.status !== "there" || isSound(video);
  if (!picture.hidden && picture.getAttribute("src") !== source) picture.src = source;
  const bar = button.querySelector(".place");
  bar.style.visibility = playsOn || !video.id ? "hidden" : "";
  Object.assign(bar.firstChild.style, { left: percent(start / video.duration), width: percent((end - start) / video.duration) });
  Object.assign(button, {
    title: [item.member && video.name, title, subtitle].filter(Boolean).join("\n"),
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
  const buttons = [...cards.values()].map((card) => card.querySelector(".open"));
  let at = !editor.openKey ? step - 1 : place + (step > 0 && !cards.has(editor.openKey) ? 0 : step);
  while (buttons[at]?.disabled) at += step;
  buttons[at]?.focus();
  buttons[at]?.click();
}
