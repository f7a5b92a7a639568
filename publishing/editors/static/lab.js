// Lab 3 in the page: its editors, its written answer, its total, and the notebook to hand in.

import { Answer, Editor } from "./editor.js";
import * as notebook from "./notebook.js";
import { Runner, button, headline, make } from "./parts.js";
import * as saved from "./saved.js";
import { neededBy, statements } from "./statements.js";

const FILE = `${location.pathname.split("/").at(-1).replace(/\.html$/, "")}.ipynb`;
const editors = [...document.querySelectorAll("kernel-editor")];
const answers = [...editors, ...document.querySelectorAll("written-answer")];
const cellsOf = (list) => Object.fromEntries(list.map((answer) => [answer.name, answer.cell]));

const typed = new URLSearchParams(location.search).get("seed");
const seed = typed === null ? 0 : /^\d+$/.test(typed) && typed < 2 ** 32 ? Number(typed) : null;
const BAD_SEED = `The seed in this page's address must be a whole number below 4294967296, and it is "${typed}". Mend the address: your work is kept.`;

// Fetched now, so that the work can still be downloaded if the network goes.
const fetchBlank = async () => (await fetch(`../_sources/labs/${FILE}`)).json();
const early = fetchBlank().catch(() => null);
const blank = async () => (await early) ?? fetchBlank();

/** What to run for some of the editors. Their neighbours run too, as in the notebook. */
function request(runner, wanted) {
  if (seed === null) return runner.say(BAD_SEED, "stopped");
  return { cells: cellsOf(editors), wanted: wanted.map((editor) => editor.name), seed };
}

class Puzzle extends Editor {
  request = () => request(this.runner, [this]);

  /** Its own code, and all that the editors run, but for the functions that it never reaches. */
  basis() {
    const all = editors.flatMap((editor) => editor.statements ?? []);
    const run = all.filter(({ isFunction }) => !isFunction).map(({ text }) => text);
    const reached = neededBy([this.text, ...run].join("\n"), all).map(({ text }) => text);
    return JSON.stringify([seed, this.text, run, reached]);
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
    const picker = make("input", { type: "file", hidden: true });
    picker.onchange = () => this.attempt(() => this.open(picker.files[0])).then(() => (picker.value = ""));
    const { run, stop, bar, status } = this.runner;
    const files = [
      button("Download my notebook", () => this.attempt(() => this.download()), "editor-run"),
      button("Open a notebook", () => picker.click()),
      button("Clear my work", () => this.clear()),
    ];
    const rows = [[run, stop, bar, status], [...files, picker]].map((row) => make("div", { className: "editor-buttons" }, ...row));
    this.replaceChildren(rows[0], this.list, rows[1], this.news);
    addEventListener("edited", ({ target }) => {
      if (!editors.includes(target) || this.runner.busy) return;
      this.list.replaceChildren();
      this.runner.say("");
    });
  }

  async attempt(act) {
    try {
      this.news.textContent = await act();
    } catch (error) {
      this.news.textContent = error.message;
      this.news.scrollIntoView({ block: "nearest" });
    }
  }

  async check() {
    const asked = request(this.runner, editors);
    const bases = editors.map((editor) => editor.basis());
    const verdicts = asked && (await this.runner.ask(asked));
    if (!verdicts) return;
    const before = this.getBoundingClientRect().top;
    editors.forEach((editor, i) => editor.show(verdicts[editor.name], bases[i]));
    scrollBy({ top: this.getBoundingClientRect().top - before, behavior: "instant" });
    if (editors.some(({ name, text }) => asked.cells[name] !== text)) return this.runner.say("An answer changed meanwhile. Check again.");
    const sum = (list) => list.reduce((total, verdict) => total + verdict.points, 0);
    const all = Object.values(verdicts);
    const earned = sum(all.filter((verdict) => verdict.outcome === "passed"));
    this.runner.say(`${earned} of ${sum(all)} automatic points, with seed ${seed}.`, earned === sum(all) ? "passed" : "total");
    const line = (editor) => make("li", {}, make("a", { href: `#${editor.closest("section").id}` }, editor.name), `: ${headline(verdicts[editor.name])}`);
    this.list.replaceChildren(...editors.map(line));
  }

  async download() {
    if (seed === null) throw new Error(BAD_SEED);
    const text = notebook.write(await blank(), cellsOf(answers), seed);
    make("a", { href: URL.createObjectURL(new Blob([text], { type: "application/x-ipynb+json" })), download: FILE }).click();
    return `Your answers, with seed ${seed}, are in ${FILE}, among your downloads.`;
  }

  async open(file) {
    if (file.size > 50e6) throw new Error("That file is larger than 50 MB, so nothing was changed.");
    const names = answers.map((answer) => answer.name);
    const { found, drafts, seed: written, leftOut } = notebook.read(await blank(), await file.arrayBuffer(), names);
    if (!confirm(`Replace the answers on this page with those in ${file.name}? Where it has none, yours stay.`)) return "Nothing was changed.";
    for (const answer of answers) {
      const cell = found[answer.name] ?? (answer.text === answer.original && drafts[answer.name]);
      if (cell) answer.cell = cell;
    }
    let news = `Opened ${file.name}.`;
    if (leftOut) news += " Some code that was added to it is no part of an answer, and was left out, so keep that file.";
    if (Number.isInteger(written) && written !== seed) news += ` It has seed ${written}: to keep that, end this page's address with ?seed=${written}.`;
    return news;
  }

  clear() {
    if (!confirm("Remove all your answers from this browser? Download them first, if you want to keep them.")) return;
    for (const answer of answers) answer.clear();
    this.news.textContent = "Your answers are cleared.";
  }
}

customElements.define("kernel-editor", Puzzle);
customElements.define("written-answer", Essay);
customElements.define("hand-in", HandIn);
for (const check of document.querySelectorAll("notebook-check")) check.closest(".cell").hidden = true;
for (const cell of document.querySelectorAll("notebook-only")) {
  cell.prepend(make("div", { className: "editor-hint" }, "This cell needs PyTorch, so it runs only in the notebook. You can skip it here."));
}

// The page's own download would be a blank lab, which a student might hand in by mistake.
addEventListener(
  "click",
  (event) => {
    if (!event.target.closest?.(`.dropdown-download-buttons a[href$="${FILE}"]`)) return;
    event.preventDefault();
    const handIn = document.querySelector("hand-in");
    handIn.attempt(() => handIn.download());
  },
  { capture: true },
);

const notice = document.querySelector(".editors-notice");
notice.textContent =
  seed === null
    ? BAD_SEED
    : "You can do this whole lab here, with nothing to install. The first Run downloads Python from this site. " +
      `Your work is kept in this browser, and downloads at the end of the page. Your seed is ${seed}.`;
const earlier = saved.load("seed").seed;
if (typed === null && earlier) notice.append(" ", make("a", { href: `?seed=${earlier}` }, `Go back to seed ${earlier}, which you had before.`));
else if (typed !== null && seed !== null) saved.save("seed", { seed });
