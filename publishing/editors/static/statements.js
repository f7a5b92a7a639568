// Python code as its top-level statements, to tell where an answer is and what it depends on.

import { pythonLanguage } from "./codemirror.js";

const NAMED = /^(?:\s*@.*\n)*\s*(?:(?:def|class)\s+(\w+)|(\w+)\s*(?::.*?)?=(?!=))/;
const STUB = /^:(\s*#.*)*\s*("""[^]*?""")?(\s*#.*)*\s*raise NotImplementedError(\s*#.*)*\s*$/;

/** Each has its `text`, the `name` that it defines, and whether it is `blank`, as in `cells.py`. */
export function statements(code) {
  const nodes = pythonLanguage.parser.parse(code).topNode.getChildren("Statement");
  return nodes.map((node) => {
    const text = code.slice(node.from, node.to).trim();
    const [, defined, assigned] = text.match(NAMED) ?? [];
    const body = (node.getChild("FunctionDefinition") ?? node).getChild("Body");
    const blank = defined && body ? STUB.test(code.slice(body.from, body.to)) : /^\w+ = r?"""\s*"""$/.test(text);
    return { text, name: defined ?? assigned, isFunction: Boolean(defined), blank };
  });
}

/** Those of `candidates` that define a name which `code` uses, directly or through each other. */
export function neededBy(code, candidates) {
  const words = new Set(code.match(/\w+/g));
  for (const word of words) {
    // The loop also reaches the words that are added here.
    for (const { name, text } of candidates) if (name === word) text.match(/\w+/g).forEach((found) => words.add(found));
  }
  return candidates.filter(({ name }) => words.has(name));
}
