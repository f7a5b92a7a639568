// What the editors use of CodeMirror. The install bundles it into one file of the same name.

export { defaultKeymap, history, historyKeymap, indentLess, indentMore, indentWithTab, isolateHistory, undo } from "@codemirror/commands";
export { pythonLanguage } from "@codemirror/lang-python";
export { bracketMatching, indentOnInput, indentUnit, syntaxHighlighting } from "@codemirror/language";
export { EditorState, StateEffect, StateField } from "@codemirror/state";
export { Decoration, EditorView, keymap, lineNumbers } from "@codemirror/view";
export { classHighlighter } from "@lezer/highlight";
