// Lays a graph out in layers and draws it. "Along" is the way that its edges run, and "side" is across that.

const CHARACTER = 6.65; // The width of one, in the graphs' font.
const ROW = 20;
const PADDING = 8;
const MARGIN = 6;
const BACK_EDGE = 30; // How far one bulges.
const LONGEST_LABEL = { across: 24, down: 34 };

function label(text, longest) {
  if (text.length <= longest) return text;
  // Names grow at their ends, which is where they differ.
  const head = Math.floor(longest / 3);
  return `${text.slice(0, head)}…${text.slice(head + 1 - longest)}`;
}

/** Returns each node's layer, and leaves out of account the edges that would close a cycle. */
function layerNumbers(graph) {
  const waiting = graph.nodes.map(() => 0);
  const leaving = graph.nodes.map(() => []);
  for (const { source, target } of graph.edges) {
    waiting[target] += 1;
    leaving[source].push(target);
  }
  const numbers = graph.nodes.map(() => 0);
  const sources = [...waiting.keys()].filter((at) => waiting[at] === 0);
  const pending = new Set(graph.nodes.keys());
  const ready = [...sources];
  while (pending.size) {
    const at = ready.pop() ?? pending.values().next().value;
    pending.delete(at);
    for (const target of leaving[at].filter((each) => pending.has(each))) {
      numbers[target] = Math.max(numbers[target], numbers[at] + 1);
      if (--waiting[target] === 0) ready.push(target);
    }
  }
  // An input goes just before its first reader.
  for (const at of sources.filter((each) => leaving[each].length)) {
    numbers[at] = smallest(leaving[at].map((target) => numbers[target])) - 1;
  }
  return numbers;
}

/** Puts the boxes of a layer as near to where they wish as they can be, in order and without touching. */
function settle(layer, wish, gap) {
  const runs = [];
  for (const box of layer) {
    let run = { boxes: [box], size: box.side + gap, start: wish(box) - box.side / 2 };
    while (runs.length && runs.at(-1).start + runs.at(-1).size > run.start) {
      const before = runs.pop();
      const boxes = [...before.boxes, ...run.boxes];
      const start = (before.start * before.boxes.length + (run.start - before.size) * run.boxes.length) / boxes.length;
      run = { boxes, size: before.size + run.size, start };
    }
    runs.push(run);
  }
  for (let { boxes, start } of runs) {
    for (const box of boxes) {
      box.centre = start + box.side / 2;
      start += box.side + gap;
    }
  }
}

function layOut(graph, sizes) {
  const [gap, step] = graph.across ? [8, 30] : [18, 24];
  const layers = [];
  const add = (layer, along, side) => {
    const box = { layer, along, side, centre: 0, before: [], after: [] };
    (layers[layer] ??= []).push(box);
    return box;
  };
  const boxes = layerNumbers(graph).map((layer, at) => add(layer, ...(graph.across ? sizes[at] : sizes[at].toReversed())));
  // An edge holds a place in each layer that it passes, so that it goes round the nodes there.
  const routes = graph.edges.map(({ source, target, row, kind }) => {
    const [first, last] = [boxes[source], boxes[target]];
    const route = [first];
    for (let layer = first.layer + 1; layer < last.layer; layer++) route.push(add(layer, 0, 0));
    route.push(last);
    const port = row === null ? 0 : (row + 0.5) * ROW - first.side / 2;
    route.slice(1).forEach((box, at) => {
      box.before.push(() => route[at].centre + (at ? 0 : port));
      route[at].after.push(() => box.centre - (at ? 0 : port));
    });
    return { route, port, kind };
  });

  const used = layers.filter(Boolean);
  for (const layer of used) settle(layer, () => 0, gap);
  for (const towards of ["before", "after", "before", "after", "before", "after"]) {
    for (const layer of towards === "before" ? used : used.toReversed()) {
      const wish = (box) => (box[towards].length ? sum(box[towards].map((end) => end())) / box[towards].length : box.centre);
      const wishes = new Map(layer.map((box) => [box, wish(box)]));
      layer.sort((a, b) => wishes.get(a) - wishes.get(b));
      settle(layer, (box) => wishes.get(box), gap);
    }
  }

  const all = used.flat();
  const edge = smallest(all.map((box) => box.centre - box.side / 2)) - MARGIN;
  let along = MARGIN;
  for (const layer of used) {
    const depth = largest(layer.map((box) => box.along));
    for (const box of layer) Object.assign(box, { start: along, end: along + (box.along || depth), centre: box.centre - edge });
    along += depth + step;
  }
  return { boxes, routes, along: along - step + MARGIN, side: largest(all.map((box) => box.centre + box.side / 2)) + MARGIN };
}

function drawNode(node, [x, y], [width, height], longest, { isNew, link }) {
  const rows = node.rows.map((row, at) =>
    svg(
      `g.row.${row.kind}.${isNew(row) ? "new" : ""}`,
      { transform: `translate(0 ${at * ROW})` },
      svg("rect", { x: 1, y: 1, width: width - 2, height: ROW - 2, rx: 3 }),
      svg("text", { x: PADDING, y: 14 }, label(row.text, longest)),
      svg("text.note", { x: width - PADDING, y: 14 }, label(row.note, longest)),
      (row.text.length > longest || row.note.length > longest) && svg("title", {}, `${row.text} ${row.note}`),
    ),
  );
  const frame = svg("rect.frame", { width, height, rx: 4 });
  return svg(`g.node.${node.kind}`, { transform: `translate(${x} ${y})`, ...link(node) }, node.hint && svg("title", {}, node.hint), frame, rows);
}

const arrow = (kind, path, head) => svg(`g.edge.${kind}`, {}, svg("path", { d: path }), svg("path.head", { d: head }));

/** `isNew` tells which rows to mark, and `link` gives the attributes that make a node lead to its kernel. */
function drawGraph(graph, { isNew = () => false, link = () => null } = {}) {
  if (!graph.nodes.length) return null;
  const longest = LONGEST_LABEL[graph.across ? "across" : "down"];
  const characters = ({ text, note }) => label(text, longest).length + (note ? label(note, longest).length + 1.5 : 0);
  const sizes = graph.nodes.map(({ rows }) => [largest(rows.map(characters)) * CHARACTER + 2 * PADDING, rows.length * ROW]);
  const backEdges = graph.edges.filter((edge) => edge.kind === "back");
  const { boxes, routes, along, side } = layOut({ ...graph, edges: graph.edges.filter((edge) => edge.kind !== "back") }, sizes);
  const point = (ahead, aside) => (graph.across ? [ahead, aside] : [aside, ahead]);

  const edges = routes.map(({ route, port, kind }) => {
    let [ahead, aside] = [route[0].end, route[0].centre + port];
    let path = `M${point(ahead, aside)}`;
    for (const box of route.slice(1)) {
      const [middle, stop] = [(ahead + box.start) / 2, box.start - 4];
      path += `C${point(middle, aside)} ${point(middle - 4, box.centre)} ${point(stop, box.centre)}`;
      [ahead, aside] = [box === route.at(-1) ? box.start : box.end, box.centre];
      if (box !== route.at(-1)) path += `L${point(ahead, aside)}`;
    }
    const head = `M${point(ahead, aside)}L${point(ahead - 6, aside - 3)}L${point(ahead - 6, aside + 3)}Z`;
    return arrow(kind, path, head);
  });
  // These leave and enter by the nodes' sides.
  const returning = backEdges.map(({ source, target }) => {
    const end = (box, shift) => [(box.start + box.end) / 2 + shift, box.centre + box.side / 2];
    const [[ahead, aside], [stop, edge]] = [end(boxes[source], ROW / 2), end(boxes[target], -ROW / 2)];
    const far = Math.max(aside, edge) + BACK_EDGE * 1.3;
    const path = `M${point(ahead, aside)}C${point(ahead, far)} ${point(stop, far)} ${point(stop, edge + 4)}`;
    return arrow("back", path, `M${point(stop, edge)}L${point(stop - 3, edge + 6)}L${point(stop + 3, edge + 6)}Z`);
  });
  const nodes = graph.nodes.map((node, at) =>
    drawNode(node, point(boxes[at].start, boxes[at].centre - boxes[at].side / 2), sizes[at], longest, { isNew, link }),
  );
  const [width, height] = point(along, side + (backEdges.length && BACK_EDGE));
  // It grows or shrinks a little to fit its panel, and past that it scrolls.
  const style = `max-width: ${width * 1.1}px; min-width: ${width * 0.82}px`;
  return html("figure", {}, graph.title && html("figcaption", {}, graph.title), svg("svg.graph", { viewBox: `0 0 ${width} ${height}`, style }, edges, returning, nodes));
}
