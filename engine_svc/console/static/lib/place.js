// Where the reader is on a page: how far down, and what is open. It is kept in the history's entry, so that
// Back and a reload return to it, and a link does not.

const SAVE_AFTER_MS = 150;
const READER_MOVES = ["wheel", "touchstart", "pointerdown", "keydown"];

history.scrollRestoration = "manual";

export const recall = (name) => history.state?.[name];

export function remember(name, value) {
  history.replaceState({ ...history.state, [name]: value }, "");
}

export const replaceAddress = (address) => history.replaceState(history.state, "", address);

/** Scrolls `main` to where the reader was, or else to its `data-linked` part, and follows them from there on. */
export function keepPlace(main, signal) {
  const saved = recall("scroll");
  const linked = main.querySelector("[data-linked]");
  let isRestoring = saved > 0 || Boolean(linked);
  let timer;

  // Parts of a page arrive late, so this goes on until something else scrolls it.
  let reached;
  function restore() {
    if (!isRestoring) return;
    if (saved === undefined) linked.scrollIntoView();
    else scrollTo(0, saved);
    reached = scrollY;
  }

  function save() {
    clearTimeout(timer);
    if (!isRestoring && recall("scroll") !== scrollY) remember("scroll", scrollY);
  }

  function onScroll() {
    if (scrollY !== reached) isRestoring = false;
    clearTimeout(timer);
    timer = setTimeout(save, SAVE_AFTER_MS);
  }

  scrollTo(0, 0);
  restore();
  const observer = new ResizeObserver(restore);
  observer.observe(main);
  const options = { signal, capture: true, passive: true };
  for (const type of READER_MOVES) addEventListener(type, () => (isRestoring = false), options);
  for (const type of ["click", "beforeunload"]) addEventListener(type, save, options);
  addEventListener("scroll", onScroll, { signal });
  signal.addEventListener("abort", () => {
    observer.disconnect();
    clearTimeout(timer);
  });
}
