"use strict";
// Names and labels reach the page through textContent and value only, so they stay text.
const data = JSON.parse(document.getElementById("data").textContent);
const saveButton = document.getElementById("save");
const storageKey = `libfs-review-${data.id}`;
const cards = [];
const rows = new Map();
const decisions = new Map();
let unsaved = false;

function make(tag, text, parent) {
  const element = document.createElement(tag);
  element.textContent = text;
  parent.append(element);
  return element;
}

function shorten(label) {
  return label.split("/").at(-1) || label;
}

function paint(card) {
  const row = rows.get(card);
  const label = decisions.get(row.path);
  const typed = label !== undefined && label !== row.guess && label !== row.runner_up;
  card.className = label === undefined ? "" : label === row.guess ? "confirmed" : "corrected";
  card.querySelector(".confirm").classList.toggle("chosen", label === row.guess);
  card.querySelector(".second").classList.toggle("chosen", label === row.runner_up);
  card.querySelector("input").classList.toggle("chosen", typed);
  card.querySelector("input").value = typed ? label : "";
  saveButton.textContent = `Save ${decisions.size} label${decisions.size === 1 ? "" : "s"}`;
  saveButton.disabled = decisions.size === 0;
}

function offerClass(label) {
  const list = document.getElementById("classes");
  if (![...list.options].some((option) => option.value === label)) list.append(new Option("", label));
}

function decide(card, label) {
  if (label) {
    decisions.set(rows.get(card).path, label);
    offerClass(label);
  } else {
    decisions.delete(rows.get(card).path);
  }
  unsaved = decisions.size > 0;
  paint(card);
  try {
    localStorage.setItem(storageKey, JSON.stringify([...decisions]));
  } catch {
    // Without storage, the warning on leaving the page still protects the work.
  }
}

function toggle(card, label) {
  decide(card, decisions.get(rows.get(card).path) === label ? null : label);
  card.focus();
}

function addCard(row, parent) {
  const card = document.getElementById("card").content.firstElementChild.cloneNode(true);
  const part = (selector) => card.querySelector(selector);
  for (const [selector, number] of [[".image", row.image], [".example", row.example]]) {
    if (data.thumbnails[number]) part(selector).src = `data:image/jpeg;base64,${data.thumbnails[number]}`;
  }
  part("figure").hidden = !row.nearest_label;
  part("figure").title = row.nearest;
  part("figcaption span").textContent = shorten(row.nearest_label);
  part(".confidence").textContent = `${Math.round(100 * row.confidence)}%`;
  part(".name").textContent = row.path.split(/[\\/]/).at(-1);
  part(".name").title = part(".image").title = row.path;
  for (const [selector, mark, label] of [[".confirm", "✓", row.guess], [".second", "2:", row.runner_up]]) {
    Object.assign(part(selector), { textContent: `${mark} ${shorten(label)}`, title: label, hidden: !label });
    part(selector).onclick = () => toggle(card, label);
  }
  part("input").onfocus = () => part("input").setAttribute("list", "classes");
  part("input").onchange = () => decide(card, part("input").value.trim());
  rows.set(card, row);
  cards.push(card);
  parent.append(card);
  paint(card);
}

function cell(text) {
  const formula = /^'*[=+\-@\t\r]/.test(text) && !/^[+-]?\d+(\.\d+)?$/.test(text);
  return `"${(formula ? "'" : "") + text.replaceAll('"', '""')}"`;
}

function save() {
  if (!decisions.size) return;
  const marks = new Map([...rows.values()].map((row) => [row.path, row.content]));
  const lines = ["path,label,content"];
  for (const [path, label] of decisions) lines.push([path, label, marks.get(path)].map(cell).join(","));
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([`\ufeff${lines.join("\n")}\n`], { type: "text/csv" }));
  link.download = "corrections.csv";
  link.click();
  unsaved = false;
}

function step(card, by) {
  (cards[cards.indexOf(card) + by] ?? card).focus();
}

function stepRow(card, direction) {
  const ahead = direction > 0 ? cards.slice(cards.indexOf(card)) : cards.slice(0, cards.indexOf(card)).reverse();
  const top = ahead.find((other) => other.offsetTop !== card.offsetTop)?.offsetTop;
  const gap = (other) => Math.abs(other.offsetLeft - card.offsetLeft);
  ahead.filter((other) => other.offsetTop === top).sort((a, b) => gap(a) - gap(b))[0]?.focus();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const card = event.target.closest("article");
  const key = event.key.toLowerCase();
  const settle = (label) => label && (decide(card, label), step(card, 1));
  let actions = { s: save, arrowright: () => cards[0].focus() };
  if (event.target.matches("input")) {
    actions = { enter: () => settle(event.target.value.trim()), escape: () => (paint(card), card.focus()) };
  } else if (card) {
    actions = {
      s: save,
      arrowright: () => step(card, 1),
      arrowleft: () => step(card, -1),
      arrowdown: () => stepRow(card, 1),
      arrowup: () => stepRow(card, -1),
      enter: () => settle(rows.get(card).guess),
      2: () => settle(rows.get(card).runner_up),
      e: () => card.querySelector("input").select(),
      u: () => decide(card, null),
    };
  }
  if (Object.hasOwn(actions, key)) {
    event.preventDefault();
    actions[key]();
  }
}

try {
  for (const [path, label] of JSON.parse(localStorage.getItem(storageKey)) ?? []) decisions.set(path, label);
} catch {
  // A browser may deny storage to local files.
}
document.getElementById("classes").append(...data.classes.map((label) => new Option("", label)));
data.sections.forEach((section, number) => {
  const name = section.label || "Unknown";
  const area = make("section", "", document.querySelector("main"));
  area.id = `class-${number}`;
  make("small", `${section.rows.length} of ${section.total.toLocaleString("en")} shown`, make("h2", name, area));
  const link = make("a", name, document.querySelector("nav"));
  link.href = `#${area.id}`;
  make("small", section.total.toLocaleString("en"), link);
  const grid = make("div", "", area);
  grid.className = "cards";
  section.rows.forEach((row) => addCard(row, grid));
  link.onclick = () => setTimeout(() => grid.firstChild.focus({ preventScroll: true }));
});
const links = [...document.querySelectorAll("nav a")];
document.querySelector("nav").append(...links.sort((a, b) => a.firstChild.data.localeCompare(b.firstChild.data)));
document.getElementById("summary").textContent =
  `${cards.length.toLocaleString("en")} of ${data.total.toLocaleString("en")} predictions, least confident first`;
saveButton.onclick = save;
document.addEventListener("keydown", onKey);
window.addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
cards[0].focus({ preventScroll: true });
