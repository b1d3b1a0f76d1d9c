// A grid of moments, and the export of those that are ticked.

import { $, clock, complain, counted, el, percent, toast } from "./dom.js";
import * as editor from "./editor.js";
import { kindOf, labelOf } from "./labels.js";
import { call } from "./server.js";

const FORMATS = { clips: "Clips (.zip)", csv: "Table (.csv)", otio: "Timeline (.otio)", edl: "Edit list (.edl)" };
// What is ticked stays so from one search to the next.
const ticked = new Map();
let shown = [];
let currentKey = null;

const keyOf = ({ video, start, end, sentence }) => JSON.stringify([video.id, start, end, sentence]);
const isExportable = (moment) => !moment.playsOn && (!moment.label || kindOf(moment.label) === "Accepted");
export const spanText = ({ start, end }) => `${clock(start, 0)} – ${clock(end, 0)}`;

/** A moment has a video, a start, an end, a sentence, and a title and a subtitle to show. */
export function cards(moments, asked) {
  shown = moments.map((moment) => ({ moment, card: card(moment, asked) }));
  showBadges();
  return el("ol.cards", shown.map(({ card }) => card));
}

export const waitingCards = () => el("ol.cards", Array.from({ length: 6 }, () => el("li.card.waiting")));

function card(moment, asked) {
  const { video, start, end, playsOn } = moment;
  const at = (playsOn ? video.duration / 2 : (start + end) / 2).toFixed(1);
  const picture = el("img", { alt: "", loading: "lazy", src: `/media/${video.id}/picture?at=${at}` });
  picture.onerror = () => picture.remove();
  const place = el("span");
  Object.assign(place.style, { left: percent(start / video.duration), width: percent((end - start) / video.duration) });
  const words = el("span.words", el("strong", { dir: "auto" }, moment.title), el("span.soft", { dir: "auto" }, moment.subtitle));
  const button = el("button", { title: `${moment.title}\n${moment.subtitle}` }, el("span.picture", picture), !playsOn && el("span.place", place), words);
  if (keyOf(moment) === currentKey && !$("#editor").hidden) button.ariaCurrent = "true";
  button.onclick = () => {
    for (const other of document.querySelectorAll(".card [aria-current]")) other.ariaCurrent = null;
    [button.ariaCurrent, currentKey] = ["true", keyOf(moment)];
    editor.open(moment, asked);
  };
  const tick = el("input", { type: "checkbox", ariaLabel: `Export ${moment.title}`, checked: ticked.has(keyOf(moment)) });
  tick.onchange = () => {
    if (tick.checked) ticked.set(keyOf(moment), moment);
    else ticked.delete(keyOf(moment));
    nameExport($("#export"));
  };
  return el("li.card", button, isExportable(moment) && tick, el("span.badge"));
}

function showBadges() {
  for (const { moment, card } of shown) {
    const label = moment.label ?? labelOf(moment);
    const kind = label ? kindOf(label) : "";
    Object.assign(card.querySelector(".badge"), { textContent: kind, className: `badge ${kind.toLowerCase()}` });
  }
}
document.addEventListener("labels", showBadges);

/** Opens the next card, or the previous one. */
export function move(step) {
  const buttons = [...document.querySelectorAll(".card > button")];
  const next = buttons[buttons.findIndex((button) => button.ariaCurrent) + step];
  next?.focus();
  next?.click();
}

function nameExport(button) {
  if (button) button.textContent = ticked.size ? `Export ${ticked.size} ticked` : "Export all";
}

export function exporter() {
  const format = el("select", { ariaLabel: "Format" }, Object.entries(FORMATS).map(([value, name]) => el("option", { value }, name)));
  const button = el("button", { id: "export" });
  nameExport(button);
  button.onclick = async () => {
    button.disabled = true;
    await download(format.value).catch(complain);
    button.disabled = false;
  };
  return el("div.row", format, button);
}

async function download(format) {
  const labelled = (moment) => moment.label ?? labelOf(moment);
  const isRight = (moment) => !labelled(moment) || kindOf(labelled(moment)) === "Accepted";
  const chosen = ticked.size ? [...ticked.values()] : shown.map(({ moment }) => moment).filter(isExportable).filter(isRight);
  const moments = chosen.map((moment) => {
    // A moment that was trimmed goes out as it was accepted.
    const { start, end } = (isRight(moment) && labelled(moment)) || moment;
    return { id: moment.video.id, start, end, sentence: moment.sentence || "like a frame", score: moment.score };
  });
  toast(`Exporting ${counted(moments.length, "moment")}…`);
  const response = await call("/api/export", { format, moments });
  const name = response.headers.get("Content-Disposition").match(/filename="(.*)"/)[1];
  const href = URL.createObjectURL(await response.blob());
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
  ticked.clear();
  for (const tick of document.querySelectorAll(".card > input")) tick.checked = false;
  nameExport($("#export"));
  toast(`${counted(moments.length, "moment")} went into ${name}.`);
}
