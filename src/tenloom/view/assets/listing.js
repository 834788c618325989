// Code, with its syntax and a step's changes in colour.

const NUMBER = String.raw`(?<number>(?<![\w.])-?\d[\w.]*)`;
const STRING = String.raw`(?<string>"(?:[^"\\]|\\.)*")`;
const LOOP_KINDS = ["parallel", "vectorized", "lane_reduced", "unroll", "tensorized"];

// The name of each group is the class of what it matches.
const GRAMMARS = {
  python: [
    "(?<comment>#.*)",
    STRING,
    String.raw`(?<keyword>(?<![\w.])(?:for|in|if|elif|else|while|with|def|class|and|or|not|lambda|assert)\b)`,
    ...LOOP_KINDS.map((kind) => String.raw`(?<${kind}>\b${kind}(?=\())`),
    String.raw`(?<thread>\b(?:thread_binding|[vc]thread|(?:thread|block)Idx)(?:\.[xyz])?(?=\())`,
    String.raw`(?<call>\b[A-Za-z_]\w*(?=\())`,
    NUMBER,
  ],
  c: ["(?<comment>//.*|^#.*)", STRING, String.raw`(?<keyword>\b(?:for|if|else|while|return)\b)`, String.raw`(?<call>\b[A-Za-z_]\w*(?=\())`, NUMBER],
  llvm: ["(?<comment>;.*)", STRING, String.raw`(?<keyword>(?<=^\s*|= )[a-z]+\b)`, String.raw`(?<call>@[\w.]+)`, NUMBER],
  instructions: [String.raw`(?<comment>;.*|^\..*)`, "(?<keyword>^[A-Z]+)", String.raw`(?<call>\b(?:pop|push)=\S+)`, NUMBER],
  asm: [String.raw`(?<comment>(?:# |//).*|^\s+\..*)`, String.raw`(?<call>^\S+:)`, String.raw`(?<keyword>^\s+[a-z]\S*)`, NUMBER],
};
const PATTERNS = Object.fromEntries(Object.entries(GRAMMARS).map(([name, parts]) => [name, new RegExp(parts.join("|"), "g")]));

function highlighted(text, language) {
  const parts = [];
  let done = 0;
  for (const match of text.matchAll(PATTERNS[language])) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name] !== undefined);
    parts.push(text.slice(done, match.index), html(`span.${kind}`, {}, match[0]));
    done = match.index + match[0].length;
  }
  return [...parts, text.slice(done)];
}

const MARK_CLASSES = { "+": "added", "-": "removed", " ": "" };

/** Long lines wrap beneath their own indentation, so that the nest keeps its shape. */
function listing(lines, language, attributesOf = () => null) {
  const row = (line) => {
    const { mark = " ", text } = line;
    const code = language === "python" ? text.trimStart() : text;
    const style = `--depth: ${(text.length - code.length) / 4}`;
    return html(`div.line.${MARK_CLASSES[mark]}`, { "data-mark": mark, style, ...attributesOf(line) }, html("code", {}, highlighted(code, language)));
  };
  return html(`div.listing.${language}`, {}, lines.map(row));
}
