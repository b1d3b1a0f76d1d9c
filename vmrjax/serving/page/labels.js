// The page's copy of the labels, by id. It changes only once the server says that a change is on disk.

import { complain, counted, toast } from "./dom.js";
import { get, post } from "./server.js";

export const store = { labels: new Map(), version: null, error: "" };
// Undo reaches this tab's changes, and those that were made before `since`, the version that it first saw.
export const author = { tab: crypto.getRandomValues(new Uint32Array(2)).join("") };
let queue = Promise.resolve();
let unsaved = 0;

export const kindOf = (label) => (label.is_wrong ? "Wrong" : label.start === null ? "Absent" : "Accepted");
export const redraw = () => document.dispatchEvent(new Event("redraw"));

function take({ labels, videos, ...rest }) {
  const byId = new Map(labels.map((label) => [label.id, { ...label, video: videos[label.video] }]));
  Object.assign(store, rest, { labels: byId, error: "" });
  author.since ??= store.version;
  return store.changed;
}

/** Calls go one at a time, in the order in which they were made, so no slow answer replaces a later one. */
export function inTurn(work) {
  const done = queue.then(work);
  queue = done.catch(() => {}).then(redraw);
  return done;
}

const fetchLabels = () => get("/api/labels", author).then(take, (error) => (store.error = error.message));
export const reload = () => inTurn(fetchLabels);

/** `work` is given a function that posts a change and returns the ids that it changed. A failure is shown. */
export function change(work) {
  unsaved++;
  const send = async (path, body) => take(await post(`/api/labels${path}`, { ...body, ...author }));
  return inTurn(async () => {
    try {
      return await work(send);
    } catch (error) {
      complain(error.status ? error : new Error(`That may not have been saved. ${error.message}`));
      await fetchLabels();
    } finally {
      unsaved--;
    }
  });
}

/** `labelNow` is asked once the earlier changes are done, and `done` is called before the later ones. */
export const remove = (labelNow, done) => change(async (send) => {
  const label = labelNow();
  if (!label) return;
  await send("", { id: label.id, revision: label.revision, is_deleted: true });
  done?.();
  toast("Deleted.");
});

/** `way` is "undo" or "redo". `follow` is given the ids that changed. */
export const step = (way, follow) => change(async (send) => {
  const changed = await send(`/${way}`);
  if (!changed.length) return toast(`There is nothing to ${way}.`);
  follow(changed);
  toast(`${way === "undo" ? "Undone" : "Redone"}: ${changed.length > 1 ? counted(changed.length, "label") : store.sentence}`);
});

addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
