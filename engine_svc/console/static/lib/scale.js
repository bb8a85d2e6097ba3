// Places times on a timeline. A long stretch with no call running can be folded to a narrow band, so that
// calls of milliseconds stay to scale beside a wait of hours.

const SHORTEST_FOLD_MS = 1000;
const FOLD_SHARE = 0.1;
const ALL_FOLDS_SHARE = 0.4;

/**
 * Returns the scale of a timeline, whose positions run from 0 to 1. `busy` has the [from, to] of each call.
 */
export function timeScale(start, end, busy, folding) {
  const idle = gaps(start, end, busy);
  const working = end - start - total(idle);
  const foldable = idle.filter(([from, to]) => to - from > Math.max(SHORTEST_FOLD_MS, working / 2));
  const folds = folding ? foldable : [];
  const length = Math.max(end - start - total(folds), 1);
  const foldWidth = Math.min(FOLD_SHARE, ALL_FOLDS_SHARE / folds.length);
  const perMillisecond = (1 - foldWidth * folds.length) / length;

  function position(time) {
    let place = (time - start) * perMillisecond;
    for (const [from, to] of folds) {
      const inside = Math.min(Math.max(time - from, 0), to - from);
      place += (inside / (to - from)) * foldWidth - inside * perMillisecond;
    }
    return place;
  }

  // The axis counts only the time that is not folded.
  const ticks = [];
  for (let offset = 0, step = tickStep(length); offset < length; offset += step) {
    const time = folds.reduce((at, [from, to]) => (at > from ? at + to - from : at), start + offset);
    ticks.push({ offset, left: position(time) });
  }
  return {
    position,
    ticks,
    canFold: foldable.length > 0,
    folds: folds.map(([from, to]) => ({ left: position(from), width: foldWidth, length: to - from })),
  };
}

function gaps(start, end, busy) {
  const found = [];
  let reached = start;
  for (const [from, to] of [...busy.toSorted((a, b) => a[0] - b[0]), [end, end]]) {
    if (from > reached) found.push([reached, from]);
    reached = Math.max(reached, to);
  }
  return found;
}

const total = (spans) => spans.reduce((sum, [from, to]) => sum + to - from, 0);

/** Returns a round step that gives at most five ticks. */
function tickStep(length) {
  const unit = [86_400_000, 3_600_000, 60_000, 1].find((size) => length / 5 >= size / 2) ?? 1;
  return roundStep(Math.max(length / 5 / unit, 1)) * unit;
}

/** Returns the smallest step of 1, 2 or 5 times a power of ten that is at least `minimum`. */
export function roundStep(minimum) {
  const power = 10 ** Math.floor(Math.log10(minimum));
  return ([1, 2, 5].find((factor) => factor * power >= minimum) ?? 10) * power;
}
