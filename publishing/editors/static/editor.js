// One answer's editor, which takes the place of the listing that it holds.

import { Code } from "./code.js";
import { Runner, button, details, headline, make } from "./parts.js";
import * as saved from "./saved.js";

/** An answer that is saved as it is typed. A subclass has `text`, `original` and `load(text)`. */
export class Answer extends HTMLElement {
  name = this.dataset.name;
  unsaved = make("div", { className: "editor-message editor-note", role: "alert", hidden: true });
  undo = button("", () => this.replace(this.replaced.text, "swap"));
  replaced; // the work that a button last took the place of, and the cause
  imported; // the text that a notebook last brought
  lastRun; // its outcome and points, and the basis that they rest on

  restore() {
    const take = ({ text = this.original, replaced, imported, lastRun }) => {
      if (text !== this.text) this.load(text);
      Object.assign(this, { replaced, imported, lastRun });
      this.changed();
    };
    take(saved.load(this.name));
    saved.follow(this.name, (entry) => entry.version && this.unsaved.hidden && take(entry));
    addEventListener("beforeunload", (event) => this.unsaved.hidden || event.preventDefault());
  }

  save() {
    const text = this.text === this.original ? undefined : this.text; // it then follows the book
    this.unsaved.hidden = saved.save(this.name, { text, replaced: this.replaced, imported: this.imported, lastRun: this.lastRun });
    this.unsaved.textContent = "This browser cannot save your work, so copy or download it before you leave the page.";
  }

  /** Put `text` in place of the reader's work, which is kept, so that one click brings it back. */
  replace(text, cause) {
    if (text === this.text) return;
    // The last notebook's text is still in its file, so the next one leaves the reader's own to Undo.
    const isSpare = cause === "import" && this.replaced && this.text === this.imported;
    if (this.text !== this.original && !isSpare) this.replaced = { text: this.text, cause };
    this.imported = cause === "import" ? text : undefined;
    this.lastRun = undefined;
    this.text = text;
    this.edited();
  }

  clear() {
    this.replace(this.original);
    this.replaced = this.imported = this.lastRun = undefined;
    this.edited();
  }

  edited() {
    if (this.replaced?.text === this.text) this.replaced = undefined;
    this.save();
    this.changed();
  }

  changed() {
    this.undo.hidden = !this.replaced;
    this.undo.textContent = `Undo the ${this.replaced?.cause}`;
    this.dispatchEvent(new Event("edited", { bubbles: true }));
  }
}

/** A subclass has `request()`, which says what to run, and `basis()`, all that its verdict rests on. */
export class Editor extends Answer {
  connectedCallback() {
    if (this.code) return;
    this.original = this.querySelector("pre").textContent.trimEnd();
    const hint = make("span", { className: "editor-hint editor-shortcuts", id: `${this.name}-keys` }, "Shift+Enter runs. Esc, then Tab, leaves.");
    this.runner = new Runner("Run", () => this.run());
    this.code = new Code(this.original, { label: `The code of ${this.name}`, hint: hint.id, onrun: () => this.run(), onchange: () => this.edited() });
    const reset = button("Reset", () => this.replace(this.original, "reset"));
    this.result = make("div", { className: "editor-result" });
    const { run, stop, bar, status } = this.runner;
    // Stop comes and goes, so it is the last button: no other can slide under the pointer.
    const buttons = make("div", { className: "editor-buttons" }, run, reset, this.undo, stop, bar, status, hint);
    this.replaceChildren(this.code.view.dom, this.code.keys(), buttons, this.unsaved, this.result);
    Object.assign(this, { role: "group", ariaLabel: `Editor of ${this.name}` });
    addEventListener("edited", () => this.review());
    this.restore();
  }

  get text() {
    return this.code.text;
  }

  set text(text) {
    this.code.text = text;
  }

  load(text) {
    this.code.load(text);
  }

  headline(verdict) {
    return headline(verdict);
  }

  /** After an edit anywhere in the page, show the last verdict only if it still holds. */
  review() {
    const { lastRun, runner } = this;
    if (runner.busy) return;
    if (!lastRun) {
      runner.say("");
      this.result.replaceChildren();
    } else if (lastRun.basis !== this.basis()) runner.say("Changed since the last run.");
    else if (runner.status.dataset.outcome !== lastRun.outcome) runner.say(`Last run: ${this.headline(lastRun)}`, lastRun.outcome);
  }

  async run() {
    const [request, basis] = [this.request(), this.basis()];
    if (!request) return;
    this.result.classList.add("editor-stale");
    const verdicts = await this.runner.ask(request);
    this.result.classList.remove("editor-stale");
    if (verdicts) this.show(verdicts[this.name], basis);
    else if (!this.runner.busy) this.result.replaceChildren();
  }

  show(verdict, basis) {
    const { outcome, points, line } = verdict;
    this.lastRun = { outcome, points, basis };
    this.save();
    this.result.replaceChildren(...details(verdict));
    if (basis !== this.basis()) return this.runner.say("Changed since the last run.");
    this.runner.say(this.headline(verdict), outcome);
    this.code.blame(line);
  }
}
