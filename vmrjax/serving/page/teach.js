// The screen that trains on the labels, and shows what that did.

import { complain, counted, el } from "./dom.js";
import { kindOf, store } from "./labels.js";
import { post } from "./server.js";

const FIGURES = {
  recall: "Moment found in its video (IoU above 0.5)",
  mean_iou: "Overlap with your label (mean IoU)",
  right_video: "Right video first, in the whole library",
  false_presence: "Presence of what is not there (lower is better)",
};
const STAGES = { Preparing: "Preparing the labels…", Training: "Training…", Comparing: "Comparing on held-out videos…" };

export function teachScreen(teaching, refresh) {
  // The second click of a double click would land on whatever button the first one has put there.
  const act = (path, body) => (click) => click.detail > 1 || post(path, body).catch(complain).then(refresh);
  const hasOutcome = teaching.outcome && !teaching.stage && !teaching.is_stopped && !teaching.error && !teaching.notice;
  return el("div.panels", lesson(teaching, act), hasOutcome && outcome(teaching.outcome), inUse(teaching, act));
}

function lesson({ stage, done, error, is_stopped }, act) {
  const labels = [...store.labels.values()];
  const count = (kind) => labels.filter((label) => !label.is_spoken && kindOf(label) === kind).length;
  const spoken = labels.filter((label) => label.is_spoken).length;
  const { lacking, needed, outlook } = store;
  const wanted = lacking && [lacking.moments && counted(lacking.moments, "more moment"), lacking.videos && `moments in ${counted(lacking.videos, "more video")}`].filter(Boolean);
  const isReady = wanted?.length === 0;
  return el(
    "section.panel",
    el("h1", "Teach the search"),
    el("p.soft", "It trains on most of your labelled videos, and is tested on the others. Searching goes on meanwhile."),
    el("p", `You have ${counted(count("Accepted"), "accepted moment")}, ${counted(count("Wrong"), "wrong one")} and ${counted(count("Absent"), "absent one")}.`),
    isReady && el("p", { id: "outlook" }, expectation(outlook)),
    spoken > 0 && el("p.soft", { id: "spoken" }, `Only the search of pictures is taught, so it leaves out ${counted(spoken, "label")} of what is said.`),
    store.error && el("p.notice.bad", store.error),
    wanted && !isReady && [
      el("progress", { ariaLabel: "Labels so far", max: needed.moments, value: needed.moments - Math.max(lacking.moments, lacking.videos) }),
      el("p", { id: "lacking" }, `Teaching needs ${wanted.join(", and ")}.`),
    ],
    error && el("p.notice.bad", `Teaching failed. ${error}`),
    is_stopped && el("p.notice", { id: "stopped" }, "Teaching was stopped, so the search stays as it was."),
    stage && [el("progress", { ariaLabel: "Training", ...(done > 0 && done < 1 && { value: done }) }), el("p", { id: "stage" }, STAGES[stage])],
    el("div.row", stage ? el("button", { id: "stop", onclick: act("/api/teach/stop") }, "Stop") : el("button.primary", { id: "teach", disabled: !isReady, onclick: act("/api/teach") }, "Teach")),
  );
}

// The figures are those of docs/results/search.md.
function measuredGain(model, moments) {
  if (model !== "few_shot") return "a network gained nothing from 200 such labels, and found about two more moments in a hundred with 500, which may be chance";
  if (moments < 50) return "25 such labels made no clear difference";
  return "50 to 500 such labels found two or three more moments in a hundred, which may be chance";
}

function expectation({ model, moments, repeats }) {
  const method =
    model === "few_shot"
      ? "With these, it learns from accepted and wrong moments where to start and end. The order of the videos stays as it is."
      : "With these, it trains a network on the accepted and the absent ones.";
  const prospect = repeats
    ? "Your labels repeat their sentences, and such labels teach the most."
    : `Your labels seldom repeat their sentences. In our test on everyday videos, ${measuredGain(model, moments)}. Expect more if your moments are far longer or shorter than 8 seconds.`;
  return `${method} ${prospect}`;
}

function outcome({ before, after, is_taken, moments, videos }) {
  const measured = Object.entries(FIGURES).filter(([name]) => [before, after].every((figures) => Number.isFinite(figures[name])));
  const rows = measured.map(([name, text]) =>
    el("tr", el("th", { scope: "row" }, text), [before, after].map((figures) => el("td", `${figures[name].toFixed(0)}%`))),
  );
  const lack = after.mean_iou > before.mean_iou ? "The new model is better at some of these, but worse at another" : "The new model is not better";
  const verdict = is_taken
    ? el("p.notice.good", { id: "verdict" }, "The new model is better, and the search now uses it.")
    : el("p.notice", { id: "verdict" }, `${lack}, so the search stays as it was. More labels may change that.`);
  return el(
    "section.panel",
    el("h2", "The last lesson"),
    verdict,
    el("table", el("thead", el("tr", el("td"), el("th", "Before"), el("th", "After"))), el("tbody", rows)),
    el("p.soft", `On ${counted(moments, "moment")} in ${counted(videos, "video")} that no taught model has seen.`, moments < 30 && " With so few, a difference may be chance."),
  );
}

function inUse({ model, stage, notice, can_go_forward }, act) {
  return el(
    "section.panel",
    el("h2", "In use"),
    notice && el("p.notice.bad", notice),
    el("p", { id: "in-use" }, model ? "A model that you taught." : "The search that the server began with."),
    model && el("p.soft", `For vmrjax predict, it is --model=${model}`),
    el(
      "div.row",
      (model || notice) && el("button", { id: "back", disabled: Boolean(stage), onclick: act("/api/teach/back", { from: model }) }, "Go back to the one before"),
      can_go_forward && el("button", { id: "forward", disabled: Boolean(stage), onclick: act("/api/teach/forward", { from: model }) }, "Go forward again"),
    ),
  );
}
