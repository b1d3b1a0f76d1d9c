// The export of the ticked cards, or else of all that are listed.

import { $, complain, counted, el, setText, toast } from "./dom.js";
import { author, inTurn, redraw } from "./labels.js";
import { isExportable, shown, ticked } from "./moments.js";
import { call } from "./server.js";

// All that the screen lists, on any of its pages.
let listed = [];
let isExporting = false;

const chosen = () => (ticked.size ? [...ticked.values()] : listed).filter(isExportable);

/** `progress` is how many clips are done, and of how many. */
export function drawExport(items, progress) {
  listed = items;
  const [count, here] = [chosen().length, items.filter((item) => ticked.has(item.key)).length];
  const elsewhere = ticked.size > here ? ` (${ticked.size - here} not listed here)` : "";
  const all = count === items.length ? `Export all ${count}` : `Export ${count} of ${items.length}`;
  const doing = progress ? `Exporting: ${progress[0]} of ${progress[1]} done…` : "Exporting…";
  setText($("#export"), isExporting ? doing : ticked.size ? `Export ${count} ticked${elsewhere}` : all);
  setText($("#exporting .count"), isExporting ? "…" : `${ticked.size || ""}`);
  $("#handles").parentElement.hidden = $("#handles").disabled = $("#format").value === "csv";
  $("#export").disabled = isExporting || !count;
  $("#untick").hidden = !ticked.size;
}

function asMoment(item) {
  const { video, start, end, sentence, label, score, strength, stream, words } = shown(item);
  if (item.type === "label") return [label.id, label.revision];
  return { id: video.id, start, end, sentence: sentence || "like a picture", score, strength, stream, has_words: Boolean(words) };
}

async function download() {
  const [items, format, handles] = [chosen(), $("#format").value, $("#handles").disabled ? 0 : Number($("#handles").value)];
  // A card that was just marked as wrong stays out, however slowly that is saved.
  const moments = await inTurn(() => items.filter(isExportable).map(asMoment));
  const response = await call("/api/export", { format, handles, moments, ...author });
  const name = response.headers.get("Content-Disposition").match(/filename="(.*)"/)[1];
  const { moments: count, notes } = JSON.parse(response.headers.get("Vmrjax-Export"));
  const href = URL.createObjectURL(await response.blob());
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
  $("#export-notes").replaceChildren(...notes.map((note) => el("p.notice", note)));
  toast(`${counted(count, "moment")} went into ${name}.`);
}

$("#export").onclick = (click) => click.detail < 2;
$("#exporter").onsubmit = async (event) => {
  event.preventDefault();
  if (isExporting) return;
  isExporting = true;
  $("#export-notes").replaceChildren();
  await download().catch(complain);
  isExporting = false;
  redraw();
};
$("#format").onchange = redraw;
$("#untick").onclick = () => {
  ticked.clear();
  redraw();
};
