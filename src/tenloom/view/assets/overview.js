// One build of a model: its graph, its program or its roofline, beside the table of its kernels.

const NAMED_LAYERS = 2;

function meter(fraction, text) {
  return html("span.meter", {}, html("span.track", {}, html("i", { style: `width: ${percent(Math.min(fraction, 1))}` })), text);
}

function layersText(layers) {
  const named = [...new Set(layers)].slice(0, NAMED_LAYERS);
  const others = layers.filter((layer) => !named.includes(layer)).length;
  return `${layers.length > 1 ? `${layers.length} layers: ` : ""}${named.join(", ")}${others ? ", …" : ""}`;
}

/** Returns the table's columns. One that nothing was measured for is left out. */
function columnsOf(usages) {
  const times = usages.map((usage) => usage.seconds);
  const aside = (text) => text && html("span.aside", {}, text);
  const measured = (name, width, key, show) =>
    usages.some((usage) => usage[key] !== null) && { name, width, figure: true, key: (usage) => usage[key] ?? -1, cell: (usage) => (usage[key] === null ? "–" : show(usage[key], usage)) };
  return [
    { name: "#", width: 42, key: (usage) => usages.indexOf(usage), cell: (usage) => String(usages.indexOf(usage) + 1) },
    { name: "Kernel", key: (usage) => usage.name, cell: (usage) => [html("b", {}, usage.name), aside([html("code", {}, usage.result), layersText(usage.layers)])] },
    { name: "Arithmetic", width: 98, key: (usage) => usage.arithmetic + usage.weights, cell: (usage) => [usage.arithmetic || "–", aside(usage.weights && `${usage.weights} weights`)] },
    measured("Time", null, "seconds", (seconds) => (seconds ? [duration(seconds), aside(meter(seconds / largest(times), `${((100 * seconds) / sum(times)).toFixed(1)}%`))] : "not run")),
    measured("GFLOP/s", 80, "gflops", (rate) => rate.toFixed(1)),
    measured("Roofline", null, "of_roofline", (share, { bound }) => [meter(share, `${(100 * share).toFixed(0)}%`), html("span.aside.bound", {}, bound)]),
  ].filter(Boolean);
}

function kernelTable(usages, link) {
  const table = html("table", { id: "kernels" });
  const columns = columnsOf(usages);
  // An order is a column's name, with a minus sign before it if it is descending.
  const orders = columns.flatMap(({ name }) => [name, `-${name}`]);
  const order = () => [chosen.sort, "-Time", "#"].find((each) => orders.includes(each));
  const sortBy = ({ name, figure }) => {
    const [first, second] = figure ? [`-${name}`, name] : [name, `-${name}`];
    chosen.sort = order() === first ? second : first;
    sort();
    remember();
  };
  const headings = columns.map((column) => {
    const classes = `${column.figure ? "figure" : ""}.${column.width === null ? "wide" : ""}`;
    return html(`th.${classes}`, { style: column.width && `width: ${column.width}px` }, html("button", { onclick: () => sortBy(column) }, column.name));
  });
  const rows = usages.map((usage, kernel) => html("tr", link({ kernel }), columns.map((column) => html(`td.${column.figure ? "figure" : ""}`, {}, column.cell(usage)))));
  const body = html("tbody");
  function sort() {
    const [at, descending] = [Math.floor(orders.indexOf(order()) / 2), order().startsWith("-")];
    const keys = usages.map(columns[at].key);
    const compare = (a, b) => ((keys[a] > keys[b]) - (keys[a] < keys[b])) * (descending ? -1 : 1);
    headings.forEach((heading) => heading.removeAttribute("aria-sort"));
    headings[at].setAttribute("aria-sort", descending ? "descending" : "ascending");
    body.replaceChildren(...[...usages.keys()].sort(compare).map((kernel) => rows[kernel]));
  }
  sort();
  table.append(html("thead", {}, html("tr", {}, headings)), body);
  return table;
}

/** `open` is given the position of a kernel that is picked, if kernels have histories. */
function overviewScreen({ graph, program, roofline, usages }, open) {
  const link = ({ kernel }) => {
    const opens = open && { tabindex: 0, onclick: () => open(kernel), onkeydown: (event) => event.key === "Enter" && open(kernel) };
    return kernel === null ? null : { "data-kernel": kernel, ...opens };
  };
  const fusedGraph = () => {
    const figure = drawGraph(graph, { link });
    figure?.querySelector(".node.input")?.classList.add("entry");
    return figure;
  };
  const diagrams = {
    ...(graph && { "Fused graph": fusedGraph, Program: () => listing(program, "python", link) }),
    ...(roofline && { Roofline: () => rooflineFigure(roofline, usages, link) }),
  };
  const diagram = (graph || roofline) && tabbedPanel("diagram", diagrams);
  const advice = open && html("span.aside", {}, "Pick one to step through its schedule");
  const table = panel("kernels", [title("Kernels"), advice], usages.length ? kernelTable(usages, link) : html("p.aside", {}, "This model calls no kernel."));
  const screen = html("div.overview", {}, diagram, table);
  // Pointing at a kernel in either panel lights it up in both.
  screen.addEventListener("pointerover", (event) => {
    const kernel = event.target.closest("[data-kernel]")?.dataset.kernel;
    for (const each of screen.querySelectorAll("[data-kernel]")) each.classList.toggle("lit", each.dataset.kernel === kernel);
  });
  // Only when the pointer itself moves: a table that appears beneath it must not scroll the diagram.
  table.addEventListener("pointermove", (event) => {
    if (diagram && (event.movementX || event.movementY)) reveal(diagram.querySelector(".body"), diagram.querySelector(".lit"));
  });
  return screen;
}
