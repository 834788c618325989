// Plots on logarithmic scales, on which equal speed-ups look equal.

/** Returns where a value lies, from 0 at `least` to 1 at `most`, and some round values to mark. */
function logScale(least, most) {
  const [low, high] = [Math.log10(least), Math.log10(most)];
  const multiples = high - low > 2 ? [1] : high - low > 0.8 ? [1, 3] : [1, 1.5, 2, 3, 5, 7];
  const ticks = [];
  for (let power = Math.floor(low); power <= high; power++) ticks.push(...multiples.map((each) => each * 10 ** power));
  const height = (value) => (Math.log10(value) - low) / (high - low);
  return { height, ticks: ticks.filter((tick) => height(tick) >= 0 && height(tick) <= 1) };
}

const timeScale = (times) => logScale(smallest(times) / 1.6, largest(times) * 1.15);

function plot({ height, ticks }, label, ...marks) {
  const rule = (tick) => html("div.tick", { style: `bottom: ${percent(height(tick))}` }, html("span", {}, label(tick)));
  return html("div.plot", {}, ticks.map(rule), ...marks);
}

// Timing noise is smaller than this.
const REAL_CHANGE = 1.15;

/**
 * Returns the clear change in time that a step has a part in, or null. Steps that could not be timed share it with
 * the next that could, since nothing tells which of them made it.
 */
function changeAt(steps, at) {
  const before = steps.findLastIndex((step, index) => index < at && step.time?.seconds);
  const last = steps.findIndex((step, index) => index >= at && step.time?.seconds);
  if (before < 0 || last < 0 || !steps[at].changes) return null;
  const ratio = steps[before].time.seconds / steps[last].time.seconds;
  if (ratio <= REAL_CHANGE && ratio >= 1 / REAL_CHANGE) return null;
  const first = steps.findIndex((step, index) => index > before && step.changes);
  const direction = ratio > 1 ? "faster" : "slower";
  const amount = `${Number(Math.max(ratio, 1 / ratio).toPrecision(2))}× ${direction}`;
  const text = first < last ? `steps ${first} to ${last} together: ${amount}` : amount;
  return { text, classes: `${direction}.${first < last ? "shared" : ""}`, seconds: steps[last].time.seconds };
}

// More bars than this have room only for numbers.
const NAMED_BARS = 14;

function stepPlot(steps, current, go) {
  const measured = steps.map((step) => step.time?.seconds).filter(Boolean);
  if (!measured.length) return null;
  const scale = timeScale(measured);
  const bar = (step, at) => {
    const [seconds, change] = [step.time.seconds, changeAt(steps, at)];
    const hint = `${at}. ${step.primitive}: ${seconds ? duration(seconds) : "not timed"}${change ? `, ${change.text}` : ""}`;
    const shown = seconds ?? change?.seconds;
    const fill = shown && html(`i.${change?.classes ?? ""}.${seconds ? "" : "untimed"}`, { style: `height: ${percent(scale.height(shown))}` });
    const name = steps.length <= NAMED_BARS ? step.primitive : at % Math.ceil(steps.length / 40) === 0 && String(at);
    return html("div.bar", { title: hint, "aria-current": at === current, onclick: () => go(at) }, fill, name && html("span", {}, name));
  };
  return plot(scale, duration, html("div.bars", {}, steps.map(bar)));
}
