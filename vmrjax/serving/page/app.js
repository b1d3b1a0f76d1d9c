// Draws the screen that the address names, and follows the server's state.

import { signed } from "./access.js";
import { drawCards, move } from "./cards.js";
import { $, complain, counted, el, setText } from "./dom.js";
import * as editor from "./editor.js";
import { drawExport } from "./exporting.js";
import { author, reload, step, store } from "./labels.js";
import { drawNarrowing, loadFolders, narrowingOf, onNarrowing, showNarrowing } from "./narrowing.js";
import { onPicture, send } from "./picture.js";
import { MORE, SCREENS, titleOf } from "./screens.js";
import { get } from "./server.js";
import { teachScreen } from "./teach.js";

const POLL_MILLISECONDS = 1000;
const FILTERS = ["find", "kind", "order"];
const OPENERS = document.querySelectorAll(".opener");

// The server's last status, and why there is no newer one.
let [status, trouble] = [null, ""];
let describe = () => ({});
// Gives up what the screen is waiting for.
let turn = new AbortController();
let lastSearch = "/";
// The controls whose change led here.
let lastNarrowed = "";

const address = () => Object.fromEntries(new URLSearchParams(location.search));
const addressOf = (asked) => `/?${new URLSearchParams(Object.entries(asked).filter(([, value]) => value))}`.replace(/\?$/, "");
const screenOf = (asked = address()) => (["labels", "teach"].includes(asked.view) ? asked.view : titleOf(asked) ? "search" : "home");

/** Makes an element's children anew only if `state` has changed, since a click on one that is replaced is lost. */
function fill(element, state, children) {
  if (element.dataset.state === (state = JSON.stringify(state ?? null))) return;
  const focused = element.contains(document.activeElement) && document.activeElement.id;
  element.dataset.state = state;
  element.replaceChildren(...[children()].flat(2).filter(Boolean));
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

function draw() {
  const [screen, now] = [screenOf(), describe()];
  const { title = "", about = "", frame, notes = [], items = [], listed, page, pages = 1, empty, canRetry } = now;
  setText($("#label-count"), `${store.labels.size}`);
  [$("#undo").disabled, $("#redo").disabled] = [!store.can_undo, !store.can_redo];
  setText($("#title"), title);
  setText($("#about"), about);
  fill($("#frame"), frame, () => frame && el("img", { alt: "The picture that is searched by", src: signed(frame) }));
  $("#filters").hidden = !["home", "labels"].includes(screen);
  $("#kind").hidden = $("#order").hidden = screen !== "labels";
  const streams = status?.library.streams;
  $("#query").placeholder = !streams?.speech ? "Describe what can be seen" : `Describe what is ${streams.pictures ? "seen or " : ""}said, or "quote" it`;
  $("#choose").hidden = Boolean(streams?.speech) && !streams.pictures;
  $("main").classList.toggle("speech", Boolean(streams?.speech));
  $("#narrow").hidden = !["home", "search"].includes(screen);
  $("#exporting").hidden = !listed && screen !== "search";
  for (const opener of OPENERS) $(`#${opener.getAttribute("aria-controls")}`).hidden = opener.hidden || opener.ariaExpanded !== "true";
  drawNarrowing(address(), streams);
  drawExport(listed || [], status?.exporting[author.tab]);
  fill($("#notes"), notes, () => notes.map((note) => note && el("p.notice", note)));
  drawCards(items, now.asked);
  $("#waiting").hidden = !now.isWaiting;
  fill($("#empty"), [empty, canRetry], () => empty && el("div.empty", el("h2", empty[0]), el("p.soft", empty[1]), canRetry && el("button", { onclick: arrive }, "Try again")));
  $("#more").hidden = !now.hasMore;
  $("#pages").hidden = pages < 2;
  setText($("#page"), `Page ${page} of ${pages}`);
  [$("#previous").disabled, $("#next").disabled] = [page <= 1, page >= pages];
  const teaching = screen === "teach" && status && [status.teaching, store.version, store.lacking, store.error];
  fill($("#teaching"), teaching, () => teaching && teachScreen(status.teaching, poll));
  drawNotices(now.library);
}

function drawNotices(searched) {
  const { is_running, progress, failed = [], without_words = [], error } = status?.indexing ?? {};
  const troubles = trouble ? [trouble] : [error, status?.error, store.error];
  const tables = trouble ? [] : (status?.labels.troubles ?? []);
  const isStale = Boolean(searched) && JSON.stringify(searched) !== JSON.stringify(status.library);
  const doing = progress ? `${progress.videos_done} of ${counted(progress.videos, "video")} done` : "checking the videos and loading the encoder";
  fill($("#notices"), [troubles, tables, status?.indexing, isStale], () => [
    troubles.map((text) => text && el("p.notice.bad", text)),
    tables.map((text) => el("p.notice.bad.table", el("strong", "This table is left as it is. Labels are still saved, and go into it once this is put right.\n"), text)),
    is_running && !trouble && el("div.notice", { id: "indexing" }, `${progress?.stage === "transcribing" ? "Transcribing" : "Indexing"}: ${doing}.`, el("progress", { ariaLabel: "Indexing", ...(progress?.seconds && { max: progress.seconds, value: progress.seconds_done }) })),
    failed.length > 0 && el("details.notice.bad", el("summary", `${counted(failed.length, "file")} could not be read`), failed.map((text) => el("p.soft", text))),
    without_words.length > 0 && el("details.notice", el("summary", `Left out for lack of subtitles: ${counted(without_words.length, "sound file")}. Start the server with --transcribe to take them in`), without_words.map((name) => el("p.soft", name))),
    isStale && el("p.notice", "The library has changed since this search. ", el("button", { id: "again", onclick: () => refine({}) }, "Search again")),
  ]);
}

function nextTurn() {
  turn.abort();
  return (turn = new AbortController()).signal;
}

/** Fetches a screen, and returns whether it is now shown. A slow answer never replaces a later one. */
async function show(asked, onFailure) {
  const signal = nextTurn();
  try {
    const described = await SCREENS[screenOf(asked)](asked, status, signal);
    if (!signal.aborted) describe = described;
    return !signal.aborted;
  } catch (error) {
    if (!signal.aborted) onFailure(error);
  } finally {
    draw();
  }
}

/** Changes the page, the filter or the length of this screen. If that fails, the screen stays as it is. */
async function refine(changes) {
  const filters = ["home", "labels"].includes(screenOf()) && Object.fromEntries(FILTERS.map((name) => [name, $(`#${name}`).value]));
  const asked = { ...address(), ...filters, ...changes };
  if (status && (await show(asked, complain))) history.replaceState(history.state, "", addressOf(asked));
}

const keepPlace = () => describe().isWaiting || history.replaceState({ open: editor.openKey, scrollY }, "");

function go(asked, { replaces = false } = {}) {
  keepPlace();
  history[replaces || addressOf(asked) === addressOf(address()) ? "replaceState" : "pushState"](null, "", addressOf(asked));
  arrive();
}

/** A new query is narrowed as the last one was. */
const ask = (query) => go({ ...query, ...narrowingOf({ ...address(), ...query }) });

/** Takes what is typed in the box too. A date that is typed digit by digit is one step back. */
function narrow(changes) {
  const [{ count, page, ...asked }, typed, names] = [address(), $("#query").value, Object.keys(changes).join()];
  const query = typed.trim() && typed !== asked.query ? { query: typed, ...narrowingOf(asked) } : asked;
  go({ ...query, ...changes }, { replaces: names === lastNarrowed && ["after", "before"].includes(names) });
  lastNarrowed = names;
}

function wait(title) {
  $("#export-notes").replaceChildren();
  describe = () => (title ? { title, about: "Searching…", isWaiting: true } : {});
  editor.close();
}

/** If the picture is refused, the screen before comes back. */
async function askWithPicture(file) {
  if (!status) return;
  const signal = nextTurn();
  keepPlace();
  wait(titleOf({ picture: file }));
  const picture = await send(file, status.most_picture_bytes).catch((error) => void (signal.aborted || complain(error)));
  if (signal.aborted) return;
  if (picture) ask({ picture });
  else arrive();
}

function arrive() {
  const [asked, screen] = [address(), screenOf()];
  lastNarrowed = "";
  showNarrowing(asked);
  if (screen === "search" || screen === "home") $("#query").value = asked.query ?? "";
  for (const name of FILTERS) $(`#${name}`).value = asked[name] ?? "";
  $("#find").placeholder = $("#find").ariaLabel = screen === "labels" ? "Filter by words" : "Filter by name";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.id === `to-${screen.replace("home", "search")}` ? "page" : null;
  }
  document.title = [titleOf(asked) ?? { labels: "Labels", teach: "Teach" }[screen], "vmrjax"].filter(Boolean).join(" – ");
  wait(screen === "search" && titleOf(asked));
  // Only this tells whether a labelled video's file is still there.
  if (screen === "labels") reload();
  if (status) enter();
}

async function enter() {
  const failed = (error) => (describe = () => ({ title: titleOf(address()), empty: ["That did not work", error.message], canRetry: true }));
  if (!(await show(address(), failed)) || !history.state) return;
  const { items = [], asked } = describe();
  const open = items.find((item) => item.key === history.state.open);
  if (open) editor.open(open, asked, { isPaused: true });
  scrollTo(0, history.state.scrollY);
}

async function poll() {
  let next;
  try {
    [next, trouble] = [await get("/api/status"), ""];
  } catch (error) {
    trouble = error.message;
    return draw();
  }
  const videosOf = (one) => JSON.stringify([one?.library, one?.indexing.is_running]);
  if (videosOf(next) !== videosOf(status) || next.labels.version !== store.version || store.error) await reload();
  if (videosOf(next) !== videosOf(status)) loadFolders().then(draw, () => {});
  const before = status;
  status = next;
  const isWaiting = (screenOf() === "home" && !describe().isWaiting) || (screenOf() === "search" && !before?.library.videos);
  if (!before && !$("#find").value) enter();
  else if (!before || (videosOf(status) !== videosOf(before) && isWaiting)) refine({});
  draw();
}

document.addEventListener("redraw", draw);
document.addEventListener("ask", (event) => ask(event.detail));
onNarrowing(narrow);
onPicture(askWithPicture);
addEventListener("popstate", arrive);
$("#search").onsubmit = (event) => {
  event.preventDefault();
  ask({ query: $("#query").value });
  $("#screen").focus({ preventScroll: true });
};
for (const link of document.querySelectorAll("header a")) {
  link.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    if (["home", "search"].includes(screenOf())) lastSearch = location.search;
    go(Object.fromEntries(new URL(link.id === "to-search" ? lastSearch : link.href, location).searchParams));
  };
}
for (const opener of OPENERS) {
  opener.onclick = (click) => {
    if (click.detail < 2) opener.ariaExpanded = opener.ariaExpanded !== "true";
    draw();
  };
}
$("#filters").oninput = () => refine({ page: "" });
$("#more").onclick = () => refine({ count: describe().items.length + MORE });
for (const [id, by] of [["#previous", -1], ["#next", 1]]) {
  $(id).onclick = () => refine({ page: describe().page + by }).then(() => scrollTo(0, 0));
}

const [undo, redo] = ["undo", "redo"].map((way) => ($(`#${way}`).onclick = () => step(way, editor.follow)));
const KEYS = { "/": () => $("#query").select(), j: () => move(1), k: () => move(-1), u: undo, r: redo };
const MAY_REPEAT = ["j", "k", "arrowleft", "arrowright"];
// On these, the space bar plays and pauses. Enter still presses a button.
const PLAYS = "body, #screen, .card > .open, #editor, #editor :not(input, summary)";

function actionOf(event, key) {
  if (event.altKey) return null;
  if (event.ctrlKey || event.metaKey) return { z: event.shiftKey ? redo : undo, y: redo }[key];
  return key === " " ? event.target.matches(PLAYS) && editor.actionOf("p") : (KEYS[key] ?? editor.actionOf(key));
}

document.addEventListener("keydown", (event) => {
  const key = event.key?.toLowerCase();
  if (event.target.matches("input:not([type=checkbox]), select")) return key === "escape" && event.target.blur();
  const action = actionOf(event, key);
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || MAY_REPEAT.includes(key)) action(event);
});
// Firefox presses a button when the space bar is let go.
document.addEventListener("keyup", (event) => event.key === " " && actionOf(event, " ") && event.preventDefault());

arrive();
while (true) {
  await poll();
  await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
}
