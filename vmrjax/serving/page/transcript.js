// What is said, beside the player. The list follows the player until its reader scrolls, and again after a seek.

import { clock, el, within } from "./dom.js";
import { marked } from "./marks.js";

// A line that only touches the moment is no part of it.
const LEAST_SHARED_SECONDS = 0.15;
// Playing moves the time by less than this from one call to the next.
const SEEK_SECONDS = 0.9;
// The browser lays out only the blocks near the view. All of three hours would take it a second.
const LINES_A_BLOCK = 50;
const STEPS = { ArrowUp: -1, ArrowDown: 1, PageUp: -8, PageDown: 8, Home: -Infinity, End: Infinity };

export class Transcript {
  #list; #back; #cues = []; #lines = []; #marked = []; #marks; #current; #time = 0;
  #isFollowing = true;
  // Where the list was last put. Anywhere else, its reader has scrolled it.
  #top = 0;

  /** `panel` holds a list and a button that leads back to the current line. `go` is given a chosen line's second. */
  constructor(panel, go) {
    const list = (this.#list = panel.querySelector("[role=listbox]"));
    const choose = (line) => line && go(this.#cues[this.#lines.indexOf(line)][0]);
    this.#back = panel.querySelector("button");
    this.#back.onclick = () => {
      this.#resume();
      this.focus();
    };
    // A drag that selects words to copy ends in a click too.
    list.onclick = ({ target }) => getSelection().isCollapsed && choose(target.closest("li"));
    list.onscroll = () => {
      if (Math.abs(list.scrollTop - this.#top) > 2) this.#isFollowing = false;
      this.#reveal();
    };
    list.onkeydown = (event) => {
      const at = this.#lines.indexOf(event.target);
      if (event.key === "Enter") choose(this.#lines[at] ?? this.#current);
      else if (event.key in STEPS) this.#focus(at < 0 && event.key.startsWith("Arrow") ? this.#current : this.#lines[within(at + STEPS[event.key], 0, this.#lines.length - 1)]);
      else return;
      event.preventDefault();
    };
  }

  /** Each cue is a start, an end and a text. */
  show(cues, language = "") {
    [this.#cues, this.#marked, this.#marks, this.#current] = [cues, [], null, null];
    this.#lines = cues.map(([start, , text]) => el("li", { role: "option", tabIndex: -1 }, el("time", clock(Math.floor(start), 0)), el("span", { dir: "auto" }, text)));
    this.#list.lang = language;
    const blocks = Map.groupBy(this.#lines, (_, at) => Math.floor(at / LINES_A_BLOCK));
    this.#list.replaceChildren(...[...blocks.values()].map((lines) => el("ol", { role: "none" }, lines)));
    this.#resume();
  }

  /** Marks the lines of a moment, and in them what fits the pattern. */
  mark(start, end, pattern) {
    if (this.#marks === (this.#marks = `${start} ${end} ${pattern}`)) return;
    const before = this.#marked;
    this.#marked = [...this.#cues.keys()].filter((at) => {
      const [from, to] = this.#cues[at];
      return Math.min(to, end) - Math.max(from, start) >= Math.min(LEAST_SHARED_SECONDS, to - from);
    });
    for (const [places, isMatch] of [[before, false], [this.#marked, true]]) {
      for (const at of places) {
        this.#lines[at].classList.toggle("match", isMatch);
        this.#lines[at].lastChild.replaceChildren(...marked(this.#cues[at][2], isMatch && pattern));
      }
    }
  }

  follow(time) {
    const hasSought = Math.abs(time - this.#time) > SEEK_SECONDS;
    // A browser may stop a hair before the second that it was sent to.
    const line = this.#lines[Math.max(this.#cues.findLastIndex(([start]) => start <= time + 0.02), 0)];
    this.#time = time;
    if (line === this.#current && !hasSought) return;
    if (this.#current) this.#current.ariaSelected = null;
    if ((this.#current = line)) line.ariaSelected = true;
    if (hasSought) this.#resume();
    else this.#reveal();
  }

  focus() {
    this.#focus(this.#current);
  }

  #focus(line) {
    line?.focus({ preventScroll: true });
    if (line && !this.#isInView(line)) this.#scrollTo(line, 1 / 2);
  }

  #resume() {
    [this.#isFollowing, this.#top] = [true, this.#list.scrollTop];
    this.#reveal();
  }

  /** The list stands still while the current line is in view, so that no line slips away under a click. */
  #reveal() {
    const isAway = this.#current && !this.#isInView(this.#current);
    if (isAway && this.#isFollowing) {
      this.#scrollTo(this.#current, 1 / 5);
      this.#top = this.#list.scrollTop;
    }
    this.#back.hidden = !isAway || this.#isFollowing;
  }

  /** The blocks around the line take their true height first, so that it stays where it is put. */
  #scrollTo(line, share) {
    const block = line.parentElement;
    for (const near of [block.previousSibling, block, block.nextSibling]) near?.classList.add("near");
    const [{ top }, view] = [line.getBoundingClientRect(), this.#list.getBoundingClientRect()];
    this.#list.scrollTop += top - view.top - share * view.height;
  }

  #isInView(line) {
    const [{ top, height }, view] = [line.getBoundingClientRect(), this.#list.getBoundingClientRect()];
    return top >= view.top - 1 && top + Math.min(height, view.height / 2) <= view.bottom + 1;
  }
}
