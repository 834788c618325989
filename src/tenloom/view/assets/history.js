// One kernel's steps. The position after the last step is the generated code.

const LISTINGS = { "Loop nest": "loops", Script: "script" };
const GRAPHS = { "Schedule tree": "tree", Axes: "axes", Dataflow: "dataflow" };
const chosen = { listing: "Loop nest", graphs: "Schedule tree", code: null };

function stepList({ steps }, go) {
  const item = (step, at) => {
    const ratio = step.time && speedup(steps, at);
    const seconds = step.changes && step.time?.seconds;
    return html(
      `li.${step.changes ? "" : "idle"}.${step.problem ? "unfinished" : ""}`,
      { onclick: () => go(at), title: step.call },
      html("span.number", {}, String(at)),
      html("b", {}, step.primitive),
      html("span.subject", {}, step.subject),
      seconds && html(`span.time.${verdict(ratio)}`, {}, duration(seconds)),
    );
  };
  const last = html("li", { onclick: () => go(steps.length) }, html("span.number", {}, "→"), html("b", {}, "generated code"));
  return html("ol", { id: "steps" }, steps.map(item), last);
}

function callCard(steps, at) {
  const step = steps[at];
  const ratio = step.time && speedup(steps, at);
  const source = ({ place, text }) => html("div.source", { title: text }, html("span.place", {}, place), html("code", {}, text));
  const badges = [
    !step.changes && html("span.badge", {}, "changes nothing"),
    step.time?.seconds && html("span.badge", {}, duration(step.time.seconds)),
    ratio && html(`span.badge.${verdict(ratio)}`, {}, times(ratio)),
  ];
  const call = html("code", { id: "call" }, at ? highlighted(step.call, "python") : step.call);
  return html("section.card", {}, html("div.first", {}, call, badges), step.sources.map(source));
}

function warning(heading, text) {
  return html("div.warning", {}, html("b", {}, heading), html("pre", {}, text));
}

function nestPanel(step, redraw) {
  const choose = (name) => redraw((chosen.listing = name));
  return panel(
    "nest",
    tabs(Object.keys(LISTINGS), chosen.listing, choose),
    step.problem && warning("At this step the schedule cannot be lowered yet.", step.problem),
    !step.problem && step.time?.obstacle && warning("This step could not be timed.", step.time.obstacle),
    listing(step[LISTINGS[chosen.listing]], "python"),
  );
}

function graphPanel(step, before, redraw) {
  const [graphs, earlier] = [step, before].map((each) => each.graphs[GRAPHS[chosen.graphs]]);
  const figure = (graph) => {
    const known = new Set(earlier.filter((each) => each.title === graph.title).flatMap((each) => each.nodes.flatMap((node) => node.rows)));
    return drawGraph(graph, { isNew: (row) => !known.has(row) });
  };
  const choose = (name) => redraw((chosen.graphs = name));
  return panel("graphs", tabs(Object.keys(GRAPHS), chosen.graphs, choose), html("div.figures", {}, graphs.map(figure)));
}

function bufferPanel(step, before) {
  const row = (buffer) =>
    html(
      `tr.${before.problem || before.buffers.includes(buffer) ? "" : "new"}`,
      { title: buffer.inside ? `${buffer.name}, allocated inside ${buffer.inside}` : buffer.name },
      html("td.name", {}, buffer.name),
      html("td.aside", {}, buffer.role),
      html("td", {}, buffer.scope),
      html("td.type", {}, buffer.type),
      html("td.figure", {}, buffer.size),
    );
  const none = html("p.aside", {}, "Sizes are known once the schedule can be lowered.");
  return panel("buffers", title("Buffers"), step.buffers.length ? html("table", {}, step.buffers.map(row)) : step.problem && none);
}

function codePanel({ code }, redraw) {
  const shown = code.find((each) => each.title === chosen.code) ?? code[0];
  const lines = shown.text.split("\n").map((text) => ({ mark: " ", text }));
  const text = () => (shown.language === "error" ? warning("There is no native code.", shown.text) : listing(lines, shown.language));
  const body = shown.units ? unitsFigure(shown.units) : text();
  return panel("code", tabs(code.map((each) => each.title), shown.title, (name) => redraw((chosen.code = name))), body);
}

function stepPanels(history, at, redraw) {
  const { steps } = history;
  if (at === steps.length) return [codePanel(history, redraw)];
  const [step, before] = [steps[at], steps[Math.max(at - 1, 0)]];
  return [callCard(steps, at), nestPanel(step, redraw), html("div.side", {}, graphPanel(step, before, redraw), bufferPanel(step, before))];
}

/** Returns the screen, and the functions that move within it. `moved` is told of each new position. */
function historyScreen(history, moved) {
  const last = history.steps.length;
  let current = 0;
  const list = stepList(history, go);
  const slider = html("input", { id: "slider", type: "range", min: 0, max: last, "aria-label": "Step", oninput: () => go(Number(slider.value)) });
  const [position, timeline, stage] = [html("output"), html("div.timeline"), html("div.stage")];
  const button = (text, name, by) => html("button", { "aria-label": name, title: name, onclick: () => go(current + by) }, text);
  const controls = html("div.controls", {}, button("‹", "Previous step", -1), button("›", "Next step", 1), position, slider);
  const keys = html("p.keys", {}, html("kbd", {}, "←"), html("kbd", {}, "→"), " step", html("br"), html("kbd", {}, "Shift"), " skips steps that change nothing");

  function redraw() {
    const panes = () => [...stage.querySelectorAll("[data-pane]")];
    const scrolled = new Map(panes().map((pane) => [pane.dataset.pane, [pane.scrollLeft, pane.scrollTop]]));
    stage.replaceChildren(...stepPanels(history, current, redraw));
    for (const pane of panes()) {
      pane.scrollTo(...(scrolled.get(pane.dataset.pane) ?? [0, 0]));
      reveal(pane, pane.querySelector(".added, .removed, .new"));
    }
  }

  function go(wanted) {
    current = Math.max(0, Math.min(last, wanted));
    slider.value = current;
    position.textContent = current === last ? "code" : `${current} of ${last - 1}`;
    [...list.children].forEach((item, at) => item.setAttribute("aria-current", at === current));
    reveal(list.parentElement, list.children[current]);
    timeline.replaceChildren(stepPlot(history.steps, current, go) ?? "");
    redraw();
    moved(current);
  }

  function step(by, skipping) {
    let at = current + by;
    while (skipping && history.steps[at]?.changes === false) at += by;
    go(at);
  }

  const sidebar = html("aside", {}, html("div.scroller", {}, list), keys);
  return { element: html("div.history", {}, sidebar, html("div.detail", {}, controls, timeline, stage)), go, step };
}

/** Scrolls only `pane`, where scrollIntoView would also move a notebook around the page. */
function reveal(pane, element) {
  if (!element) return;
  const [outer, inner] = [pane, element].map((each) => each.getBoundingClientRect());
  if (inner.top < outer.top || inner.bottom > outer.bottom) pane.scrollTop += inner.top - outer.top - outer.height / 3;
  if (inner.left < outer.left || inner.left > outer.right - 60) pane.scrollLeft += inner.left - outer.left - outer.width / 3;
}
