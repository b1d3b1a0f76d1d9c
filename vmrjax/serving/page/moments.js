// What a card stands for. Its picture, its words, the player and the export all ask `shown`, so they cannot differ.

import { kindOf, store } from "./labels.js";

const NEW_SECONDS = 5;
// By key: the search results that were trimmed and not saved, and the cards that are ticked, from any screen.
export const trims = new Map();
export const ticked = new Map();

export const tidy = (sentence) => sentence.trim().split(/\s+/).join(" ");
export const isSameSpan = (one, other) => Math.abs(one.start - other.start) + Math.abs(one.end - other.end) < 0.01;
/** Whether they share most of the shorter one. */
export const overlaps = (one, other) =>
  Math.min(one.end, other.end) - Math.max(one.start, other.start) > Math.min(one.end - one.start, other.end - other.start) / 2;

export const videoItem = (video) => ({ type: "video", key: video.id, video });
export const labelItem = ({ id }) => ({ type: "label", key: id });
export function answerItem(moment, sentence) {
  const key = JSON.stringify([moment.video.id, moment.start, moment.end, sentence, ...(moment.stream === "speech" ? [moment.stream] : [])]);
  // One that both streams found begins as said too, since that can teach the pictures nothing wrong.
  return { ...moment, type: "answer", key, sentence: tidy(sentence), is_spoken: Boolean(moment.words) };
}

export const isSound = (video) => Boolean(video.streams) && !video.streams.includes("pictures");
export const hasSpeech = (video) => Boolean(video.streams?.includes("speech"));

const opening = (video) => ({ start: 0, end: Math.min(NEW_SECONDS, video.duration ?? 0), playsOn: true });

/** Returns a card's video, start, end, sentence and badge as they are now, or null if its label was deleted. */
export function shown(item) {
  if (item.type === "video") return { video: item.video, ...opening(item.video), sentence: "", badge: "", is_spoken: isSound(item.video) };
  if (item.type === "label") {
    const label = store.labels.get(item.key);
    return label ? { ...label, ...(label.start === null && opening(label.video)), label, badge: kindOf(label) } : null;
  }
  const own = [...store.labels.values()].filter((label) => label.video.id === item.video.id);
  const alike = own.filter((label) => label.sentence === item.sentence && label.is_spoken === item.is_spoken);
  const label =
    own.findLast((label) => label.answer === item.key) ??
    alike.find((label) => label.start !== null && isSameSpan(label, item)) ??
    alike.find((label) => label.start === null);
  const { start, end } = trims.get(item.key) ?? (label && label.start !== null ? label : item);
  const isCovered = alike.some((other) => kindOf(other) === "Accepted" && overlaps(other, { start, end }));
  const isOwn = label && (label.start === null || isSameSpan(label, { start, end }));
  const badge = isOwn ? kindOf(label) : trims.has(item.key) ? "Trimmed" : isCovered ? "Overlaps" : "";
  return { ...item, start, end, sentence: label?.sentence ?? item.sentence, is_spoken: (label ?? item).is_spoken, label, badge };
}

export function isExportable(item) {
  const now = shown(item);
  return item.type !== "video" && Boolean(now?.video.id) && !["Wrong", "Absent"].includes(now.badge);
}

document.addEventListener("redraw", () => ticked.forEach((item, key) => isExportable(item) || ticked.delete(key)));
