// The page's copy of the labels. It changes only once the server says that a change is on disk.

import { $, complain, toast } from "./dom.js";
import { get, post } from "./server.js";

export const store = { labels: [], videos: {}, version: null, error: "" };
const changes = [];
let queue = Promise.resolve();

function take(found) {
  Object.assign(store, { error: "" }, found);
  $("#label-count").textContent = store.labels.length;
  document.dispatchEvent(new Event("labels"));
}

export const reload = () => get("/api/labels").then(take, (error) => take({ error: error.message }));

/** Changes go one at a time, in the order in which they were made. */
const inTurn = (work) => (queue = queue.then(work).catch((error) => {
  complain(error);
  reload();
}));

/** Gives `{added}` once it is saved, and undefined if it was not. */
export const change = (remove, add, message) => inTurn(async () => {
  const found = await post("/api/labels", { remove, add });
  changes.push({ remove, added: found.added });
  take(found);
  toast(message, { canUndo: true });
  return found;
});

export const undo = () => inTurn(async () => {
  if (!changes.length) return toast("There is nothing to undo.");
  const { remove, added } = changes.at(-1);
  const undone = post("/api/labels", { remove: added, add: remove }).finally(() => changes.pop());
  take(await undone);
  toast("Undone.", { canUndo: changes.length > 0 });
  return { remove, added };
});

export const isSame = (one, other) =>
  ["video", "start", "end", "sentence", "is_wrong"].every((name) => one?.[name] === other?.[name]);
export const kindOf = (label) => (label.is_wrong ? "Wrong" : label.start === null ? "Absent" : "Accepted");

/** Returns the label that speaks of an answer: its own, one that shares most of the shorter span, or an absent one. */
export function labelOf({ video, start, end, sentence }) {
  const words = sentence.trim().split(/\s+/).join(" ");
  const own = store.labels.filter((label) => store.videos[label.video]?.id === video.id && label.sentence === words);
  const shared = (label) =>
    (Math.min(end, label.end) - Math.max(start, label.start)) / Math.min(end - start, label.end - label.start);
  return (
    own.find((label) => label.is_wrong && Math.abs(label.start - start) + Math.abs(label.end - end) < 0.01) ??
    own.find((label) => kindOf(label) === "Accepted" && shared(label) > 0.5) ??
    own.find((label) => kindOf(label) === "Absent")
  );
}
