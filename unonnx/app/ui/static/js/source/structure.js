// The pane beside the source: the graph, and the modules as a list.

import { fileUrl, getJson } from "../api/http.js";
import { el } from "../dom.js";
import { load } from "../widgets/states.js";
import { moduleTree } from "./modules.js";

const GRAPH_FILE = "graph.json";

/** `onPlace` hears of the lines that the user picks in the graph. Null with nothing to show. */
export function structurePane({ id, files }, report, onPlace, signal) {
  const panes = new Map();
  let [graph, place] = [null, null];

  async function loadGraph() {
    const [document, { graphView }] = await Promise.all([
      getJson(fileUrl(id, GRAPH_FILE), signal),
      import("../graph/view.js"),
    ]);
    const onLines = (line, lastLine) => onPlace({ file: document.file, line, lastLine });
    const view = graphView(document, report, onLines);
    whenShown(view.element, () => {
      graph = { file: document.file, ...view };
      graph.start();
      if (place) follow(place);
    });
    return view.element;
  }

  function follow(picked) {
    place = picked;
    if (graph && place.line && place.file === graph.file) graph.showLine(place.line);
  }

  function open(title) {
    for (const [other, pane] of panes) pane.hidden = other !== title;
    for (const tab of tabs) tab.ariaPressed = String(tab.textContent === title);
  }

  // Bundles from before there was a graph have only the list.
  if (files.some(({ path }) => path === GRAPH_FILE)) {
    panes.set("Graph", el("div.graph-pane"));
    load(panes.get("Graph"), loadGraph, signal);
  }
  if (report.structure)
    panes.set("Modules", el("div.module-pane", moduleTree(id, report.structure)));
  if (!panes.size) return null;
  const titles = [...panes.keys()];
  const tabs = titles.map((title) => el("button", { onclick: () => open(title) }, title));
  open(titles[0]);
  return { element: el("div.structure", el("div.tabs", tabs), [...panes.values()]), follow };
}

function whenShown(element, start) {
  const observer = new ResizeObserver(() => {
    if (!element.clientWidth) return;
    observer.disconnect();
    start();
  });
  observer.observe(element);
}
