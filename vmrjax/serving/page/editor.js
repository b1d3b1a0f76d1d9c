// The panel beside the moments: the player, the timelines, and the buttons that make labels.

import { signed } from "./access.js";
import { $, clock, percent, setText, within } from "./dom.js";
import { asLabel, draftOf, isEdit, save } from "./drafts.js";
import { kindOf, redraw, remove, store } from "./labels.js";
import { patternOf } from "./marks.js";
import { hasSpeech, isSound, labelItem, shown, trims } from "./moments.js";
import { Player } from "./player.js";
import { call, get } from "./server.js";
import { Transcript } from "./transcript.js";

const [SHORTEST, NEW_SECONDS, LEAST_MARGIN, LEAST_DRAG_PIXELS] = [0.2, 5, 8, 5];

// The key of the card that is open, and the draft that is being worked on. Both are null while the panel is closed.
export let openKey = null;
let moment = null;
// The seconds that the lower timeline shows.
let view = [0, 1];
// What is marked in the transcript, and the video whose transcript is shown or on its way.
let [pattern, transcribed] = [null, null];
// Gives up the timeline of the card before.
let fetching = new AbortController();

const player = new Player($("video"), $("#stage-note"), draw, {
  about: ({ id }) => get(`/api/videos/${id}`),
  whole: ({ id }) => signed(`/media/${id}`),
  piece: async ({ id }, number) => (await call(`/media/${id}/piece/${number}`)).blob(),
});

const transcript = new Transcript($("#transcript"), (second) => {
  player.play(second, Infinity);
  bringIntoView(second);
});

/** `asked` is the search that found the card, if one did. */
export function open(item, asked, { isPaused = false } = {}) {
  [openKey, moment] = [item.key, draftOf(item)];
  const { video, start, end, sentence } = moment;
  $("#editor").hidden = false;
  $("#editor").classList.toggle("sound", isSound(video));
  $("#video-name").textContent = $("#video-name").title = video.name;
  $("#recorded").textContent = video.recorded ?? "";
  $("#sentence").value = sentence;
  $("#like").hidden = isSound(video);
  $("#sense").hidden = isSound(video) || !(hasSpeech(video) || moment.is_spoken);
  pattern = moment.is_spoken || item.is_spoken ? patternOf(sentence) : null;
  setCurve("");
  fetching.abort();
  const { signal } = (fetching = new AbortController());
  if (asked) get(`/api/videos/${video.id}/timeline`, { ...asked, stream: item.stream }, signal).then(({ outline }) => setCurve(outline), () => {});
  loadTranscript(video);
  frame();
  redraw();
  $("#editor").scrollIntoView({ block: "nearest" });
  player.open(video, start, shown(item).playsOn ? Infinity : end).then(() => isPaused && player.pause());
}

export function close() {
  openKey = moment = transcribed = null;
  player.close();
  $("#editor").hidden = true;
  redraw();
}

async function loadTranscript(video) {
  $("#transcript").hidden = !hasSpeech(video);
  if (transcribed?.id === video.id) return;
  const own = (transcribed = hasSpeech(video) ? { id: video.id } : null);
  transcript.show([]);
  if (!own) return;
  setText($("#transcript-note"), "Loading…");
  const { cues = [], language, source, message } = await get(`/api/videos/${video.id}/transcript`).catch((error) => error);
  if (own !== transcribed) return;
  if (message) transcribed = null;
  $("#transcript-note").textContent = $("#transcript-note").title = message ?? source;
  transcript.show(cues, language);
  draw();
}

function setCurve(outline) {
  for (const path of document.querySelectorAll(".strip path")) path.setAttribute("d", outline);
}

/** Fits the lower timeline around the moment, or around another stretch. */
function frame(start = moment.start, end = moment.end) {
  const margin = Math.max(LEAST_MARGIN, end - start);
  view = [Math.max(start - margin, 0), Math.min(end + margin, moment.video.duration)];
  draw();
}

function bringIntoView(second) {
  if (second < view[0] || second > view[1]) frame(second - NEW_SECONDS, second + NEW_SECONDS);
}

function draw() {
  if (!moment) return;
  const { start, end, label, video: { duration } } = moment;
  for (const [strip, [from, to]] of [["#overview", [0, duration]], ["#detail", view]]) {
    const share = (second) => within((second - from) / (to - from), 0, 1);
    Object.assign($(`${strip} .span`).style, { left: percent(share(start)), width: percent(share(end) - share(start)) });
    $(`${strip} .playhead`).style.left = percent(share(player.time));
    $(`${strip} svg`).setAttribute("viewBox", `${from / duration} 0 ${(to - from) / duration} 1`);
  }
  for (const name of ["start", "end"]) {
    $(`#${name}`).style.left = percent(within((moment[name] - view[0]) / (view[1] - view[0]), 0, 1));
    Object.assign($(`#${name}`), { ariaValueNow: moment[name], ariaValueMax: duration, ariaValueText: clock(moment[name]) });
  }
  const texts = {
    "#view-start": clock(view[0], 0),
    "#view-end": clock(view[1], 0),
    "#span-text": `${clock(start)} – ${clock(end)} (${(end - start).toFixed(1)} s)`,
    "#clock": clock(player.time),
    "#play": player.isPlaying ? "Pause" : "Play",
    "#accept": label && kindOf(label) === "Accepted" && isEdit(moment, asLabel(moment, "Accepted")) ? "Save" : "Accept",
    "#clash-text": clash(),
  };
  for (const [selector, text] of Object.entries(texts)) setText($(selector), text);
  // Setting it would close its open list.
  if (moment.is_spoken !== ($("#sense").value === "Said")) $("#sense").value = moment.is_spoken ? "Said" : "Seen";
  $("#sentence").placeholder = moment.is_spoken ? "What is said in this moment" : "What this moment shows";
  transcript.mark(start, end, pattern);
  transcript.follow(player.time);
  $("#delete").hidden = !label;
  $("#keep").hidden = ownKind() === "Accepted";
  $("#accept").classList.toggle("primary", $("#keep").hidden);
  $("#clash").hidden = !texts["#clash-text"];
  $("#other").hidden = !otherLabel();
}

/** What Enter saves as: a label that was opened keeps its kind. */
const ownKind = () => (moment.isOpened && moment.label ? kindOf(moment.label) : "Accepted");
const otherLabel = () => store.labels.get(moment.obstacle || moment.label?.id);

function clash() {
  const [{ label, obstacle, saving }, other] = [moment, otherLabel()];
  if (saving) return "";
  if (other && obstacle && other.id !== label?.id) return "Another label stands against this one.";
  if (!label || other?.revision === label.revision) return "";
  return `This label was ${other ? "changed" : "deleted"} elsewhere.`;
}

function setEnd(name, second) {
  const rounded = Math.round(10 * second) / 10;
  if (name === "start") moment.start = within(rounded, 0, Math.max(moment.end - SHORTEST, 0));
  else moment.end = within(rounded, moment.start + SHORTEST, moment.video.duration);
  if (moment.answer) trims.set(moment.answer, { start: moment.start, end: moment.end });
  redraw();
  player.pause();
  player.seek(moment[name]);
}

/** Puts one end at the playhead. If that passes the other end, the moment keeps its length. */
function markHere(name) {
  const [now, length, { duration }] = [player.time, moment.end - moment.start, moment.video];
  if (name === "start" && now >= moment.end) moment.end = Math.min(now + length, duration);
  if (name === "end" && now <= moment.start) moment.start = Math.max(now - length, 0);
  setEnd(name, now);
  frame();
}

function togglePlay() {
  if (player.isPlaying) {
    player.pause();
    // Firefox may stop on a frame that it has not reported. After a seek, the picture and the clock agree.
    return player.seek(player.frameTime);
  }
  const [now, { start, end }] = [player.time, moment];
  if (Math.abs(now - end) < 0.3 || now > moment.video.duration - 0.3) player.play(start, end);
  else player.play(now, now < end ? end : Infinity);
}

function secondAt(event, strip, [from, to]) {
  const box = strip.getBoundingClientRect();
  return within(from + ((event.clientX - box.left) / box.width) * (to - from), 0, moment.video.duration);
}

$("#overview").onpointerdown = (event) => {
  const second = secondAt(event, $("#overview"), [0, moment.video.duration]);
  player.seek(second);
  bringIntoView(second);
};

$("#detail").onpointerdown = (down) => {
  const strip = $("#detail");
  const [handle, anchor] = [down.target.closest(".handle")?.id, secondAt(down, strip, view)];
  let hasMoved = false;
  strip.setPointerCapture(down.pointerId);
  strip.onpointermove = (event) => {
    hasMoved ||= Math.abs(event.clientX - down.clientX) >= LEAST_DRAG_PIXELS;
    if (!hasMoved) return;
    const second = secondAt(event, strip, view);
    if (!handle && (moment.label || moment.saving)) detach();
    if (!handle) [moment.start, moment.end] = [0, moment.video.duration];
    if (!handle) setEnd(second < anchor ? "end" : "start", anchor);
    setEnd(handle ?? (second < anchor ? "start" : "end"), second);
  };
  strip.onpointerup = strip.onpointercancel = () => {
    strip.onpointermove = strip.onpointerup = strip.onpointercancel = null;
    if (hasMoved) frame();
    else if (!handle) player.seek(anchor);
  };
};

function saveAs(kind) {
  if ($("#labelling").reportValidity()) save(moment, kind);
}

/** Goes on with a draft that no label and no card belongs to. The answer to an earlier save goes to the earlier one. */
function detach() {
  const { video, start, end, sentence, is_spoken } = moment;
  moment = { video, start, end, sentence, is_spoken, answer: "", saving: 0 };
}

function startAnother() {
  detach();
  moment.start = Math.min(Math.round(10 * player.time) / 10, Math.max(moment.video.duration - NEW_SECONDS, 0));
  moment.end = Math.min(moment.start + NEW_SECONDS, moment.video.duration);
  frame();
}

/** Shows the open label as it is after an undo or a redo of these ids. */
export function follow(ids) {
  const id = moment?.label?.id ?? moment?.formerId;
  if (!ids.includes(id)) return;
  const label = store.labels.get(id);
  Object.assign(moment, { label, formerId: id, obstacle: null });
  if (!label) return;
  trims.delete(moment.answer);
  if (label.start !== null) [moment.start, moment.end] = [label.start, label.end];
  $("#sentence").value = moment.sentence = label.sentence;
  moment.is_spoken = label.is_spoken;
  frame();
}

function deleteLabel() {
  const own = moment;
  remove(() => own.label, () => Object.assign(own, { formerId: own.label.id, label: null }));
}

function moreLikeThis() {
  const detail = { like: moment.video.id, at: `${Math.floor(10_000 * player.frameTime) / 10_000}` };
  if (!isSound(moment.video)) document.dispatchEvent(new CustomEvent("ask", { detail }));
}

function step(event, direction) {
  const name = event.target.closest(".handle")?.id;
  if (!name) return player.seek(within(player.time + direction * (event.shiftKey ? 5 : 1), 0, moment.video.duration));
  setEnd(name, moment[name] + direction * (event.shiftKey ? 1 : 0.1));
  if (moment[name] <= view[0] || moment[name] >= view[1]) frame();
}

const KEYS = {
  p: togglePlay,
  i: () => markHere("start"),
  o: () => markHere("end"),
  a: () => saveAs("Accepted"),
  w: () => saveAs("Wrong"),
  x: () => saveAs("Absent"),
  n: startAnother,
  m: moreLikeThis,
  t: () => transcript.focus(),
  delete: deleteLabel,
  escape: close,
  arrowleft: (event) => step(event, -1),
  arrowright: (event) => step(event, 1),
};

/** Returns what a key does in the panel, if that is open. */
export const actionOf = (key) => moment && KEYS[key];

document.addEventListener("redraw", draw);
$("#sentence").oninput = () => {
  moment.sentence = $("#sentence").value;
  draw();
};
$("#sense").oninput = () => {
  moment.is_spoken = $("#sense").value === "Said";
  draw();
};
$("#labelling").onsubmit = $("#keep").onclick = (event) => {
  event.preventDefault();
  $("#editor").focus({ preventScroll: true });
  saveAs(ownKind());
};
$("#other").onclick = () => open(labelItem(otherLabel()));
$("#sound").onclick = () => ($("#sound").ariaPressed = !($("video").muted = !$("video").muted));
const CLICKS = { "#play": "p", video: "p", "#accept": "a", "#wrong": "w", "#absent": "x", "#another": "n", "#like": "m", "#delete": "delete", "#close": "escape" };
for (const [selector, key] of Object.entries(CLICKS)) $(selector).onclick = KEYS[key];
