// Marks a query's words in what is said. It only guides the eye: an answer may share no word with its query.

import { el } from "./dom.js";

const WORD = /[\p{L}\p{M}\p{N}]+/gu;
const QUOTED = /["“„«「]([^"“”„«»「」]+)["”“»」]/g;
const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}]/u;
const COMMON = new Set(
  ("a about an and are as at be by can do does for from has have he her his how i in into is it its my of on or our s she so t that the " +
    "their they this to was we what when where which who why will with you your").split(" "),
);
const LEAD_CHARACTERS = 30;

/** Returns a pattern of the query's quoted phrases and of its words, with any ending, or null if it has none. */
export function patternOf(query = "") {
  const phrases = [...query.matchAll(QUOTED)].map(([, phrase]) => phrase.match(WORD)?.join("[^\\p{L}\\p{N}]*"));
  const words = [...new Intl.Segmenter(undefined, { granularity: "word" }).segment(query.toLowerCase())]
    .flatMap(({ segment }) => segment.match(WORD) ?? [])
    .filter((word) => !COMMON.has(word))
    .map((word) => (/^[a-z]{4,}$/.test(word) ? `${word.replace(/(?<=....)(ing|ed|es|e|s)$/, "")}(?:ing|ed|es|e|d|s)?` : word));
  const whole = (part) => (UNSPACED.test(part) ? part : `(?<![\\p{L}\\p{N}])${part}(?![\\p{L}\\p{N}])`);
  const parts = [...phrases.filter(Boolean), ...words].map(whole);
  return parts.length ? new RegExp(`(${parts.join("|")})`, "iu") : null;
}

export const marked = (text, pattern) => (pattern ? text.split(pattern).map((part, at) => (at % 2 ? el("mark", part) : part)) : [text]);

/** Begins shortly before the first mark, since a card has room for only a few lines. */
export function excerpt(text, pattern) {
  const first = pattern ? text.search(pattern) : 0;
  if (first < 2 * LEAD_CHARACTERS) return marked(text, pattern);
  const lead = [...text.slice(0, first)].slice(-LEAD_CHARACTERS).join("").replace(/^\S*\s/, "");
  return marked(`… ${lead}${text.slice(first)}`, pattern);
}
