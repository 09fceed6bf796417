// Draws the tree from the page's data, a node's children only when it is opened.
"use strict";
const AT_ONCE = 100; // children, or search results, drawn before a button offers more
const OPEN_NODES = 60; // the tree starts with as many levels open as show at most this many

const data = JSON.parse(document.getElementById("tree-data").textContent);
const { parents, parts, titles = [], ids = [], links = [], sets, trained, sums } = data;
const children = new Map();
function link(child, parent) {
  if (!children.has(parent)) children.set(parent, []);
  children.get(parent).push(child);
}
parents.forEach((parent, child) => link(child, parent));
links.forEach(([child, parent]) => link(child, parent));

const count = (rows) => Math.round(rows).toLocaleString("en-US");
const percent = (part, whole) => (whole ? `${((100 * part) / whole).toFixed(1)}%` : "–");

// Each column is a heading and a cell of a node's sums. The last one is also drawn as a bar.
const SET_COLUMNS = [
  ["Rows scored", (rows) => count(rows)],
  ["Predicted", (_, chosen) => count(chosen)],
  ["Precision", (_, chosen, right) => percent(right, chosen)],
  ["Recall", (rows, _, right) => percent(right, rows)],
  ["F1", (rows, chosen, right) => percent(2 * right, rows + chosen)],
];
const PATH_COLUMNS = [
  ["Rows scored", (rows) => count(rows)],
  ["Missed", (_, missed) => count(missed)],
  ["Errors", (_, __, errors) => count(errors)],
  ["Error rate", (rows, _, errors) => percent(errors, rows)],
];
const columns = !sums ? [] : sets ? SET_COLUMNS : PATH_COLUMNS;

function add(parent, tag, className = "", text = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.className = className;
  element.textContent = text;
  return element;
}

function ancestors(node) {
  const above = [];
  while ((node = parents[node]) > 0) above.unshift(titles[node] || parts[node]);
  return above.join(" > ");
}

function drawLine(line, node, level, withAncestors) {
  const name = add(line, "span", "name", titles[node] || parts[node]);
  name.style.setProperty("--level", level);
  const code = titles[node] ? parts[node] : ids[node];
  if (code) add(name, "small", "", ` ${code}`);
  if (!trained[node]) add(name, "small", "", " (no training rows)");
  if (withAncestors) add(name, "small", "above", ancestors(node));
  add(line, "span", "", count(trained[node]));
  for (const [, cell] of columns) add(line, "span", "", cell(...sums.map((each) => each[node])));
  if (sums) {
    const share = parseFloat(line.lastChild.textContent) || 0;
    add(add(line, "span", "bar"), "i").style.width = `${share}%`;
  }
}

function drawNodes(parent, nodes, level, openLevels, withAncestors) {
  for (const node of nodes.slice(0, AT_ONCE)) {
    if (!children.has(node)) {
      drawLine(add(parent, "div", "line"), node, level, withAncestors);
      continue;
    }
    const details = add(parent, "details");
    drawLine(add(details, "summary", "line"), node, level, withAncestors);
    const fill = () => {
      if (details.children.length > 1) return;
      drawNodes(details, children.get(node), level + 1, openLevels, false);
    };
    details.addEventListener("toggle", fill);
    if (level < openLevels) {
      fill();
      details.open = true;
    }
  }
  if (nodes.length > AT_ONCE) {
    const more = add(parent, "button", "more", `Show more (${count(nodes.length - AT_ONCE)} left)`);
    more.style.setProperty("--level", level);
    more.addEventListener("click", () => {
      more.remove();
      drawNodes(parent, nodes.slice(AT_ONCE), level, openLevels, withAncestors);
    });
  }
}

function levelsThatFit() {
  let level = children.get(0);
  for (let levels = 0, shown = level.length; ; levels++) {
    level = level.flatMap((node) => children.get(node) ?? []);
    shown += level.length;
    if (!level.length || shown > OPEN_NODES) return levels;
  }
}

// Case and accents are ignored, and every word must occur. Nodes with most rows come first.
const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
let searched;
function matches(words) {
  searched ??= parts.map((part, node) => folded([part, titles[node], ids[node]].join(" ")));
  const found = [];
  for (let node = 1; node < searched.length; node++) {
    if (words.every((word) => searched[node].includes(word))) found.push(node);
  }
  return found.sort((first, second) => trained[second] - trained[first]);
}

const search = document.getElementById("search");
function draw() {
  const tree = document.getElementById("nodes");
  tree.replaceChildren();
  tree.classList.toggle("sets", sets);
  const heading = add(tree, "div", "line heading");
  add(heading, "span", "name", "Node");
  for (const [name] of [["Training rows"], ...columns]) add(heading, "span", "", name);
  if (sums) add(heading, "span", "bar");
  const words = folded(search.value).split(/\s+/).filter(Boolean);
  const nodes = words.length ? matches(words) : children.get(0);
  drawNodes(tree, nodes, 0, words.length ? 0 : levelsThatFit(), words.length > 0);
  document.getElementById("found").textContent = words.length ? `${count(nodes.length)} found` : "";
}
search.addEventListener("input", draw);
draw();
