// What each screen lists. A screen is fetched once, and gives a function that describes it from the state at any time.

import { clock, counted } from "./dom.js";
import { kindOf, store } from "./labels.js";
import { answerItem, labelItem, videoItem } from "./moments.js";
import { narrowingOf } from "./narrowing.js";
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

const hasNoDay = ({ after, before }) => after?.length === 10 && before?.length === 10 && after >= before;
const noDay = (title) => () => ({ title, empty: ["No day lies between those dates", "The first day counts, and the second does not. For one day, give the next as the second."] });
const among = (count, total) => `${count < total ? `${count.toLocaleString("en")} of ` : ""}${counted(total, "video")}`;

async function home(address, status, signal) {
  if (!status.library.videos) return noVideos(status);
  if (hasNoDay(address)) return noDay(status.library.name);
  const { streams, per_video, ...where } = narrowingOf(address);
  const asked = { ...where, containing: address.find ?? "", page: Math.max(Math.floor(address.page) || 1, 1) };
  const { videos, count, page_size } = await get("/api/videos", asked, signal);
  const { name, videos: total, hours } = status.library;
  return () => ({
    title: name,
    about: `${among(count, total)}${count < total ? "" : `, ${length(hours)}`}. Describe a moment above, or open a video to label it.`,
    items: videos.map(videoItem),
    ...paged(count, page_size, address.page),
    empty: !count && (address.find ? ["No such video", "No video's name has those letters."] : ["No video is left", "None was recorded on those days."]),
  });
}

/** Puts each video's answers together, where its best one stands. */
function grouped(items) {
  const groups = [...Map.groupBy(items, (item) => item.video.id).values()];
  return groups.flatMap((group) => group.map((item, at) => ({ ...item, member: at + 1, members: group.length })));
}

export const titleOf = ({ query, like, picture }) => (like ? "Like this frame" : picture ? "Like this picture" : query);

async function search(address, status, signal) {
  if (!status.library.videos) return noVideos(status);
  if (hasNoDay(address)) return noDay(titleOf(address));
  const { query, like, at, picture, count } = address;
  const [asked, { library }] = [like ? { like, at } : picture ? { picture } : { query }, status];
  const top_k = Math.min(Math.max(Math.floor(count) || MORE, MORE), MOST_MOMENTS);
  const { moments, notes, searched, unsearched, frame } = await get("/api/moments", { ...asked, ...narrowingOf(address), top_k }, signal);
  const items = grouped(moments.map((moment) => answerItem(moment, asked.query ?? "")));
  return () => ({
    title: titleOf(address),
    about: `${frame ? `${clock(Number(at))} in ${frame.name}. ` : ""}${items.length ? `The best in ${among(searched, library.videos)}.` : ""}`,
    frame: frame ? `/media/${frame.id}/picture?at=${Number(at)}` : picture && `/media/pictures/${encodeURIComponent(picture)}`,
    notes: [...(items.length ? notes : []), unsearched.length > 0 && `Damaged, and so not searched: ${unsearched.join(", ")}. Repeat vmrjax extract.`],
    items,
    listed: items.length > 0 && items,
    asked,
    library,
    empty: !items.length && ["No moment", notes.join(" ")],
    hasMore: moments.length === top_k && top_k < MOST_MOMENTS,
  });
}

const labels = ({ find = "", kind = "", order, page: askedPage }) => () => {
  const all = [...store.labels.values()];
  const isLost = (label) => label.video.status !== "there";
  const words = plain(find).split(/\s+/);
  const found = all
    .filter((label) => !kind || [kindOf(label), isLost(label) && "lost", label.is_spoken && "spoken"].includes(kind))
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
