// Times, on a scale on which equal speed-ups look equal.

/** Returns where a time lies, from 0 at the bottom to 1 at the top, and some round times to mark. */
function timeScale(times) {
  const [low, high] = [Math.log10(smallest(times) / 1.6), Math.log10(largest(times) * 1.15)];
  const multiples = high - low > 2 ? [1] : high - low > 0.8 ? [1, 3] : [1, 1.5, 2, 3, 5, 7];
  const ticks = [];
  for (let power = Math.floor(low); power <= high; power++) ticks.push(...multiples.map((each) => each * 10 ** power));
  const height = (seconds) => (Math.log10(seconds) - low) / (high - low);
  return { height, ticks: ticks.filter((tick) => height(tick) >= 0 && height(tick) <= 1) };
}

const percent = (fraction) => `${100 * fraction}%`;

function plot({ height, ticks }, ...marks) {
  const rule = (tick) => html("div.tick", { style: `bottom: ${percent(height(tick))}` }, html("span", {}, duration(tick)));
  return html("div.plot", {}, ticks.map(rule), ...marks);
}

// Timing noise is smaller than this.
const REAL_CHANGE = 1.15;

/** Returns how many times faster a step made the kernel, or null if it made no clear difference. */
function speedup(steps, at) {
  const before = steps.slice(0, at).findLast((step) => step.time?.seconds);
  if (!before || !steps[at].time.seconds) return null;
  const ratio = before.time.seconds / steps[at].time.seconds;
  return ratio > REAL_CHANGE || ratio < 1 / REAL_CHANGE ? ratio : null;
}

const verdict = (ratio) => (ratio === null ? "" : ratio > 1 ? "faster" : "slower");
const times = (ratio) => `${Number(Math.max(ratio, 1 / ratio).toPrecision(2))}× ${verdict(ratio)}`;

// More bars than this have room only for numbers.
const NAMED_BARS = 14;

function stepPlot(steps, current, go) {
  const measured = steps.map((step) => step.time?.seconds).filter(Boolean);
  if (!measured.length) return null;
  const scale = timeScale(measured);
  const bar = (step, at) => {
    const [seconds, ratio] = [step.time.seconds, speedup(steps, at)];
    const hint = `${at}. ${step.primitive}: ${seconds ? duration(seconds) : "not timed"}${ratio ? `, ${times(ratio)}` : ""}`;
    const fill = seconds && html(`i.${verdict(ratio)}`, { style: `height: ${percent(scale.height(seconds))}` });
    const name = steps.length <= NAMED_BARS ? step.primitive : at % Math.ceil(steps.length / 40) === 0 && String(at);
    return html("div.bar", { title: hint, "aria-current": at === current, onclick: () => go(at) }, fill, name && html("span", {}, name));
  };
  return plot(scale, html("div.bars", {}, steps.map(bar)));
}

function trialPlot({ name, seconds }) {
  const measured = seconds.filter(Boolean);
  const failed = seconds.length - measured.length;
  const counts = `${seconds.length} trials${failed ? `, ${failed} failed` : ""}`;
  if (!measured.length) return panel("trials", [title(name), html("span.aside", {}, counts)]);
  const scale = timeScale(measured);
  const x = (at) => percent((at + 0.5) / seconds.length);
  const y = (time) => percent(1 - scale.height(time));
  const marks = [];
  let best = null;
  seconds.forEach((time, at) => {
    const improves = time && (best === null || time < best);
    if (improves && best) marks.push(svg("line.best", { x1: x(at), x2: x(at), y1: y(best), y2: y(time) }));
    if (improves) best = time;
    if (best) marks.push(svg("line.best", { x1: x(at), x2: x(Math.min(at + 1, seconds.length - 0.5)), y1: y(best), y2: y(best) }));
    const hint = time && svg("title", {}, `trial ${at + 1}: ${duration(time)}`);
    if (time) marks.push(svg(`circle.${improves ? "best" : ""}`, { cx: x(at), cy: y(time), r: improves ? 4 : 2.5 }, hint));
  });
  const outcome = `${counts} · first ${duration(measured[0])} · best ${duration(best)}`;
  const axis = html("div.trial-axis", {}, ["trial 1", "each dot is a trial, and the line is the best so far", `trial ${seconds.length}`].map((text) => html("span", {}, text)));
  return panel("trials", [title(name), html("span.aside", {}, outcome)], plot(scale, svg("svg", {}, marks)), axis);
}
