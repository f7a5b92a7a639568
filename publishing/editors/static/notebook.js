// The lab as a notebook file: writing the page's answers into one, and reading them out of one.

import { neededBy, statements } from "./statements.js";

const source = (cell) => [cell.source ?? ""].flat().join("").replaceAll("\r\n", "\n");
const code = (notebook) => notebook.cells.filter((cell) => cell.cell_type === "code");
const defines = (name) => (cell) => new RegExp(`^(def ${name}\\(|${name} = )`, "m").test(source(cell));
const lines = (text) => text.match(/[^\n]*\n|[^\n]+/g) ?? [];

/** The cell that sets `name` to `text`, whatever quotes and backslashes it holds. */
export function essayCell(name, text) {
  if (!/"""|\0/.test(text)) return `${name} = r"""\n${text}\n"""`;
  return `${name} = """\n${text.replace(/[\\"]/g, "\\$&").replaceAll("\0", "")}\n"""`;
}

/** The text of such a cell. Any other cell is taken whole, so that no word of it is lost. */
export function essayText(cell) {
  const found = cell.match(/^\w+ = (r?)"""\n?(.*?)\n?"""\s*$/s);
  return !found ? cell : found[1] ? found[2] : found[2].replace(/\\([\\"])/g, "$1");
}

/** `blank` is the student copy for seed 0, and `cells` holds each answer's cell by its name. */
export function write(blank, cells, seed) {
  const notebook = structuredClone(blank);
  const setup = code(notebook).find((cell) => /^lab = Lab\(/m.test(source(cell)));
  const places = Object.entries(cells).map(([name, text]) => [code(notebook).find(defines(name)), text]);
  for (const [cell, text] of places) cell.source = lines(text);
  setup.source = lines(source(setup).replace("seed=0", `seed=${seed}`));
  notebook.metadata.squared_relu.seed = seed;
  return `${JSON.stringify(notebook, null, 1)}\n`;
}

/**
 * What a file holds of `names`. As for the grader, an answer is the lowest definition that is filled
 * in, and it is `found` with its helpers. A name with none may have a cell among the `drafts`.
 */
export function read(blank, bytes, names) {
  let notebook, cells;
  try {
    notebook = JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(bytes));
    cells = code(notebook).map((cell) => ({ id: cell.id, source: source(cell) }));
  } catch {
    throw new Error("That file is not a notebook in UTF-8, as Jupyter saves one, so nothing was changed.");
  }
  const all = cells.flatMap((cell) => statements(cell.source).map((statement) => ({ ...statement, cell })));
  if (!all.some(({ name }) => names.includes(name))) {
    throw new Error("That notebook holds no answer to this lab, so nothing was changed.");
  }
  const answers = names.map((name) => all.findLast((statement) => statement.name === name && !statement.blank));
  const homes = answers.map((answer) => answer?.cell);
  const given = new Set(code(blank).flatMap((cell) => statements(source(cell)).map(({ text }) => text)));
  const added = all.filter(({ name, text, cell }) => ![...names, "lab"].includes(name) && !given.has(text) && !homes.includes(cell));
  const callable = added.filter(({ isFunction, text }) => isFunction || text.includes("constexpr")); // all that a kernel may use
  const otherAnswers = (cell, name) => all.filter((other) => other.cell === cell && other.name !== name && names.includes(other.name));
  const [found, drafts, unused] = [{}, {}, new Set(added)];
  for (const [i, name] of names.entries()) {
    if (!answers[i]) {
      const { id } = code(blank).find(defines(name));
      const cell = cells.find((cell) => cell.id === id); // in an older lab, it may be another exercise's
      if (!otherAnswers(cell, name).length) drafts[name] = cell?.source;
      continue;
    }
    const own = otherAnswers(homes[i], name).reduce((text, other) => text.replace(other.text, "").trim(), homes[i].source);
    const helpers = answers[i].isFunction ? neededBy(own, callable) : [];
    for (const helper of helpers) unused.delete(helper);
    found[name] = [...helpers.map(({ text }) => text), own].join("\n\n\n");
  }
  return { found, drafts, leftOut: unused.size > 0, seed: notebook.metadata?.squared_relu?.seed };
}
