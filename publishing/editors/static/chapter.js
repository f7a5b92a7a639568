// Chapter 7's editors. Each kernel runs alone.

import { Editor } from "./editor.js";

customElements.define(
  "kernel-editor",
  class extends Editor {
    request = () => ({ cells: { [this.name]: this.text }, wanted: [this.name], seed: 0 });
    basis = () => this.text;
  },
);

document.querySelector(".editors-notice").textContent =
  "You can change this chapter's kernels here, and run them. Run checks a kernel in the simulator, " +
  "on small inputs of its own, and draws what it read. Try taking a mask away. The code and the " +
  "outputs around a kernel stay as they are. The first Run downloads Python from this site.";
