// The offline page. Answers wait in the browser's storage until they are downloaded.
//
// Each answer has a storage key of its own, so two tabs never write over each other. A browser may give all local
// files one storage, so answers are filed by project: a page's classes and folders.

const COLUMNS = ["path", "label", "status", "chosen", "content"];
const BOX_COLUMNS = ["xmin", "ymin", "xmax", "ymax"];
const PROJECT = "libfs-project:";
const ANSWER = "libfs-answer:";
const POSITION = `libfs-position:${data.project.id}`;

const items = new Map(data.sections.flatMap((section) => section.items).map((item) => [item.id, item]));
// By an image's id: {id, path, box, content, chosen, answer, time}. A cleared answer stays as null, to outdate others.
const rows = new Map(data.earlier.map((row) => [row.id, row]));
const addedClasses = [];
let isDownloaded = true;

/** A browser may deny storage to local files, or have no room left. */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    showProblem("This browser does not keep your answers. Save them before you close or reload the page.");
  }
}

/** An earlier round, or this page before it was rebuilt: it has a folder and most classes in common with this one. */
function isSameWork(project) {
  const current = data.project;
  const common = project.classes.filter((name) => current.classes.includes(name)).length;
  const mostClasses = 2 * common > Math.min(project.classes.length, current.classes.length);
  const sharesFolder = project.folders.some((folder) => current.folders.includes(folder));
  return project.id === current.id || (mostClasses && sharesFolder);
}

function storedUnder(storage, prefix) {
  return Object.keys(storage).filter((key) => key.startsWith(prefix)).map((key) => JSON.parse(storage.getItem(key)));
}

function readStorage() {
  withStorage((storage) => {
    for (const project of storedUnder(storage, PROJECT).filter(isSameWork)) {
      for (const row of storedUnder(storage, `${ANSWER}${project.id}:`)) {
        if (row.time > (rows.get(row.id)?.time ?? -1)) rows.set(row.id, row);
      }
    }
  });
  const changed = [...items.values()].filter((item) => !sameAnswer(item.answer, rows.get(item.id)?.answer));
  for (const item of changed) item.answer = rows.get(item.id).answer;
  page.paint(changed);
  paintTotals();
}

function keep(images) {
  for (const { id, path, box, content, answer } of images) {
    const time = Math.max(Date.now(), (rows.get(id)?.time ?? 0) + 1);
    rows.set(id, { id, path, box, content, answer, chosen: rows.get(id)?.chosen ?? "libfs", time });
  }
  withStorage((storage) => {
    storage.setItem(PROJECT + data.project.id, JSON.stringify(data.project));
    for (const { id } of images) storage.setItem(`${ANSWER}${data.project.id}:${id}`, JSON.stringify(rows.get(id)));
  });
  isDownloaded = false;
  paintTotals();
}

const sectionsOf = (name) => data.sections.filter((section) => section.labels.includes(name));
const answeredRows = () => [...rows.values()].filter((row) => row.answer);
const earlierRows = () => answeredRows().filter((row) => !items.has(row.id));

function paintTotals() {
  const answered = answeredRows();
  const earlier = earlierRows().length;
  const shown = items.size < data.total ? `, chosen from ${number(data.total)}` : "";
  $("#summary").textContent = `${number(answered.length - earlier)} of ${counted(items.size, "image")} answered${shown}`;
  $("#saving").replaceChildren();
  if (earlier) {
    const forget = element("button", { className: "link", textContent: "Leave out", onclick: forgetEarlier });
    $("#saving").append(`and ${number(earlier)} from earlier pages`, forget);
  }
  Object.assign($("#save"), { textContent: `Save ${counted(answered.length, "answer")}`, disabled: !answered.length });

  const given = answered.flatMap((row) => row.answer.labels);
  const names = new Set([...page.classes.map(({ name }) => name), ...data.project.classes, ...addedClasses, ...given]);
  const totalOf = (name) => sectionsOf(name).reduce((sum, section) => sum + section.total, 0);
  const hint = "Go to the images that were predicted as this class";
  page.setClasses([...names].map((name) => ({ name, count: totalOf(name), hint })));
}

async function forgetEarlier() {
  const title = `Forget ${counted(earlierRows().length, "answer")} from earlier pages?`;
  const note = "They are for images that this page does not show. Files that you have saved stay as they are.";
  if (await ask({ title, note, action: "Forget them" })) keep(earlierRows().map((row) => ({ ...row, answer: null })));
}

function csvCell(text) {
  const isFormula = /^'*[=+\-@\t\r]/.test(text) && !/^[+-]?\d+(\.\d+)?$/.test(text);
  return `"${isFormula ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

/** A lone tag with a comma in it ends in a semicolon, so that it is not read as two. */
function labelCell(labels) {
  return labels.join(";") + (data.multiLabel && labels.length === 1 && labels[0].includes(",") ? ";" : "");
}

function download() {
  readStorage();
  const answered = answeredRows();
  if (!answered.length) return;
  const boxColumns = answered.some((row) => row.box) ? BOX_COLUMNS : [];
  const lines = answered.map(({ path, answer, chosen, content, box }) => {
    const corners = boxColumns.map((_, position) => String(box?.[position] ?? ""));
    return [path, labelCell(answer.labels), answer.status, chosen, content, ...corners].map(csvCell);
  });
  const text = [[...COLUMNS, ...boxColumns], ...lines].map((cells) => `${cells.join(",")}\n`).join("");
  const href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
  element("a", { href, download: "corrections.csv" }).click();
  isDownloaded = true;
  $("#saved h2").textContent = `Saved ${counted(answered.length, "answer")}`;
  $("#saved").showModal();
}

const page = new Page({
  picture: ({ picture }) => data.pictures[picture] && `data:image/jpeg;base64,${data.pictures[picture]}`,
  original: (item) => item.original,
  store: keep,
  addClass(name) {
    addedClasses.push(name);
    paintTotals();
  },
  openClass: (name) => page.moveTo(sectionsOf(name)[0]?.items[0]),
  moved: (item) => withStorage((storage) => storage.setItem(POSITION, item.id)),
  completed: () => page.say("Every image has an answer. Save them now."),
  keys: { "ctrl+s": download },
});

for (const section of data.sections) {
  section.title = section.labels.join(" + ") || "None of the classes";
  const shown = section.items.length < section.total ? `${number(section.items.length)} of ` : "";
  section.note = `${shown}${counted(section.total, "image")}, the least sure first`;
}
readStorage();
$("#intro").hidden = answeredRows().length > 0;
page.show({ sections: data.sections }, items.get(withStorage((storage) => storage.getItem(POSITION))));
$("#save").onclick = download;
window.addEventListener("storage", (event) => event.key?.startsWith(ANSWER) && readStorage());
window.addEventListener("beforeunload", (event) => isDownloaded || event.preventDefault());
