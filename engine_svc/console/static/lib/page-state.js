// The state of a page: its scroll position, and which rows are open. It is stored in the browser's history
// entry, so that Back and a reload restore it, and a link does not.

const SAVE_AFTER_MS = 150;
const USER_INPUT_EVENTS = ["wheel", "touchstart", "pointerdown", "keydown"];

history.scrollRestoration = "manual";

export const getPageState = (name) => history.state?.[name];

export function setPageState(name, value) {
  history.replaceState({ ...history.state, [name]: value }, "");
}

export const replaceAddress = (address) => history.replaceState(history.state, "", address);

/**
 * Restores the scroll position, or else scrolls to the `data-linked` element, and then saves the position as
 * the user scrolls.
 */
export function trackScroll(main, signal) {
  const saved = getPageState("scroll");
  const linked = main.querySelector("[data-linked]");
  let isRestoring = saved > 0 || Boolean(linked);
  let timer;

  // Parts of a page arrive late, so the position is restored again on each resize, until something else
  // scrolls the page.
  let restoredY;
  function restore() {
    if (!isRestoring) return;
    if (saved === undefined) linked.scrollIntoView();
    else scrollTo(0, saved);
    restoredY = scrollY;
  }

  function save() {
    clearTimeout(timer);
    if (!isRestoring && getPageState("scroll") !== scrollY) setPageState("scroll", scrollY);
  }

  function onScroll() {
    if (scrollY !== restoredY) isRestoring = false;
    clearTimeout(timer);
    timer = setTimeout(save, SAVE_AFTER_MS);
  }

  scrollTo(0, 0);
  restore();
  const observer = new ResizeObserver(restore);
  observer.observe(main);
  const options = { signal, capture: true, passive: true };
  for (const type of USER_INPUT_EVENTS) addEventListener(type, () => (isRestoring = false), options);
  for (const type of ["click", "beforeunload"]) addEventListener(type, save, options);
  addEventListener("scroll", onScroll, { signal });
  signal.addEventListener("abort", () => {
    observer.disconnect();
    clearTimeout(timer);
  });
}
