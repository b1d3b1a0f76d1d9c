// The moment being worked on, and whether saving it changes a label or adds one.
//
// A draft has a label's fields, and `label`, the label as this tab last saw or saved it. `answer` is the key of the
// search result that it stands for, and `isOpened` says that its label was opened under Labels.

import { $, clock, el, toast } from "./dom.js";
import { change, kindOf, store } from "./labels.js";
import { isSameSpan, overlaps, shown, tidy, trims } from "./moments.js";

const SAVED = { Accepted: "Saved.", Wrong: "Saved as wrong.", Absent: "Saved as not in this video." };
// By their cards' keys, so that a card that is opened again before the answer has come goes on from that save.
const drafts = new Map();
// What could not be saved stays named until it is, since in a hurry the next "Saved." would hide that.
const unsaved = new Map();

export function draftOf(item) {
  if (drafts.get(item.key)?.saving) return drafts.get(item.key);
  const { video, start, end, sentence, is_spoken, label } = shown(item);
  const answer = item.type === "answer" ? item.key : "";
  drafts.set(item.key, { video, start, end, sentence, is_spoken, label, answer, isOpened: item.type === "label", saving: 0 });
  return drafts.get(item.key);
}

/** Whether `next` is the draft's label, mended. In doubt it is not, so that a new label never replaces another. */
export function isEdit({ label, isOpened }, next) {
  if (!label) return false;
  const kinds = [...new Set([kindOf(label), kindOf(next)])].sort().join();
  const isAlike = !kinds.includes(",") && (kinds === "Absent" || overlaps(label, next));
  if (tidy(next.sentence) !== label.sentence) return isOpened && isAlike;
  return isOpened || isAlike || kinds === "Absent,Accepted" || (kinds === "Accepted,Wrong" && isSameSpan(label, next));
}

export function asLabel({ start, end, sentence, is_spoken }, kind) {
  return { ...(kind === "Absent" ? { start: null, end: null } : { start, end }), sentence, is_spoken, is_wrong: kind === "Wrong" };
}

export function save(draft, kind) {
  const [next, trim] = [asLabel(draft, kind), trims.get(draft.answer)];
  const what = `“${tidy(next.sentence)}” in ${draft.video.name}${next.start === null ? "" : ` at ${clock(next.start)}`}`;
  draft.saving++;
  return change(async (send) => {
    const { id, revision } = isEdit(draft, next) ? draft.label : {};
    try {
      const [saved] = await send("", { ...next, video: draft.video.id, answer: draft.answer, id, revision });
      if (trims.get(draft.answer) === trim) trims.delete(draft.answer);
      Object.assign(draft, { label: store.labels.get(saved), isOpened: draft.isOpened && saved === id, obstacle: null });
      unsaved.get(what)?.remove();
      toast(SAVED[kind]);
    } catch (error) {
      draft.obstacle = error.label;
      const dismiss = el("button.quiet", { ariaLabel: "Dismiss", onclick: () => dismiss.parentElement.remove() }, "✕");
      unsaved.get(what)?.remove();
      unsaved.set(what, $("#unsaved").appendChild(el("p.notice.bad", `Not saved: ${what}.`, dismiss)));
      throw error;
    } finally {
      draft.saving--;
    }
  });
}
