// A lab in the page: its editors, its written answers, its total, and the notebook to hand in.

import { Assignment, HEADING, PAGE } from "./assignment.js";
import { Answer, Editor } from "./editor.js";
import * as notebook from "./notebook.js";
import { Runner, button, make } from "./parts.js";
import { merged, privateExercises, section } from "./private.js";
import * as saved from "./saved.js";
import { neededBy, statements } from "./statements.js";

const FILE = `${PAGE}.ipynb`;
const select = (selector) => [...document.querySelectorAll(selector)];
const isAssigned = (part) => !part.closest("section").hidden;
const isExperiment = (editor) => editor.dataset.name.startsWith("experiment_");
const answers = () => select("kernel-editor, written-answer").filter((answer) => !isExperiment(answer));
const editors = () => select("kernel-editor").filter((editor) => isAssigned(editor) && !isExperiment(editor));
const cellsOf = (list) => Object.fromEntries(list.map((answer) => [answer.name, answer.cell]));
const NAMES = answers().map((answer) => answer.dataset.name); // the lab's own

let assignment = new Assignment(location.search);
let handedOut = []; // the private exercises

// Fetched now, so that the work can still be downloaded if the network goes.
const fetchBlank = async () => (await fetch(`../_sources/labs/${FILE}`)).json();
const early = fetchBlank().catch(() => null);
const blank = async () => (await early) ?? fetchBlank();

/** What to run for some of the editors. The other answers run too, as in the notebook. */
function request(runner, wanted) {
  if (assignment.problem) return runner.say(assignment.problem, "stopped");
  const all = select("kernel-editor").filter(isAssigned);
  // An experiment runs only when it, or one below it, is asked for.
  const cells = all.filter((editor, i) => !isExperiment(editor) || (isExperiment(wanted[0]) && i <= all.indexOf(wanted[0])));
  const examples = Object.fromEntries(handedOut.map(({ name, examples }) => [name, examples]));
  return { cells: cellsOf(cells), wanted: wanted.map((editor) => editor.name), seed: assignment.seed, examples };
}

class Puzzle extends Editor {
  request = () => request(this.runner, [this]);

  /** Its own code, and all that the editors run, but for the definitions that it never reaches. */
  basis() {
    const all = editors().flatMap((editor) => editor.statements ?? []);
    const run = all.filter(({ names }) => !names.length).map(({ text }) => text);
    const reached = neededBy([this.text, ...run].join("\n"), all).map(({ text }) => text);
    const { examples } = this.dataset;
    return JSON.stringify([assignment.seed, this.text, run, reached, ...(examples ? [examples] : [])]);
  }

  headline(verdict) {
    const { outcome } = verdict;
    const { examples, points } = this.dataset;
    if (isExperiment(this)) return outcome === "failed" ? "It stopped at an error." : "Done.";
    if (!examples || outcome === "unanswered") return super.headline(verdict);
    if (outcome !== "passed") return "Not right yet.";
    return `${examples === "{}" ? "It has no examples" : "It passes the examples"}. Your instructor's check decides its ${points} points.`;
  }

  changed() {
    this.statements = statements(this.text);
    super.changed();
  }

  get cell() {
    return this.text;
  }

  set cell(text) {
    this.replace(text, "import");
  }
}

class Essay extends Answer {
  connectedCallback() {
    this.box = make("textarea", { rows: 9, ariaLabel: "Your written answer", oninput: () => this.edited() });
    this.count = make("div", { className: "editor-hint" });
    this.replaceChildren(this.box, this.count, make("div", { className: "editor-buttons" }, this.undo), this.unsaved);
    this.original = "";
    this.restore();
  }

  get text() {
    return this.box.value;
  }

  set text(text) {
    this.box.value = text;
  }

  load(text) {
    this.text = text;
  }

  get cell() {
    return notebook.essayCell(this.name, this.text);
  }

  set cell(cell) {
    this.replace(notebook.essayText(cell), "import");
  }

  changed() {
    const words = this.text.match(/\S+/g)?.length ?? 0;
    this.count.textContent = `${words} word${words === 1 ? "" : "s"}, for your instructor to mark.`;
    super.changed();
  }
}

class HandIn extends HTMLElement {
  connectedCallback() {
    this.runner = new Runner("Check all", () => this.check());
    this.list = make("ul", { className: "editor-totals" });
    this.news = make("div", { className: "editor-hint", role: "status" });
    const picker = (this.picker = make("input", { type: "file", hidden: true }));
    picker.onchange = () => this.attempt(() => this.open(picker.files[0]), this.askedAt).then(() => (picker.value = ""));
    const { run, stop, bar, status } = this.runner;
    const files = [
      button("Download my notebook", () => this.attempt(() => this.download()), "editor-run"),
      button("Open a notebook", () => this.pick(this.news)),
      button("Clear my work", () => this.clear()),
    ];
    const rows = [[run, stop, bar, status], [...files, picker]].map((row) => make("div", { className: "editor-buttons" }, ...row));
    this.replaceChildren(rows[0], this.list, rows[1], this.news);
    addEventListener("edited", ({ target }) => {
      if (editors().includes(target)) this.forget();
    });
  }

  forget() {
    if (this.runner.busy) return;
    this.list.replaceChildren();
    this.runner.say("");
  }

  /** Ask for a notebook to open, and tell in `news` what came of it. */
  pick(news) {
    this.askedAt = news;
    this.picker.click();
  }

  async attempt(act, news = this.news) {
    try {
      news.replaceChildren(...[await act()].flat());
    } catch (error) {
      news.textContent = error.message;
      news.scrollIntoView({ block: "nearest" });
    }
  }

  async check() {
    const checked = editors();
    if (!checked.length) return this.runner.say(assignment.problem ?? "This assignment has no automatic points.");
    const asked = request(this.runner, checked);
    const bases = checked.map((editor) => editor.basis());
    const verdicts = asked && (await this.runner.ask(asked));
    if (!verdicts) return;
    const before = this.getBoundingClientRect().top;
    checked.forEach((editor, i) => editor.show(verdicts[editor.name], bases[i]));
    scrollBy({ top: this.getBoundingClientRect().top - before, behavior: "instant" });
    if (checked.some(({ name, text }) => asked.cells[name] !== text)) return this.runner.say("An answer changed meanwhile. Check again.");
    const sum = (list) => list.reduce((total, verdict) => total + verdict.points, 0);
    const all = Object.values(verdicts);
    const earned = sum(all.filter((verdict) => verdict.outcome === "passed"));
    this.runner.say(`${earned} of ${sum(all)} automatic points, with seed ${asked.seed}.`, earned === sum(all) ? "passed" : "total");
    const line = (editor) => make("li", {}, make("a", { href: `#${editor.closest("section").id}` }, editor.name), `: ${editor.headline(verdicts[editor.name])}`);
    this.list.replaceChildren(...checked.map(line));
  }

  async download() {
    if (assignment.problem) throw new Error(assignment.problem);
    const text = notebook.write(await blank(), handedOut, assignment, cellsOf(answers().filter(isAssigned)));
    make("a", { href: URL.createObjectURL(new Blob([text], { type: "application/x-ipynb+json" })), download: FILE }).click();
    return [`Your answers, with seed ${assignment.seed}, are in ${FILE}, among your downloads.`, missing(), ...otherLabs()];
  }

  async open(file) {
    if (file.size > 50e6) throw new Error("That file is larger than 50 MB, so nothing was changed.");
    const opened = notebook.parse(await file.arrayBuffer());
    const brought = privateExercises(opened, NAMES);
    const exercises = merged(handedOut, brought);
    const whole = notebook.withPrivate(await blank(), exercises);
    const { found, drafts, leftOut } = notebook.read(whole, opened, [...NAMES, ...exercises.map(({ name }) => name)]);
    const question = `Replace the answers on this page with those in ${file.name}? Where it has none, yours stay.`;
    if (Object.keys(found).length && !confirm(question)) return "Nothing was changed.";
    if (brought.length) keepPrivate(exercises);
    for (const answer of answers()) {
      const cell = found[answer.name] ?? (answer.text === answer.original && drafts[answer.name]);
      if (cell) answer.cell = cell;
    }
    const news = [`Opened ${file.name}.`];
    if (leftOut) news.push(" Some code that was added to it is no part of an answer, and was left out, so keep that file.");
    const stamp = opened.metadata?.squared_relu;
    if (stamp?.version < whole.metadata.squared_relu.version) news.push(" It is an older version of this lab, so read each question again.");
    const its = new Assignment({ seed: stamp?.seed, only: stamp?.assignment?.only ?? "" });
    if (its.problem || (its.seed === assignment.seed && `${its.list}` === `${assignment.list}`)) return news;
    const summary = ` It has seed ${its.seed}, and ${its.whole ? "the whole lab" : `only ${its.list.join(", ")}`}`;
    if (assignment.given) return [...news, `${summary}. `, make("a", { href: its.search }, "Change this page to match.")];
    history.replaceState(null, "", its.search);
    assignment = its;
    showAssignment();
    return [...news, `${summary}. This page now matches it.`];
  }

  clear() {
    const others = assignment.whole ? "" : ", also those to exercises outside this assignment";
    if (!confirm(`Remove all your answers to this lab from this browser${others}? Download them first, if you want to keep them.`)) return;
    for (const answer of select("kernel-editor, written-answer")) answer.clear();
    saved.clear(); // also the answers to private exercises that the page no longer has
    keepPrivate([]);
    this.news.textContent = "Your answers are cleared.";
  }
}

function keepPrivate(exercises) {
  saved.save("private exercises", { exercises });
  showPrivate(exercises);
  showAssignment();
}

function showPrivate(exercises) {
  if (JSON.stringify(exercises) === JSON.stringify(handedOut)) return;
  handedOut = exercises;
  for (const old of select(".lab-private")) old.remove();
  handIn.closest("section").before(...exercises.map(section));
}

const numberOf = (heading) => heading.textContent.match(HEADING)?.[1];

/** What to say of the exercises that are on the list, and that the page does not have. */
function missing() {
  const absent = assignment.list.filter((number) => !select("article h2").map(numberOf).includes(number));
  return absent.length ? ` This page lacks ${absent.join(", ")}: open the notebook that your instructor handed out.` : "";
}

const otherLabs = () =>
  assignment.elsewhere().flatMap(([lab, page]) => [" ", make("a", { href: page + assignment.search }, `Your assignment also has a part in lab ${lab}.`)]);

/** Show the assignment's exercises alone, with its seed's numbers, and say what it is. */
function showAssignment() {
  for (const span of select("[data-number]")) span.textContent = assignment.number(span.dataset.number);
  for (const heading of select("article h2").filter(numberOf)) {
    const part = heading.parentElement;
    part.hidden = !assignment.has(numberOf(heading));
    for (const entry of select(`li:has(> a[href="#${part.id}"])`)) entry.hidden = part.hidden;
  }
  for (const [, page] of assignment.elsewhere()) for (const link of select(`a[href$="${page}"]`)) link.search = assignment.search;
  const set = assignment.whole ? "You can do this whole lab" : `Your exercises are ${assignment.list.join(", ")}. You can do them`;
  const welcome =
    `${set} here, with nothing to install. The first Run downloads Python from this site. ` +
    `Your work is kept in this browser, and downloads at the end of the page. Your seed is ${assignment.seed}.`;
  said.replaceChildren(assignment.problem ?? welcome, make("strong", {}, missing()), ...otherLabs());
  // A link from the contents drops the address's seed and list.
  const { seed, search = `?seed=${seed ?? 0}` } = saved.load("seed");
  const earlier = new Assignment(search);
  const before = `seed ${earlier.seed}${earlier.whole ? "" : ` and only ${earlier.list.join(", ")}`}`;
  if (!assignment.given && search !== assignment.search) said.append(" ", make("a", { href: earlier.search }, `Go back to ${before}, which you had before.`));
  if (assignment.given && !assignment.problem) saved.save("seed", { seed: assignment.seed, search: assignment.search });
  for (const editor of select("kernel-editor")) editor.review();
  handIn.forget();
}

customElements.define("kernel-editor", Puzzle);
customElements.define("written-answer", Essay);
customElements.define("hand-in", HandIn);
const [handIn] = select("hand-in");
for (const check of select("notebook-check")) check.closest(".cell").hidden = true;
for (const cell of select("notebook-only")) {
  cell.prepend(make("div", { className: "editor-hint" }, "This cell needs PyTorch, so it runs only in the notebook. You can skip it here."));
}

// The page's own download would be a blank lab, which a student might hand in by mistake.
addEventListener(
  "click",
  (event) => {
    if (!event.target.closest?.(`.dropdown-download-buttons a[href$="${FILE}"]`)) return;
    event.preventDefault();
    handIn.attempt(() => handIn.download());
  },
  { capture: true },
);

const said = make("div", {});
const news = make("div", { role: "status" });
const opener = make("div", { className: "editor-buttons" }, button("Open a notebook that you were given", () => handIn.pick(news)));
select(".editors-notice")[0].replaceChildren(said, opener, news);
select(".lab-steps")[0].open = false;
showPrivate(saved.load("private exercises").exercises ?? []);
showAssignment();
saved.follow("private exercises", ({ version, exercises = [] }) => {
  if (!version) return;
  showPrivate(exercises);
  showAssignment();
});
