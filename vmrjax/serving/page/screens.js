// What each screen lists. A screen is fetched once, and gives a function that describes it from the state at any time.

import { clock, counted } from "./dom.js";
import { kindOf, store } from "./labels.js";
import { answerItem, labelItem, videoItem } from "./moments.js";
import { get } from "./server.js";

export const MORE = 12;
const [MOST_MOMENTS, LABELS_A_PAGE] = [96, 48];
const { compare } = new Intl.Collator(undefined, { numeric: true });
const ORDERS = {
  oldest: (labels) => labels,
  video: (labels) => labels.sort((one, other) => compare(one.video.name, other.video.name) || one.start - other.start),
  sentence: (labels) => labels.sort((one, other) => compare(one.sentence, other.sentence)),
};

const length = (hours) => (hours < 1 ? `${Math.ceil(60 * hours)} min` : `${hours.toFixed(1)} h`);
const plain = (text) => text.normalize("NFC").toLowerCase();

function paged(count, size, asked) {
  const pages = Math.max(Math.ceil(count / size), 1);
  return { page: Math.min(Math.max(Math.floor(asked) || 1, 1), pages), pages };
}

const noVideos = (status) => () => ({
  empty: status.indexing.is_running
    ? ["Indexing your videos", "Each can be searched as soon as it is done."]
    : ["No video could be indexed", "The message above says why. Put that right, and start the server again."],
});

async function home({ find = "", page }, status) {
  if (!status.library.videos) return noVideos(status);
  const { videos, count, page_size } = await get("/api/videos", { containing: find, page: Math.max(Math.floor(page) || 1, 1) });
  const { name, videos: total, hours } = status.library;
  return () => ({
    title: name,
    about: `${counted(total, "video")}, ${length(hours)}. Describe a moment above, or open a video to label it.`,
    items: videos.map(videoItem),
    ...paged(count, page_size, page),
    empty: !count && ["No such video", "No video's name has those letters."],
  });
}

async function search({ query, like, at, count }, status) {
  if (!status.library.videos) return noVideos(status);
  const [asked, searched] = [like ? { like, at } : { query }, status.library.videos];
  const top_k = Math.min(Math.max(Math.floor(count) || MORE, MORE), MOST_MOMENTS);
  const { moments, is_unlikely, unsearched, frame } = await get("/api/moments", { ...asked, top_k });
  const items = moments.map((moment) => answerItem(moment, query ?? ""));
  return () => ({
    title: query ?? "Like this frame",
    about: `${frame ? `${clock(Number(at))} in ${frame.name}. ` : ""}The best in ${counted(searched, "video")}.`,
    frame: frame && `/media/${frame.id}/picture?at=${Number(at)}`,
    notes: [
      is_unlikely && "Nothing matches well. These are only the nearest moments. Only what can be seen is searched, so say what it would look like.",
      unsearched.length > 0 && `Damaged, and so not searched: ${unsearched.join(", ")}. Repeat vmrjax extract.`,
    ],
    items,
    listed: items,
    asked,
    searched,
    hasMore: moments.length === top_k && top_k < MOST_MOMENTS,
  });
}

const labels = ({ find = "", kind = "", order, page: askedPage }) => () => {
  const all = [...store.labels.values()];
  const isLost = (label) => label.video.status !== "there";
  const words = plain(find).split(/\s+/);
  const found = all
    .filter((label) => !kind || (kind === "lost" ? isLost(label) : kindOf(label) === kind))
    .filter((label) => words.every((word) => plain(`${label.sentence} ${label.video.name}`).includes(word)));
  const listed = (Object.hasOwn(ORDERS, order) ? ORDERS[order](found) : found.reverse()).map(labelItem);
  const { page, pages } = paged(listed.length, LABELS_A_PAGE, askedPage);
  const lost = all.filter(isLost).length;
  return {
    title: `${found.length < all.length ? `${found.length} of ` : ""}${counted(all.length, "label")}`,
    about: store.file && `Kept in ${store.file}`,
    notes: [lost > 0 && `The video of ${counted(lost, "label")} is gone or was replaced. Such a label is kept, and is never taught on other footage.`],
    items: listed.slice((page - 1) * LABELS_A_PAGE, page * LABELS_A_PAGE),
    listed,
    page,
    pages,
    empty: !found.length && (all.length ? ["No such label", "None fits the filter."] : ["No labels yet", "Search for something, open a moment, and accept it. Or open a video and draw one."]),
  };
};

export const SCREENS = { home, search, labels, teach: () => () => ({}) };
