// Shows the list of tables, and one table's details. Text from the account only ever becomes text nodes.
"use strict";

const PAGE_ROWS = 20;
const BOX = { width: 184, height: 44, columnStep: 220, rowStep: 56, letters: 22 };
const LINK_PREFIX = "#table=";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const [periodStart, madeAt] = data.period;
const tablesByName = new Map(data.tables.map((table) => [table.name, table]));
const dialog = byId("detail");

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter(Boolean));
  return element;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const count = (number) => number.toLocaleString("en-US");
const date = (seconds) => new Date(seconds * 1000).toISOString().slice(0, 16).replace("T", " ") + " UTC";
const title = (label) => label[0].toUpperCase() + label.slice(1).replaceAll("_", " ");
const orDash = (value, format) => (value === undefined ? "–" : format(value));
const address = (table) => LINK_PREFIX + encodeURIComponent(table.name);
const link = (table) => html("a", { class: "name", href: address(table) }, table.name);
const findingTags = (table) => (table.findings ?? []).map((kind) =>
  html("span", { class: kind === table.urgent ? "tag urgent" : "tag" }, title(kind)));

function size(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  const power = Math.floor(Math.log2(bytes) / 10);
  return `${(bytes / 1024 ** power).toFixed(1)} ${"KMGTPE"[power - 1]}iB`;
}

function usd(amount) {
  if (amount === 0) return "$0";
  if (amount < 0.005) return "<$0.01";
  return amount < 99.995 ? `$${amount.toFixed(2)}` : `$${count(Math.round(amount))}`;
}

function age(seconds) {
  const minutes = Math.floor((madeAt - seconds) / 60);
  if (minutes < -1) return date(seconds).slice(0, 10);
  if (minutes < 1) return "just now";
  if (minutes < 120) return `${minutes} min ago`;
  if (minutes < 2880) return `${Math.floor(minutes / 60)} h ago`;
  return `${count(Math.floor(minutes / 1440))} days ago`;
}

// The list

const ORDERS = {
  spend: (a, b) => (b.usd ?? -1) - (a.usd ?? -1),
  size: (a, b) => (b.bytes ?? -1) - (a.bytes ?? -1),
  age: (a, b) => (a.changed ?? Number.MAX_VALUE) - (b.changed ?? Number.MAX_VALUE),
  name: () => 0,
};
let matches = [];

function search() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const isMatch = (table) => {
    const text = [table.name, table.kind, ...(table.findings ?? [])].join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  };
  matches = data.tables.slice(0, data.listed).filter(isMatch).sort(ORDERS[byId("order").value]);
  byId("rows").replaceChildren();
  addRows(PAGE_ROWS);
}

function addRows(limit) {
  const rows = byId("rows");
  const added = matches.slice(rows.children.length, rows.children.length + limit).map(row);
  rows.append(...added);
  byId("more").hidden = rows.children.length === matches.length;
  byId("matches").textContent = matches.length
    ? `${count(rows.children.length)} of ${count(matches.length)}`
    : "No table matches.";
  return added;
}

function row(table) {
  return html("tr", {},
    html("td", {}, link(table), findingTags(table)),
    html("td", { class: "quiet unbroken optional" }, table.kind),
    html("td", { class: "number optional" }, orDash(table.rows, count)),
    html("td", { class: "number optional" }, orDash(table.bytes, size)),
    html("td", { class: "number" }, orDash(table.changed, age)),
    html("td", { class: "number" }, orDash(table.usd, usd)));
}

// One table

function openTable(name) {
  const table = tablesByName.get(name) ?? { name };
  const section = (heading, ...content) => (content[0] ? [html("h3", {}, heading), ...content] : []);
  const parts = [
    html("p", { class: "tags quiet" }, table.kind ?? "It is not in the catalog, or not in scope.", findingTags(table)),
    table.kind && table.kind !== "view" && numbers(table),
    ...(table.absent ?? []).map(advice),
    ...section("Volume", table.volume && volume(table)),
    ...section("Lineage", ...lineage(table)),
    ...section("Findings", copiesFrom("findings", name)),
    ...section("Recent changes", copiesFrom("changes", name)),
  ];
  byId("detail-heading").textContent = name;
  byId("detail-body").replaceChildren(...parts.filter(Boolean));
  if (!dialog.open) dialog.showModal();
  byId("detail-heading").focus();
  history.replaceState(null, "", address(table));

  // On a narrow screen the graph scrolls, and starts at the table itself.
  const graph = dialog.querySelector(".graph");
  const own = graph?.querySelector(".own rect");
  if (own) graph.scrollLeft = own.x.baseVal.value + (BOX.width - graph.clientWidth) / 2 + 14;
}

function numbers(table) {
  const tile = (label, value, note) =>
    html("div", { class: "card" }, html("small", {}, label), html("b", {}, value), html("small", {}, note));
  const files = table.files !== undefined && `${count(table.files)} ${table.files === 1 ? "file" : "files"}`;
  return html("div", { class: "tiles" },
    tile("Rows", orDash(table.rows, count)),
    tile("Size", orDash(table.bytes, size), files),
    tile("Data changed", orDash(table.changed, age), table.changed && date(table.changed)),
    tile("Spend on reading it", orDash(table.usd, usd)));
}

function advice(reason) {
  const parts = data.advice[reason].split("`").map((part, place) => (place % 2 ? html("code", {}, part) : part));
  return html("p", { class: "quiet" }, "A number is absent because ", parts, ".");
}

function volume(table) {
  const { low, high, levels } = table.volume;
  const format = table.rows === undefined ? size : (rows) => `${count(rows)} rows`;
  const range = low === high ? `Steady at ${format(low)}` : `Between ${format(low)} and ${format(high)}`;
  const steps = [...levels].map((level, place) => {
    if (level === " ") return "";
    const point = `${place} ${low === high ? 18 : 35 - parseInt(level, 36)}`;
    return place === 0 || levels[place - 1] === " " ? `M${point}h0` : `L${point}`;
  });
  const frame = { viewBox: `0 0 ${levels.length - 1} 35`, preserveAspectRatio: "none" };
  return html("div", { class: "card" },
    range,
    svg("svg", { class: "volume", "aria-hidden": "true", ...frame }, svg("path", { d: steps.join("") })),
    html("div", { class: "controls" }, [periodStart, madeAt].map((at) => html("small", {}, date(at).slice(0, 10)))));
}

function lineage(table) {
  if (!table.graph) return [html("p", { class: "quiet" }, "No view or query is known to feed it, or to feed another table from it.")];
  return [
    html("div", { class: "card graph" }, drawGraph(table.graph)),
    table.graph.cut && html("p", { class: "quiet" }, "The drawing has no room for every neighbour. ", html("code", {}, "athena-agent show lineage"), " lists all."),
    neighbours("Fed by", table.up),
    neighbours("Feeds", table.down),
  ];
}

function neighbours(label, [total, first] = [0, []]) {
  const links = first.flatMap((index, place) => [place > 0 && ", ", link(data.tables[index])]);
  const rest = total > first.length && ` and ${count(total - first.length)} more`;
  return total > 0 && html("p", { class: "quiet" }, html("b", {}, `${label}: `), links, rest);
}

function drawGraph(graph) {
  const { columns, rows, arrows } = data.layouts[graph.layout];
  const left = columns.map((column) => 2 + (column - Math.min(...columns)) * BOX.columnStep);
  const top = rows.map((tenths) => 2 + (tenths / 10) * BOX.rowStep);
  const arrow = ([tail, head]) => {
    const from = { x: left[tail] + BOX.width, y: top[tail] + BOX.height / 2 };
    const to = { x: left[head] - 2, y: top[head] + BOX.height / 2 };
    const bend = (from.x + to.x - 6) / 2;
    return svg("path", { d: `M${from.x} ${from.y}C${bend} ${from.y} ${bend} ${to.y} ${to.x - 6} ${to.y}h6m-5 -4l5 4l-5 4` });
  };
  const boxes = graph.boxes.map((index, place) => drawBox(data.tables[index], left[place], top[place], place === 0));
  const extent = { width: Math.max(...left) + BOX.width + 2, height: Math.max(...top) + BOX.height + 2 };
  return svg("svg", { ...extent, role: "group", "aria-label": "Lineage, two steps each way" }, arrows.map(arrow), boxes);
}

function drawBox(table, x, y, isOwn) {
  const clipped = (text) => ([...text].length > BOX.letters ? [...text].slice(0, BOX.letters - 1).join("") + "…" : text);
  const dot = table.name.lastIndexOf(".");
  const note = table.urgent ? title(table.urgent) : table.changed ? age(table.changed) : table.kind;
  const flag = table.urgent ? "flagged" : "";
  return svg(isOwn ? "g" : "a", isOwn ? { class: `own ${flag}` } : { class: flag, href: address(table) },
    svg("title", {}, table.name),
    svg("rect", { x, y, width: BOX.width, height: BOX.height, rx: 8 }),
    // A nested picture cuts off wide letters at the edge of the box.
    svg("svg", { x: x + 10, y, width: BOX.width - 14, height: BOX.height },
      svg("text", { y: 17, class: "quiet" }, [clipped(table.name.slice(0, dot)), note].filter(Boolean).join(" · ")),
      svg("text", { y: 34 }, clipped(table.name.slice(dot + 1)))));
}

function copiesFrom(section, name) {
  const articles = [...byId(section).querySelectorAll("article")].filter((article) => article.dataset.table === name);
  return articles.length > 0 && html("div", { class: "card entries" }, articles.map((article) => article.cloneNode(true)));
}

// Events

function follow(target) {
  const isTable = target.startsWith(LINK_PREFIX);
  if (isTable) openTable(new URLSearchParams(target.slice(1)).get("table"));
  return isTable;
}

document.addEventListener("click", (event) => {
  if (follow(event.target.closest("a")?.getAttribute("href") ?? "")) event.preventDefault();
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !dialog.open && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").focus();
  }
});
window.addEventListener("hashchange", () => follow(location.hash));
dialog.addEventListener("close", () => dialog.open || history.replaceState(null, "", "#"));
byId("close").addEventListener("click", () => dialog.close());
byId("search").addEventListener("input", search);
byId("search").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && matches.length > 0) openTable(matches[0].name);
});
byId("order").addEventListener("change", search);
byId("more").addEventListener("click", () => addRows(5 * PAGE_ROWS)[0].querySelector("a").focus());

byId("browser").hidden = false;
search();
follow(location.hash);
