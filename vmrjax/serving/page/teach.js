// The screen that trains on the labels, and shows what that did.

import { complain, counted, el } from "./dom.js";
import { kindOf, store } from "./labels.js";
import { post } from "./server.js";

const FIGURES = {
  recall: "Moment found in its video (IoU above 0.5)",
  mean_iou: "Overlap with your label (mean IoU)",
  right_video: "Right video first, in the whole library",
};
const STAGES = { Preparing: "Preparing the labels…", Training: "Training…", Comparing: "Comparing on held-out videos…" };

export function teachScreen(teaching, refresh) {
  const act = (path) => () => post(path).then(refresh, complain);
  return el("div.panels", lesson(teaching, act), teaching.outcome && !teaching.stage && outcome(teaching.outcome), inUse(teaching, act));
}

function lesson({ stage, done, error }, act) {
  const count = (kind) => store.labels.filter((label) => kindOf(label) === kind).length;
  const { lacking, needed } = store;
  const wanted = lacking && [lacking.moments && counted(lacking.moments, "more moment"), lacking.videos && `moments in ${counted(lacking.videos, "more video")}`].filter(Boolean);
  const isReady = wanted?.length === 0;
  return el(
    "section.panel",
    el("h1", "Teach the search"),
    el("p.soft", "It trains on most of your labelled videos, and is tested on the others. Searching goes on meanwhile."),
    el("p", `You have ${counted(count("Accepted"), "accepted moment")} and ${counted(count("Absent"), "absent one")}.`),
    store.error && el("p.notice.bad", store.error),
    wanted && !isReady && [
      el("progress", { ariaLabel: "Labels so far", max: needed.moments, value: needed.moments - Math.max(lacking.moments, lacking.videos) }),
      el("p", { id: "lacking" }, `Teaching needs ${wanted.join(", and ")}.`),
    ],
    error && el("p.notice.bad", `Teaching failed. ${error}`),
    stage && [el("progress", { ariaLabel: "Training", ...(done > 0 && done < 1 && { value: done }) }), el("p", { id: "stage" }, STAGES[stage])],
    el("div.row", stage ? el("button", { id: "stop", onclick: act("/api/teach/stop") }, "Stop") : el("button.primary", { id: "teach", disabled: !isReady, onclick: act("/api/teach") }, "Teach")),
  );
}

function outcome({ before, after, is_taken, moments, videos }) {
  const rows = Object.entries(FIGURES).map(([name, text]) =>
    el("tr", el("th", { scope: "row" }, text), [before, after].map((figures) => el("td", `${figures[name].toFixed(0)}%`))),
  );
  const verdict = is_taken
    ? el("p.notice.good", { id: "verdict" }, "The new model is better, and the search now uses it.")
    : el("p.notice", { id: "verdict" }, "The new model is not better, so the search stays as it was. More labels may change that.");
  return el(
    "section.panel",
    el("h2", "The last lesson"),
    verdict,
    el("table", el("thead", el("tr", el("td"), el("th", "Before"), el("th", "After"))), el("tbody", rows)),
    el("p.soft", `On ${counted(moments, "moment")} in ${counted(videos, "video")} that no taught model has seen.`, moments < 30 && " With so few, a difference may be chance."),
  );
}

function inUse({ model, stage }, act) {
  return el(
    "section.panel",
    el("h2", "In use"),
    el("p", { id: "in-use" }, model ? "A model that you taught." : "The search that the server began with."),
    model && el("p.soft", `For vmrjax predict, it is --model=${model}`),
    model && el("div.row", el("button", { id: "back", disabled: Boolean(stage), onclick: act("/api/teach/back") }, "Go back to the one before")),
  );
}
