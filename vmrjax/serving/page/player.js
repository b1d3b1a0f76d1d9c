// Plays any of the library's videos in its own seconds: the file itself if the browser can, or else converted pieces.
// It calls no server itself, since `predict --html` pastes it into a page that has none.

const [PIECES_KEPT, MOST_SEEKS, MOST_LAG_SECONDS] = [12, 100, 0.25];

export class Player {
  #element; #noteElement; #media; #video; #piece = null; #pieces = new Map(); #turn = 0; #firstFrame; #watch;
  // The second that is being loaded, or null.
  #sought = null;
  #stopAt = Infinity;
  // What the element's clock shows at the video's first frame.
  #zero = 0;
  // The element's time of the frame that was last put on screen.
  #presented = NaN;
  isPlaying = false;

  /**
   * `note` lies over the picture, and `moved` is called whenever the time or the state changes.
   * `media` gives the facts `about` a video, the address of its `whole` file, and a `piece` as a blob.
   */
  constructor(element, note, moved, media) {
    [this.#element, this.#noteElement, this.#media] = [element, note, media];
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
    return this.#sought ?? (this.#piece ?? 0) * (this.#video?.piece_seconds ?? 0) + this.#element.currentTime - this.#zero;
  }

  /** The second of the frame on screen. The clock can be a frame or two ahead of it, and so past a cut. */
  get frameTime() {
    const lag = this.#element.currentTime - this.#presented;
    return this.#sought === null && Math.abs(lag) < MOST_LAG_SECONDS ? Math.max(this.time - lag + 0.001, 0) : this.time;
  }

  async open(video, start, stopAt) {
    if (video.id !== this.#video?.id) {
      this.close();
      const turn = this.#turn;
      this.#sought = start;
      this.#note("Loading…");
      const about = await this.#media.about(video).catch((error) => {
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
    this.#zero = 0;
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
    const [turn, { is_plain, piece_seconds = 0, duration }] = [++this.#turn, this.#video];
    const piece = is_plain ? null : Math.floor(Math.max(Math.min(second, duration - 0.05), 0) / piece_seconds);
    this.#sought = second;
    this.moved();
    try {
      const source = is_plain ? this.#media.whole(this.#video) : await this.#fetched(piece);
      if (turn !== this.#turn) return;
      if (source !== this.#element.getAttribute("src")) this.#load(source);
      await this.#loaded();
      if (is_plain && this.#video.first_timestamp > 0 && !this.#video.is_sound) await this.#reach(second, turn);
    } catch (error) {
      if (turn === this.#turn) this.#convert(second, error.message);
      return;
    }
    if (turn !== this.#turn) return;
    this.#element.currentTime = this.#zero + second - (piece ?? 0) * piece_seconds;
    [this.#piece, this.#sought] = [piece, null];
    this.#note("");
    if (this.isPlaying) this.#element.play().catch((error) => error.name === "NotAllowedError" && this.pause());
    if (!is_plain && (piece + 1) * piece_seconds < duration) this.#fetched(piece + 1).catch(() => {});
  }

  #note(text) {
    Object.assign(this.#noteElement, { textContent: text, hidden: !text });
  }

  #load(source) {
    this.#element.src = source;
    this.#presented = NaN;
    this.#element.cancelVideoFrameCallback?.(this.#watch);
    this.#firstFrame = new Promise((shown) => {
      const watch = () => (this.#watch = this.#element.requestVideoFrameCallback?.((_, frame) => {
        this.#presented = frame.mediaTime;
        shown(frame);
        watch();
      }));
      if (watch() === undefined) shown({});
    });
  }

  /** For a file that starts late, which a server would convert. Some browsers keep its times, and others count from 0. */
  async #reach(second, turn) {
    const [element, first] = [this.#element, this.#video.first_timestamp];
    const { mediaTime } = await this.#firstFrame;
    if (turn !== this.#turn) return;
    this.#zero = mediaTime > first - 0.05 ? first : 0;
    // Chromium learns how late such a file ends only as it reads on, and stops a seek short until then.
    for (let tries = 0; tries < MOST_SEEKS && turn === this.#turn && Math.abs(element.currentTime - this.#zero - second) > 0.02; tries++) {
      element.pause();
      element.currentTime = this.#zero + second;
      await new Promise((sought) => element.addEventListener("seeked", () => setTimeout(sought, 40), { once: true }));
    }
  }

  /** A browser that lacks only the pictures' codec would play the sound, and report no error. */
  async #loaded() {
    const element = this.#element;
    if (!element.readyState && !element.error) {
      await new Promise((settled) => {
        for (const event of ["loadedmetadata", "error"]) element.addEventListener(event, settled, { once: true });
      });
    }
    if (element.error || !(element.videoWidth || this.#video?.is_sound)) throw new Error("This browser cannot play the file.");
  }

  #convert(second, failure = "This browser cannot play the file.") {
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
      const coming = this.#media.piece(this.#video, number);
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
