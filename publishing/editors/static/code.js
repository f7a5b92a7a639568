// CodeMirror, set up for Python, for the keyboard, and for a phone.

import * as cm from "./codemirror.js";
import { button, make } from "./parts.js";

const blame = cm.StateEffect.define();
const faultyLine = cm.StateField.define({
  create: () => cm.Decoration.none,
  update(marks, { docChanged, effects, state }) {
    const effect = effects.find((e) => e.is(blame));
    if (!effect) return docChanged ? cm.Decoration.none : marks;
    if (!effect.value || effect.value > state.doc.lines) return cm.Decoration.none;
    return cm.Decoration.set(cm.Decoration.line({ class: "editor-fault" }).range(state.doc.line(effect.value).from));
  },
  provide: (field) => cm.EditorView.decorations.from(field),
});

export class Code {
  constructor(doc, { label, hint, onrun, onchange }) {
    const run = () => (onrun(), true);
    let pointed = false;
    this.extensions = [
      cm.keymap.of([{ key: "Mod-Enter", run }, { key: "Shift-Enter", run }, cm.indentWithTab, ...cm.defaultKeymap, ...cm.historyKeymap]),
      [cm.pythonLanguage, cm.syntaxHighlighting(cm.classHighlighter), cm.indentUnit.of("    "), cm.indentOnInput()],
      [cm.history(), cm.lineNumbers(), cm.bracketMatching(), cm.EditorView.lineWrapping, faultyLine],
      cm.EditorView.contentAttributes.of({ "aria-label": label, "aria-describedby": hint, tabindex: "0" }),
      cm.EditorView.updateListener.of((update) => update.docChanged && onchange()),
      // Tab passes through an editor that it has just entered, and indents once the reader works there.
      cm.EditorView.domEventObservers({
        pointerdown: (event, view) => ((pointed = true), view.setTabFocusMode(false)),
        focus: (event, view) => pointed || view.setTabFocusMode(2 ** 31),
        blur: () => (pointed = false),
      }),
    ];
    this.view = new cm.EditorView();
    this.load(doc);
    // The theme takes "/" and the arrow keys for itself, in anything but a form's field.
    this.view.dom.addEventListener("keydown", (event) => event.stopPropagation());
  }

  /** Start afresh from `doc`. That is no edit, so Undo cannot go back past it. */
  load(doc) {
    this.view.setState(cm.EditorState.create({ doc, extensions: this.extensions }));
    // CodeMirror otherwise leaves out the lines that are off the screen, and a search would miss them.
    this.view.viewState.printing = true;
  }

  get text() {
    return this.view.state.doc.toString();
  }

  set text(insert) {
    if (insert === this.text) return;
    this.view.dispatch({ changes: { from: 0, to: this.view.state.doc.length, insert }, annotations: cm.isolateHistory.of("full") });
  }

  blame(line) {
    this.view.dispatch({ effects: blame.of(line) });
  }

  /** The keys that a phone's keyboard lacks, or hides on a second page. */
  keys() {
    const type = (text) => (view) => view.dispatch(view.state.replaceSelection(text), { userEvent: "input.type" });
    const commands = [["Indent", cm.indentMore], ["Outdent", cm.indentLess], ["Undo", cm.undo], ...[..."()[]:=_*+<>&"].map((c) => [c, type(c)])];
    const keys = commands.map(([label, command]) => button(label, () => (command(this.view), this.view.focus())));
    // The editor keeps the focus, and so the phone keeps its keyboard.
    return make("div", { className: "editor-keys", onmousedown: (event) => event.preventDefault() }, ...keys);
  }
}
