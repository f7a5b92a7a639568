// An instructor's own exercises, which a notebook brings to the page. All of it stays text.

import { HEADING, LAB } from "./assignment.js";
import { source } from "./notebook.js";
import { make, withCode } from "./parts.js";

const VERSION = 1;
const MOST = 90;
const inert = document.implementation.createHTMLDocument(); // an editor starts once it is in the page

/** The private exercises of a notebook, as `copies.py` wrote them. `taken` holds the lab's own names. */
export function privateExercises(notebook, taken) {
  const stamp = notebook.metadata?.squared_relu;
  if (!stamp?.assignment || stamp.lab !== `lab${LAB}`) return [];
  const { version, private: exercises } = stamp.assignment;
  if (version !== VERSION) throw new Error("That notebook is from a later release than this site, so nothing was changed.");
  const isWhole = (exercise) =>
    /^[A-Za-z_]\w*$/.test(exercise?.name) &&
    !taken.includes(exercise.name) &&
    Number.isFinite(exercise.points) &&
    typeof exercise.examples === "string" &&
    Array.isArray(exercise.cells) &&
    exercise.cells.length > 1 &&
    exercise.cells.every((cell) => cell?.source) &&
    HEADING.test(source(exercise.cells[0]));
  if (!Array.isArray(exercises) || exercises.length > MOST || !exercises.every(isWhole)) {
    throw new Error("That notebook's own exercises are damaged, so nothing was changed. Ask for a new copy.");
  }
  return exercises;
}

/** Both lists, in order. An exercise that is `brought` replaces one with its name or its number. */
export function merged(kept, brought) {
  const number = ({ cells }) => source(cells[0]).match(HEADING)[1];
  const isReplaced = (old) => brought.some((exercise) => exercise.name === old.name || number(exercise) === number(old));
  const all = [...kept.filter((old) => !isReplaced(old)), ...brought];
  return all.sort((a, b) => number(a).slice(2) - number(b).slice(2));
}

/** A question's paragraphs and its blocks of code. Any other Markdown shows as it was typed. */
function prose(text) {
  const paragraph = (words) => make("p", {}, ...(/^\*[^*]+\*$/.test(words) ? [make("em", {}, words.slice(1, -1))] : withCode(words)));
  return text
    .split(/^```.*\n([^]*?)^```/m)
    .flatMap((part, i) => (i % 2 ? [make("pre", { className: "lab-examples" }, part)] : part.trim().split(/\n\s*\n/).filter(Boolean).map(paragraph)));
}

export function section({ name, points, examples, cells }) {
  const [question, stub] = cells.map(source);
  const [heading] = question.match(HEADING);
  const answer = inert.createElement(/^\w+ = r"""\s*"""$/.test(stub) ? "written-answer" : "kernel-editor");
  Object.assign(answer.dataset, { name, points, examples });
  answer.append(make("pre", {}, stub));
  const title = make("h2", {}, heading.slice("## ".length));
  return make("section", { id: `private-${name}`, className: "lab-private" }, title, ...prose(question.slice(heading.length)), answer);
}
