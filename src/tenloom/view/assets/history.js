// One kernel's steps. The position after the last step is the generated code.

const LISTINGS = { "Loop nest": "loops", Script: "script" };
const GRAPHS = { "Schedule tree": "tree", Axes: "axes", Dataflow: "dataflow" };

function stepList({ steps }, go) {
  const item = (step, at) => {
    const seconds = step.changes && step.time?.seconds;
    return html(
      `li.${step.changes ? "" : "idle"}.${step.problem ? "unfinished" : ""}`,
      { onclick: () => go(at), title: step.call },
      html("span.number", {}, String(at)),
      html("b", {}, step.primitive),
      html("span.subject", {}, html("bdi", {}, step.subject)),
      seconds && html(`span.time.${changeAt(steps, at)?.classes ?? ""}`, {}, duration(seconds)),
    );
  };
  const last = html("li", { onclick: () => go(steps.length) }, html("span.number", {}, "→"), html("b", {}, "generated code"));
  return html("ol", { id: "steps" }, steps.map(item), last);
}

function warning(heading, text) {
  return html("div.warning", {}, html("b", {}, heading), html("pre", {}, text));
}

/** Says why a step cannot be lowered or timed, and which step began that. */
function obstacle(steps, at) {
  const reason = (step) => step.problem || step.time?.obstacle;
  if (!reason(steps[at])) return null;
  const since = steps.findLastIndex((step, index) => index < at && reason(step) !== reason(steps[at])) + 1;
  const line = steps[since].sources[0]?.place;
  const when = `${since === at ? "At" : "Since"} step ${since}${line ? ` (${line})` : ""}`;
  return warning(`${when}, the schedule cannot be ${steps[at].problem ? "lowered" : "timed"}.`, reason(steps[at]));
}

function callCard(steps, at) {
  const [step, change] = [steps[at], changeAt(steps, at)];
  const source = ({ place, text }) => html("div.source", { title: text }, html("span.place", {}, place), html("code", {}, text));
  const badges = [
    !step.changes && html("span.badge", {}, "changes nothing"),
    step.time?.seconds && html("span.badge", {}, duration(step.time.seconds)),
    change && html(`span.badge.${change.classes}`, {}, change.text),
  ];
  const call = html("code", { id: "call" }, at ? highlighted(step.call, "python") : step.call);
  return html("section.card", {}, html("div.first", {}, call, badges), step.sources.map(source), obstacle(steps, at));
}

const mapped = (object, change) => Object.fromEntries(Object.entries(object).map(([name, value]) => [name, change(value)]));

function listingPanel(step) {
  return tabbedPanel("listing", mapped(LISTINGS, (field) => () => listing(step[field], "python")));
}

function graphPanel(step, before) {
  const figures = (field) => {
    const figure = (graph) => {
      const earlier = before.graphs[field].filter((each) => each.title === graph.title);
      const known = new Set(earlier.flatMap((each) => each.nodes.flatMap((node) => node.rows)));
      return drawGraph(graph, { isNew: (row) => !known.has(row) });
    };
    return html("div.figures", {}, step.graphs[field].map(figure));
  };
  return tabbedPanel("graphs", mapped(GRAPHS, (field) => () => figures(field)));
}

function bufferPanel(step, before) {
  const row = (buffer) =>
    html(
      `tr.${before.problem || before.buffers.includes(buffer) ? "" : "new"}`,
      { title: buffer.inside ? `${buffer.name}, allocated inside ${buffer.inside}` : buffer.name },
      html("td.name", {}, buffer.name),
      html("td.aside", {}, buffer.role),
      html("td.scope", {}, buffer.scope),
      html("td.type", {}, buffer.type),
      html("td.figure", { title: buffer.size }, buffer.size),
    );
  const none = html("p.aside", {}, "Sizes are known once the schedule can be lowered.");
  return panel("buffers", title("Buffers"), step.buffers.length ? html("table", {}, step.buffers.map(row)) : step.problem && none);
}

function codePanel({ code }) {
  const body = ({ text, language, units }) => {
    if (units) return unitsFigure(units);
    if (language === "error") return warning("There is no native code.", text);
    return listing(text.split("\n").map((line) => ({ text: line })), language);
  };
  return tabbedPanel("code", Object.fromEntries(code.map((each) => [each.title, () => body(each)])));
}

function stepPanels(history, at) {
  const { steps } = history;
  if (at === steps.length) return [codePanel(history)];
  const [step, before] = [steps[at], steps[Math.max(at - 1, 0)]];
  const side = html("div.side", {}, graphPanel(step, before), bufferPanel(step, before));
  return [callCard(steps, at), html("div.panels", {}, listingPanel(step), side)];
}

/** Returns the screen, and the functions that move within it. */
function historyScreen(history) {
  const last = history.steps.length;
  const list = stepList(history, go);
  const slider = html("input", { id: "slider", type: "range", min: 0, max: last, "aria-label": "Step", oninput: () => go(Number(slider.value)) });
  const [position, timeline, stage] = [html("output"), html("div.timeline"), html("div.stage")];
  const button = (text, name, by) => html("button", { "aria-label": name, title: name, onclick: () => go(place.step + by) }, text);
  const controls = html("div.controls", {}, button("‹", "Previous step", -1), button("›", "Next step", 1), position, slider);
  const key = (name) => html("kbd", {}, name);
  const keys = html("p.keys", {}, key("←"), key("→"), " step  ", key("↑"), key("↓"), " scroll", html("br"), key("Shift"), " skip to a change");

  function go(wanted) {
    const current = (place.step = Math.max(0, Math.min(last, wanted)));
    slider.value = current;
    position.textContent = current === last ? "code" : `${current} of ${last - 1}`;
    [...list.children].forEach((item, at) => item.setAttribute("aria-current", at === current));
    reveal(list.parentElement, list.children[current]);
    timeline.replaceChildren(stepPlot(history.steps, current, go) ?? "");
    refill(stage, ...stepPanels(history, current));
    remember();
  }

  function step(by, skipping) {
    let at = place.step + by;
    while (skipping && history.steps[at]?.changes === false) at += by;
    go(at);
  }

  const sidebar = html("aside", {}, html("div.scroller", {}, list), keys);
  return { element: html("div.history", {}, sidebar, html("div.detail", {}, controls, timeline, stage)), go, step };
}
