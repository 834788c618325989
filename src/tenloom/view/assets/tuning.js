// A file of tuning records: for each workload, the tuner's verdict and then its trials.

function trialPlot({ trials, default: baseline, winner, unit, outcome }) {
  const measured = trials.map((trial) => trial.seconds).filter(Boolean);
  const margin = Math.max(1.25, (largest(measured) / smallest(measured)) ** 0.14); // Room for the labels.
  const scale = measured.length ? logScale(smallest(measured) / margin, largest(measured) * margin) : { ticks: [] };
  // Records hold a board's counts as nanoseconds.
  const cost = unit ? (seconds) => (seconds * 1e9).toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 }) : duration;
  const x = (at) => percent((at + 0.5) / trials.length);
  const y = (at) => percent(1 - scale.height(trials[at].seconds));
  const mark = ({ seconds, choices, failure }, at) => {
    const hint = svg("title", {}, `trial ${at + 1}: ${seconds ? `${cost(seconds)} ${unit}`.trim() : failure}\n${choices || "the default"}`);
    if (!seconds) return svg("text.failure", { x: x(at), y: -6 }, "×", hint);
    return svg(`circle.${at === winner ? "winner" : ""}`, { cx: x(at), cy: y(at), r: at === winner ? 5.5 : 3 }, hint);
  };
  const marks = [
    baseline !== null && svg("line", { x1: 0, x2: "100%", y1: y(baseline), y2: y(baseline) }),
    baseline !== null && svg("text.baseline", { x: "100%", y: y(baseline), dy: -6 }, "default"),
    ...trials.map(mark),
    winner !== null && outcome !== "unfinished" && svg("text", { x: x(winner), y: y(winner), dy: 19, "text-anchor": "middle" }, "winner"),
  ];
  const isFaster = baseline !== null && smallest(measured) < trials[baseline].seconds;
  const caption = [
    `Each dot is a trial${unit ? `, in ${unit}` : ""}${measured.length < trials.length ? ", and each cross is one that failed" : ""}. Hover for its choices.`,
    outcome === "default" && isFaster && "Some measured faster once, but no gain was confirmed.",
    outcome === "tuned" && baseline !== null && "The verdict comes from a confirmation run beside the default, not from these times.",
  ];
  const axis = html("div.trial-axis", {}, html("span", {}, "trial 1"), trials.length > 1 && html("span", {}, `trial ${trials.length}`));
  return [plot(scale, cost, svg("svg", {}, marks)), axis, html("p.caption", {}, caption.filter(Boolean).join(" "))];
}

function tuningScreen(searches) {
  const section = (search) => {
    const facts = html("dl", {}, search.facts.flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));
    const verdict = html("p.verdict", {}, search.verdict);
    return html(`section.panel.search.${search.outcome}`, {}, title(search.name), verdict, facts, search.trials.length > 0 && trialPlot(search));
  };
  return html("div.tuning", paneNamed("tuning"), searches.map(section));
}
