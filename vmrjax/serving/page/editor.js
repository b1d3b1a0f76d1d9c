// The panel beside the moments: the player, the timelines, and the buttons that make labels.

import { $, clock, percent, within } from "./dom.js";
import { change, isSame, kindOf, labelOf, store, undo } from "./labels.js";
import { Player } from "./player.js";
import { get } from "./server.js";

const [SHORTEST, NEW_SECONDS, LEAST_MARGIN, LEAST_DRAG_PIXELS] = [0.2, 5, 8, 5];

// The moment being worked on: its video, start and end, and its label if it has one. Null while the panel is closed.
let moment = null;
// The seconds that the lower timeline shows.
let view = [0, 1];

const player = new Player($("video"), (text) => Object.assign($("#stage-note"), { textContent: text, hidden: !text }), draw);

/** `asked` is the search that found the moment, if one did. */
export function open(found, asked) {
  const label = found.label ?? labelOf(found);
  const { start, end } = label && kindOf(label) === "Accepted" ? label : found;
  const own = (moment = { video: found.video, start, end, label });
  $("#editor").hidden = false;
  $("#video-name").textContent = $("#video-name").title = found.video.name;
  $("#sentence").value = found.sentence;
  setCurve("");
  if (asked) {
    get(`/api/videos/${found.video.id}/timeline`, asked).then(({ outline }) => own === moment && setCurve(outline), () => {});
  }
  frame();
  $("#editor").scrollIntoView({ block: "nearest" });
  player.open(found.video, start, found.playsOn ? Infinity : end);
}

export function close() {
  moment = null;
  player.close();
  $("#editor").hidden = true;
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
    "#accept": label && kindOf(label) === "Accepted" ? "Save" : "Accept",
  };
  for (const [selector, text] of Object.entries(texts)) if ($(selector).textContent !== text) $(selector).textContent = text;
  $("#delete").hidden = $("#another").hidden = !label;
}

function setEnd(name, second) {
  const rounded = Math.round(10 * second) / 10;
  if (name === "start") moment.start = within(rounded, 0, Math.max(moment.end - SHORTEST, 0));
  else moment.end = within(rounded, moment.start + SHORTEST, moment.video.duration);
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
  if (player.isPlaying) return player.pause();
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
  if (second < view[0] || second > view[1]) frame(second - NEW_SECONDS, second + NEW_SECONDS);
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

async function save(kind) {
  if (!$("#labelling").reportValidity()) return;
  const own = moment;
  const [start, end] = kind === "Absent" ? [null, null] : [own.start, own.end];
  const label = { video: own.video.name, start, end, sentence: $("#sentence").value, is_wrong: kind === "Wrong" };
  const message = { Accepted: "Saved.", Wrong: "Saved as wrong.", Absent: "Saved as not in this video." }[kind];
  let old = own.label;
  if (old && old.is_wrong !== label.is_wrong) {
    // The two lie in different tables. An absent label, or a wrong one for other seconds, stays true.
    const isContradicted = old.start !== null && Math.abs(old.start - start) + Math.abs(old.end - end) < 0.01;
    if (isContradicted && !(await change(old, null, "Deleted."))) return;
    old = null;
  }
  const saved = await change(old ?? null, label, message);
  if (saved) own.label = saved.added;
  draw();
}

function startAnother() {
  moment.label = null;
  moment.start = Math.min(Math.round(10 * player.time) / 10, Math.max(moment.video.duration - NEW_SECONDS, 0));
  moment.end = Math.min(moment.start + NEW_SECONDS, moment.video.duration);
  frame();
}

export async function undoLast() {
  const before = moment?.label;
  const undone = await undo();
  if (!undone || !moment || !isSame(before ?? null, undone.added)) return;
  const label = undone.remove;
  if (!label || store.videos[label.video]?.id !== moment.video.id) return;
  Object.assign(moment, { label }, label.start === null ? {} : { start: label.start, end: label.end });
  $("#sentence").value = label.sentence;
  frame();
}

document.addEventListener("labels", () => {
  if (moment?.label && !store.labels.some((label) => isSame(label, moment.label))) moment.label = null;
  draw();
});

const remove = () => moment.label && change(moment.label, null, "Deleted.");
const moreLikeThis = () =>
  document.dispatchEvent(new CustomEvent("go", { detail: { like: moment.video.id, at: player.time.toFixed(1) } }));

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
  a: () => save("Accepted"),
  w: () => save("Wrong"),
  x: () => save("Absent"),
  n: startAnother,
  m: moreLikeThis,
  delete: remove,
  escape: close,
  arrowleft: (event) => step(event, -1),
  arrowright: (event) => step(event, 1),
};

/** Returns what a key does in the panel, if that is open. */
export const actionOf = (key) => moment && KEYS[key];

$("#labelling").onsubmit = (event) => {
  event.preventDefault();
  $("#accept").focus();
  save("Accepted");
};
$("#sound").onclick = () => ($("#sound").ariaPressed = !($("video").muted = !$("video").muted));
const CLICKS = { "#play": "p", video: "p", "#wrong": "w", "#absent": "x", "#another": "n", "#like": "m", "#delete": "delete", "#close": "escape" };
for (const [selector, key] of Object.entries(CLICKS)) $(selector).onclick = KEYS[key];
