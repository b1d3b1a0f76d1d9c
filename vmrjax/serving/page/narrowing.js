// The controls that narrow a search. They have the names of the HTTP search, and the address holds their values.

import { $, el, setText } from "./dom.js";
import { get } from "./server.js";

const form = $("#narrowing");
const NAMES = ["streams", "folder", "after", "before", "per_video"];

/** Returns the part of an address that narrows. A picture is looked for in the pictures, whatever `streams` says. */
export function narrowingOf(asked) {
  const names = NAMES.filter((name) => asked[name] && !(name === "streams" && (asked.like || asked.picture)));
  return Object.fromEntries(names.map((name) => [name, asked[name]]));
}

/** Leaves a control alone that has its value, since someone may be in the middle of typing a date. */
function setValue(control, value) {
  if (control.value === value) return;
  if (control.options && ![...control.options].some((option) => option.value === value)) control.add(new Option(value));
  control.value = value;
}

export function showNarrowing(asked) {
  const narrowing = narrowingOf(asked);
  const count = Object.keys(narrowing).length;
  for (const name of NAMES) setValue(form.elements[name], narrowing[name] ?? "");
  setText($("#narrow .count"), `${count || ""}`);
  if (count) $("#narrow").ariaExpanded = true;
  $("#widen").hidden = !count;
}

/** Offers only the choices that this library and this kind of query have. */
export function drawNarrowing(asked, streams = {}) {
  const offer = (control, isOffered) => (control.closest("label").hidden = !isOffered && !control.value);
  offer(form.elements.streams, streams.pictures && streams.speech && !asked.like && !asked.picture);
  offer(form.elements.folder, form.elements.folder.length > 1);
}

export async function loadFolders() {
  const { folders } = await get("/api/folders");
  const [control, { value }] = [form.elements.folder, form.elements.folder];
  const known = new Set([...control.options].map((option) => option.value));
  if (folders.every((folder) => known.has(folder))) return;
  control.replaceChildren(control.options[0], ...folders.map((folder) => el("option", { value: folder }, folder)));
  setValue(control, value);
}

/** `changed` is given the new values, by name. */
export function onNarrowing(changed) {
  form.onchange = ({ target }) => changed({ [target.name]: target.value });
  form.onsubmit = (event) => event.preventDefault();
  $("#widen").onclick = () => {
    form.reset();
    $("#narrow").focus();
    changed(Object.fromEntries(NAMES.map((name) => [name, ""])));
  };
}
