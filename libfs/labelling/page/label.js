// The live page. An answer shows at once, and waits in `unsent` until the server says that it is on disk.

const BUSY_MILLISECONDS = 200;
const IDLE_MILLISECONDS = 1000;
const ROUND = { kind: "round" };
const token = new URLSearchParams(location.search).get("token");

const items = new Map();
const unsent = new Map(); // answers by image id
const unsentClasses = new Set();
let state = null;
let hasEnded = false;
let wake = () => {};
let lastCall = Promise.resolve();
let lastOpening = null;

const address = (path, query) => `${path}?${new URLSearchParams({ token, ...query })}`;

async function post(path, body) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(address(path), options).catch(() => null);
  if (!response || response.status === 403) {
    throw new Error("libfs is not answering. If it has stopped, run the command again and use its new address.");
  }
  const reply = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(reply.error ?? "libfs could not do that. Its terminal may say why.");
  return reply;
}

/** Calls take turns, so that an older reply never arrives after a newer one. */
function inTurn(call) {
  const result = lastCall.then(call);
  lastCall = result.catch(() => {});
  return result;
}

function takeItem(fresh) {
  if (!items.has(fresh.id)) items.set(fresh.id, fresh);
  const item = items.get(fresh.id);
  if (!unsent.has(item.id)) item.answer = fresh.answer;
  if (!item.answer && !fresh.answer) page.setGuess(item, fresh);
  return item;
}

async function sync() {
  const sent = new Map(unsent);
  const classes = [...unsentClasses];
  const answers = [...sent].map(([id, answer]) => ({ id, answer }));
  state = await post("sync", { classes, answers, shown: page.items.map((item) => item.id) });
  for (const [id, answer] of sent) if (unsent.get(id) === answer) unsent.delete(id);
  for (const name of classes) unsentClasses.delete(name);
  page.paint(state.items.map(takeItem));
  if (state.refused) page.say(state.refused);
  showProblem(state.problem);
  paintState();
}

async function keepInSync() {
  while (!hasEnded) {
    const woken = new Promise((resolve) => (wake = resolve));
    try {
      await inTurn(sync);
      if (page.view.isWaiting) await open(page.view.request);
    } catch (error) {
      const waiting = unsent.size ? ` Not saved yet: ${counted(unsent.size, "answer")}.` : "";
      if (!hasEnded) showProblem(error.message + waiting);
    }
    const pause = state?.isLearning || page.view.isWaiting ? BUSY_MILLISECONDS : IDLE_MILLISECONDS;
    await Promise.race([woken, new Promise((resolve) => setTimeout(resolve, pause))]);
  }
}

// What the server says of the work

function paintState() {
  $("#saving").textContent = unsent.size ? "Saving…" : state?.answered ? "All saved" : "";
  if (!state) return;
  const reading = state.read < state.total ? ` · ${number(state.read)} read so far` : "";
  $("#summary").textContent = `${number(state.answered)} of ${counted(state.total, "image")} answered${reading}`;
  $("#search").hidden = !state.canSearch;
  Object.assign($("#show-none"), { textContent: `None of these: ${number(state.none)} ›`, hidden: !state.none });
  Object.assign($("#show-skip"), { textContent: `Skipped: ${number(state.skipped)} ›`, hidden: !state.skipped });

  const added = [...unsentClasses].filter((name) => !state.classes.some((known) => known.name === name));
  const classes = [...state.classes, ...added.map((name) => ({ name, count: 0 }))];
  page.setClasses(classes.map((entry) => ({ ...entry, hint: "See its labelled images, rename it or merge it" })));

  const { estimate, check } = state;
  $("#accuracy").replaceChildren();
  if (estimate) {
    const [accuracy, low] = [estimate.accuracy, estimate.low].map((value) => percent(Math.min(value, 99)));
    const range = `likely ${low} to ${percent(estimate.high)}, by its own confidence`;
    const note = estimate.isRough ? "only a rough idea, until each class has a few labels" : range;
    $("#accuracy").append(element("b", {}, accuracy), "right on the rest", element("small", {}, note));
  }
  $("#advice").textContent = state.advice;
  $("#check-result").textContent = check?.total
    ? `Checked at ${counted(check.labels, "label")}: ${check.right} of ${check.total} right, so ${percent(check.low)} to ` +
      `${percent(check.high)} with 95% confidence.${check.skipped ? ` That leaves out ${check.skipped} skipped.` : ""}`
    : "";
  $("#check").hidden = !state.canCheck;
  if (state.finishing) {
    $("#finish-report").textContent = state.finishing.step;
    Object.assign($("#finishing progress"), { max: state.total, value: state.finishing.done });
  }
}

// Views

function headingFor(request) {
  const back = { "‹ Back": () => open(ROUND) };
  const { kind, text } = request;
  if (kind === "round") {
    const buttons = { "Other images": () => open({ kind: "round", fresh: true }) };
    return { title: "Most worth labelling", note: "The next ones follow when these are answered", buttons };
  }
  if (kind === "class") {
    const buttons = { ...back, "Rename or merge…": () => rename(text) };
    if (state.canSearch) buttons["Find more"] = () => open({ kind: "search", text });
    if (!state.classes.find(({ name }) => name === text)?.count) buttons.Remove = () => changeClass(text, null);
    return { title: `Labelled as ${text}`, note: "The latest first", buttons };
  }
  const among = "Among the images without an answer, the closest first";
  const headings = {
    search: { title: `Images of “${text}”`, note: among },
    like: { title: `More like ${text}`, note: among },
    check: { title: "Random check", note: "The guesses are hidden, so that they cannot sway you" },
    none: { title: "None of these" },
    skip: { title: "Skipped" },
  };
  return { ...headings[kind], buttons: back };
}

async function open(request, currentId) {
  const opening = (lastOpening = Symbol());
  const { fresh, ...lasting } = request;
  // Until the images come, keys must not answer for those that are about to go.
  const message = { round: "Choosing images…", search: "Searching…" }[request.kind] ?? "Loading…";
  if (!page.view.isWaiting) page.show({ sections: [], message });
  const placeholder = page.view;
  try {
    await inTurn(sync);
    const found = await post("view", request);
    if (opening !== lastOpening || page.view !== placeholder) return;
    const section = { ...headingFor(request), items: found.items.map(takeItem) };
    const view = { request: lasting, sections: found.isWaiting ? [] : [section], message: found.message };
    page.show({ ...view, isWaiting: found.isWaiting }, section.items.find((item) => item.id === currentId));
    for (const item of section.items.slice(0, 12)) element("img", { src: page.host.picture(item, "large") });
  } catch (error) {
    if (opening !== lastOpening || page.view !== placeholder) return;
    page.show({ request: ROUND, sections: [], message: error.message, isWaiting: true });
    page.say(error.message);
  }
}

async function rename(name) {
  const note = "Give the name of another class to merge the two.";
  const newName = cleanName((await ask({ title: `Rename ${name}`, note, action: "Rename", text: name })) ?? "");
  if (!newName || newName === name) return;
  const merge = { title: `Merge ${name} into ${newName}?`, note: "This cannot be undone.", action: "Merge" };
  if (state.classes.some((known) => known.name === newName) && !(await ask(merge))) return;
  await changeClass(name, newName);
}

async function changeClass(name, newName) {
  try {
    await inTurn(sync);
    await inTurn(() => post("rename", { name, new_name: newName }));
    page.forgetHistory(); // it would bring the old name back
    await open(newName ? { kind: "class", text: newName } : ROUND);
  } catch (error) {
    page.say(error.message);
  }
}

function focusSearch() {
  $("#search input").focus();
  $("#search input").select();
}

function openSimilar() {
  if (page.current) open({ kind: "like", image: page.current.id, text: fileName(page.current) });
}

async function finish() {
  const [plan, bar, report] = ["#finish-plan", "#finishing progress", "#finish-report"].map((selector) => $(selector));
  [plan.hidden, bar.hidden] = [true, false];
  report.textContent = "Fitting the model…";
  try {
    await inTurn(sync);
    const { lines } = await post("finish", { sort: $("#sort").checked });
    hasEnded = true;
    await lastCall;
    showProblem("");
    $("#finishing h2").textContent = "Done";
    report.textContent = [...lines, "", "You can close this page. To label more, run the same command again."].join("\n");
  } catch (error) {
    await lastCall;
    plan.hidden = false;
    report.textContent = error.message;
  }
  bar.hidden = true;
}

const page = new Page({
  picture: (item, size) => address(`picture/${item.id}`, { size }),
  store(changed) {
    for (const item of changed) unsent.set(item.id, item.answer);
    paintState();
    wake();
  },
  addClass(name) {
    unsentClasses.add(name);
    paintState();
    wake();
  },
  openClass: (name) => open({ kind: "class", text: name }),
  moved: (item) => history.replaceState({ request: page.view.request, currentId: item.id }, ""),
  completed() {
    const goesOn = !["class", "none", "skip"].includes(page.view.request.kind);
    if (goesOn) {
      $("#intro").hidden = true;
      open(ROUND);
    }
    return goesOn;
  },
  keys: { m: openSimilar, "/": focusSearch },
});

$("#like").onclick = openSimilar;
$("#check").onclick = () => open({ kind: "check" });
$("#show-none").onclick = () => open({ kind: "none" });
$("#show-skip").onclick = () => open({ kind: "skip" });
$("#search").onsubmit = (event) => {
  event.preventDefault();
  const text = $("#search input").value.trim();
  $("#search input").blur();
  open(text ? { kind: "search", text } : ROUND);
};
$("#search input").addEventListener("keydown", (event) => event.key === "Escape" && event.target.blur());
$("#finish").onclick = () => $("#finishing").showModal();
$("#keep-labelling").onclick = () => $("#finishing").close();
$("#start-finish").onclick = finish;
$("#finishing").addEventListener("cancel", (event) => $("#finish-plan").hidden && event.preventDefault());
window.addEventListener("beforeunload", (event) => unsent.size && event.preventDefault());

$("#intro").hidden = data.hasAnswers;
open(history.state?.request ?? ROUND, history.state?.currentId).then(keepInSync);
