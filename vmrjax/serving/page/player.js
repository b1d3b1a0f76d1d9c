// Plays any of the library's videos in its own seconds: the file itself if the browser can, or else converted pieces.

import { signed } from "./access.js";
import { call, get } from "./server.js";

const PIECES_KEPT = 12;

export class Player {
  #element; #note; #video; #piece = null; #pieces = new Map(); #turn = 0;
  // The second that is being loaded, or null.
  #sought = null;
  #stopAt = Infinity;
  isPlaying = false;

  /** `note` is given a text to show over the picture, and `moved` is called whenever the time or the state changes. */
  constructor(element, note, moved) {
    this.#element = element;
    this.#note = note;
    this.moved = moved;
    element.addEventListener("ended", () => this.#goOn());
    element.addEventListener("error", () => this.#sought === null && this.#convert(this.time));
    // Timers go on in a hidden tab, where animation frames would not.
    setInterval(() => {
      if (!this.isPlaying) return;
      if (this.time >= this.#stopAt) this.pause();
      this.moved();
    }, 30);
  }

  get time() {
    return this.#sought ?? (this.#piece ?? 0) * (this.#video?.piece_seconds ?? 0) + this.#element.currentTime;
  }

  async open(video, start, stopAt) {
    if (video.id !== this.#video?.id) {
      this.close();
      const turn = this.#turn;
      this.#sought = start;
      this.#note("Loading…");
      const about = await get(`/api/videos/${video.id}`).catch((error) => {
        if (turn === this.#turn) this.#note(error.message);
      });
      if (turn !== this.#turn || !about) return;
      this.#video = about;
    }
    this.play(start, stopAt);
  }

  close() {
    this.#turn++;
    this.pause();
    this.#element.removeAttribute("src");
    this.#element.load();
    [...this.#pieces.keys()].forEach((number) => this.#forget(number));
    this.#video = this.#piece = null;
  }

  play(start, stopAt) {
    if (!this.#video) return;
    this.isPlaying = true;
    this.#stopAt = stopAt;
    this.seek(start);
  }

  pause() {
    this.isPlaying = false;
    this.#element.pause();
    this.moved();
  }

  async seek(second) {
    if (!this.#video) return;
    const [turn, { id, is_plain, piece_seconds, duration }] = [++this.#turn, this.#video];
    const piece = is_plain ? null : Math.floor(Math.max(Math.min(second, duration - 0.05), 0) / piece_seconds);
    this.#sought = second;
    this.moved();
    try {
      const source = is_plain ? signed(`/media/${id}`) : await this.#fetched(piece);
      if (turn !== this.#turn) return;
      if (source !== this.#element.getAttribute("src")) this.#element.src = source;
      await this.#loaded();
    } catch (error) {
      if (turn === this.#turn) this.#convert(second, error.message);
      return;
    }
    if (turn !== this.#turn) return;
    this.#element.currentTime = second - (piece ?? 0) * piece_seconds;
    [this.#piece, this.#sought] = [piece, null];
    this.#note("");
    if (this.isPlaying) this.#element.play().catch((error) => error.name === "NotAllowedError" && this.pause());
    if (!is_plain && (piece + 1) * piece_seconds < duration) this.#fetched(piece + 1).catch(() => {});
  }

  /** A browser that lacks only the pictures' codec would play the sound, and report no error. */
  async #loaded() {
    const element = this.#element;
    if (!element.readyState && !element.error) {
      await new Promise((settled) => {
        for (const event of ["loadedmetadata", "error"]) element.addEventListener(event, settled, { once: true });
      });
    }
    if (element.error || !element.videoWidth) throw new Error("This browser cannot play the video.");
  }

  #convert(second, failure = "This browser cannot play the video.") {
    if (this.#video?.is_plain) {
      this.#video.is_plain = false;
      this.seek(second);
    } else if (this.#video) {
      this.pause();
      this.#note(failure);
    }
  }

  #goOn() {
    const next = ((this.#piece ?? Infinity) + 1) * this.#video.piece_seconds;
    if (this.isPlaying && next < Math.min(this.#video.duration - 0.05, this.#stopAt)) this.seek(next);
    else this.pause();
  }

  #fetched(number) {
    if (!this.#pieces.has(number)) {
      const coming = call(`/media/${this.#video.id}/piece/${number}`).then((response) => response.blob());
      this.#pieces.set(number, coming.then(URL.createObjectURL));
      coming.catch(() => this.#pieces.delete(number));
      if (this.#pieces.size > PIECES_KEPT) this.#forget(this.#pieces.keys().next().value);
    }
    return this.#pieces.get(number);
  }

  #forget(number) {
    this.#pieces.get(number).then(URL.revokeObjectURL, () => {});
    this.#pieces.delete(number);
  }
}
