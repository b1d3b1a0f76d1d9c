// Shows the screen that the address names, and follows the server's state.

import { cards, exporter, move, spanText, waitingCards } from "./cards.js";
import { $, clock, counted, el } from "./dom.js";
import * as editor from "./editor.js";
import { kindOf, reload, store } from "./labels.js";
import { get } from "./server.js";
import { teachScreen } from "./teach.js";

const [PAGE, MOST_MOMENTS, MOST_LABELS_SHOWN, NEW_SECONDS] = [12, 96, 120, 5];
const POLL_MILLISECONDS = 1000;

let status = null;
let turn = 0;
let lastSearch = "/";
// How many videos the answers on the screen were drawn from.
let searched = null;

const address = () => Object.fromEntries(new URLSearchParams(location.search));
const screenOf = ({ view, query, like }) => (["labels", "teach"].includes(view) ? view : query || like ? "search" : "home");
const heading = (title, about, beside) => el("div.heading", el("div", el("h1", { dir: "auto" }, title), el("p.soft", about)), beside);
const empty = (title, text, ...more) => el("div.empty", el("h1", title), el("p.soft", text), more);
const length = (hours) => (hours < 1 ? `${Math.ceil(60 * hours)} min` : `${hours.toFixed(1)} h`);

/** Replaces an element's children, and gives the focus back to the one with the same id. */
function fill(element, ...children) {
  const focused = element.contains(document.activeElement) && document.activeElement.id;
  element.replaceChildren(...children.flat().filter(Boolean));
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

function go(asked) {
  const query = `${new URLSearchParams(asked)}`;
  if (query !== location.search.slice(1)) history.pushState(null, "", query ? `/?${query}` : "/");
  arrive();
}

function arrive() {
  const asked = address();
  const screen = screenOf(asked);
  if (screen === "search" || screen === "home") [lastSearch, $("#query").value] = [location.search || "/", asked.query ?? ""];
  $("#to-search").href = lastSearch;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.id === `to-${screen.replace("home", "search")}` ? "page" : null;
  }
  document.title = [asked.query ?? { labels: "Labels", teach: "Teach" }[screen], "vmrjax"].filter(Boolean).join(" – ");
  editor.close();
  if (screen === "search") fill($("#screen"), heading(asked.query ?? "Like that frame", "Searching…"), waitingCards());
  show();
}

async function show(count = PAGE) {
  if (!status) return;
  const [own, asked] = [++turn, address()];
  const screen = { home: homeScreen, search: searchScreen, labels: labelsScreen, teach: () => () => teachScreen(status.teaching, poll) };
  searched = null;
  let make;
  try {
    make = await screen[screenOf(asked)](asked, count);
  } catch (error) {
    make = () => empty("That did not work", error.message, el("button", { onclick: arrive }, "Try again"));
  }
  // A slow answer must not replace a later one.
  if (own === turn) fill($("#screen"), make());
}

function noVideos() {
  if (status.indexing.is_running) return empty("Indexing your videos", "Each can be searched as soon as it is done.");
  return empty("No video could be indexed", "The message above says why. Put that right, and start the server again.");
}

async function homeScreen() {
  if (!status.library.videos) return noVideos;
  const containing = $("#containing")?.value ?? "";
  const { videos, count } = await get("/api/videos", { containing });
  const moments = videos.map((video) => {
    const end = Math.min(NEW_SECONDS, video.duration);
    return { video, start: 0, end, sentence: "", playsOn: true, title: video.name, subtitle: clock(video.duration, 0) };
  });
  const { name, videos: total, hours } = status.library;
  const about = `${counted(total, "video")}, ${length(hours)}. Describe a moment above, or open a video to label it.`;
  const filter = $("#containing") ?? el("input", { id: "containing", type: "search", placeholder: "Filter by name", ariaLabel: "Filter by name", oninput: () => show() });
  return () => [
    heading(name, about, filter),
    cards(moments),
    count > videos.length && el("p.more.soft", `${counted(count - videos.length, "more video")}. Filter by name to find one.`),
    !count && empty("No such video", "No video's name has those letters."),
  ];
}

async function searchScreen({ query, like, at }, count) {
  if (!status.library.videos) return noVideos;
  const [asked, videos] = [like ? { like, at } : { query }, status.library.videos];
  const { moments, is_unlikely } = await get("/api/moments", { ...asked, top_k: count });
  const found = moments.map((moment) => ({ ...moment, sentence: query ?? "", title: spanText(moment), subtitle: moment.video.name }));
  const isFull = moments.length === count && count < MOST_MOMENTS;
  return () => {
    searched = videos;
    return [
      heading(query ?? "Like that frame", `The best in ${counted(videos, "video")}.`, exporter()),
      is_unlikely &&
        el("p.notice", { id: "nothing" }, el("strong", "Nothing matches well. "), "These are only the nearest moments. Only what can be seen is searched, so say what it would look like."),
      cards(found, asked),
      isFull && el("p.more", el("button", { id: "more", onclick: () => show(count + PAGE) }, "Show more")),
    ];
  };
}

function labelsScreen(_, count) {
  if (store.error) throw new Error(store.error);
  if (!store.labels.length) return () => empty("No labels yet", "Search for something, open a moment, and accept it. Or open a video and draw one.");
  const known = store.labels.filter((label) => store.videos[label.video]).reverse();
  const limit = Math.max(count, MOST_LABELS_SHOWN);
  const moments = known.slice(0, limit).map((label) => {
    const video = store.videos[label.video];
    const isAbsent = kindOf(label) === "Absent";
    const span = isAbsent ? { start: 0, end: Math.min(NEW_SECONDS, video.duration), playsOn: true } : label;
    return { ...span, video, label, sentence: label.sentence, title: label.sentence, subtitle: isAbsent ? video.name : `${spanText(label)} · ${video.name}` };
  });
  const unknown = store.labels.length - known.length;
  return () => [
    heading(counted(store.labels.length, "label"), `Kept in ${store.file}`, exporter()),
    unknown > 0 && el("p.notice", `${counted(unknown, "label")} of videos that are not in this library: kept, but not shown or taught.`),
    cards(moments),
    known.length > limit && el("p.more", el("button", { id: "more", onclick: () => show(limit + MOST_LABELS_SHOWN) }, "Show more")),
  ];
}

let notices = "";

function showNotices(trouble) {
  const { is_running, progress, failed = [], error } = status?.indexing ?? {};
  const isStale = searched !== null && searched !== status.library.videos;
  const state = JSON.stringify([trouble, status?.indexing, status?.error, isStale]);
  if (state === notices) return;
  notices = state;
  const bar = el("progress", { ariaLabel: "Indexing", ...(progress?.seconds && { max: progress.seconds, value: progress.seconds_done }) });
  const doing = progress ? `${progress.videos_done} of ${counted(progress.videos, "video")} done` : "checking the videos and loading the encoder";
  fill(
    $("#notices"),
    [trouble, error, status?.error].map((text) => text && el("p.notice.bad", text)),
    is_running && !trouble && el("div.notice", { id: "indexing" }, `Indexing: ${doing}.`, bar),
    failed.length > 0 && el("details.notice.bad", el("summary", `${counted(failed.length, "video")} could not be read`), failed.map((text) => el("p.soft", text))),
    isStale && el("p.notice", "The library has changed since this search. ", el("button", { id: "again", onclick: () => show() }, "Search again")),
  );
}

async function poll() {
  const before = status;
  try {
    status = await get("/api/status");
  } catch (error) {
    return showNotices(error.message);
  }
  const differs = (part) => JSON.stringify(part(status)) !== JSON.stringify(before && part(before));
  const hasOtherVideos = differs(({ library, indexing }) => [library, indexing.is_running]);
  if (hasOtherVideos || (status.labels !== store.version && differs(({ labels }) => labels))) await reload();
  const screen = screenOf(address());
  const isWaiting = screen === "home" || (screen === "search" && !before?.library.videos);
  if (!before || (hasOtherVideos && isWaiting) || (screen === "teach" && differs(({ teaching }) => teaching))) show();
  showNotices();
}

document.addEventListener("labels", () => ["labels", "teach"].includes(screenOf(address())) && show());
document.addEventListener("go", (event) => go(event.detail));
addEventListener("popstate", arrive);
$("#undo").onclick = editor.undoLast;
$("#search").onsubmit = (event) => {
  event.preventDefault();
  go({ query: $("#query").value });
  $("#screen").focus({ preventScroll: true });
};
for (const link of document.querySelectorAll("header a")) {
  link.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(new URL(link.href).searchParams);
  };
}

const KEYS = { "/": () => $("#query").select(), j: () => move(1), k: () => move(-1), u: editor.undoLast };

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (event.target.matches("input:not([type=checkbox]), select")) return key === "escape" && event.target.blur();
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  const action = hasModifier ? key === "z" && !event.altKey && KEYS.u : (KEYS[key] ?? editor.actionOf(key));
  if (!action) return;
  event.preventDefault();
  action(event);
});

arrive();
while (true) {
  await poll();
  await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
}
