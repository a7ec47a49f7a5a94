// Shows images, takes answers and undoes them. It does not know where images come from, or where answers go.
//
// An item is {id, path, box, guess, confidence, runnerUp, example, answer}.
//   guess   a list of classes; an empty list guesses "none of these", and null is no guess
//   answer  {status: "label" | "none" | "skip", labels}, or null
// A view is {sections: [{title, note, items, buttons}], message}.

const CLASS_KEYS = "1234567890BCDFGHIJKLOPQTVWXYZ"; // the other letters are commands
const NONE = { status: "none", labels: [] };
const SKIP = { status: "skip", labels: [] };
// A guess this new may not be the one that the person has read.
const READING_MILLISECONDS = 600;
const MOST_CONFIRMED_UNASKED = 24; // about a screenful

const answerFor = (labels) => (labels.length ? { status: "label", labels: [...labels].sort() } : NONE);
const sameAnswer = (a, b) => a?.status === b?.status && JSON.stringify(a?.labels) === JSON.stringify(b?.labels);
const wording = (answer) => ({ none: "none of these", skip: "skipped" })[answer.status] ?? answer.labels.join(" + ");
const fileName = (item) => item.path.split(/[\\/]/).at(-1);

class Page {
  classes = [];
  view = { sections: [] };
  items = [];
  cards = new Map();
  current = null;
  selected = new Set();
  history = [];

  /**
   * The host has picture(item, size), store(items), addClass(name) and openClass(name). It may have
   * original(item), moved(item), completed() and keys, which are further commands by their key.
   */
  constructor(host) {
    this.host = host;
    const buttons = {
      "#confirm": () => this.confirm(),
      "#runner-up": () => this.takeRunnerUp(),
      "#none": () => this.answerTargets(NONE),
      "#skip": () => this.answerTargets(SKIP),
      "#type": () => this.typeClass(),
      "#clear": () => this.clear(),
      "#enlarge": () => this.toggleZoom(),
    };
    for (const [selector, action] of Object.entries(buttons)) $(selector).onclick = this.onSingleClick(action);
    $("#undo").onclick = () => this.undo();
    $("#zoom").onclick = () => this.toggleZoom();
    $("#add-class").onclick = () => this.askForClass();
    $("#help").onclick = $("#close-intro").onclick = () => ($("#intro").hidden = !$("#intro").hidden);
    document.addEventListener("keydown", (event) => this.onKey(event));
    // After a click, Enter must confirm the current image, and not press that button again.
    document.addEventListener("click", (event) => event.detail && !event.target.closest("form") && this.focus());
    document.addEventListener("close", () => this.focus(), true);
  }

  /** The first click moves on, so the second of a double click would answer for an image that nobody saw. */
  onSingleClick(action) {
    return (event) => event.detail > 1 || action();
  }

  // Showing

  /** Each class is {name, count, hint, needy}. */
  setClasses(classes) {
    if (JSON.stringify(classes) === JSON.stringify(this.classes)) return;
    const sameNames = classes.length === this.classes.length && classes.every((entry, i) => entry.name === this.classes[i].name);
    this.classes = classes;
    if (!sameNames) $("#classes").replaceChildren(...classes.map(({ name }, position) => this.classRow(name, position)));
    classes.forEach(({ count, hint, needy }, position) => {
      const row = $("#classes").children[position];
      row.classList.toggle("needy", Boolean(needy));
      Object.assign($(".count", row), { textContent: `${number(count)} ›`, title: hint });
    });
    this.paintStage();
  }

  classRow(name, position) {
    const key = element("kbd", { textContent: CLASS_KEYS[position] ?? "" });
    const onclick = this.onSingleClick(() => this.giveClass(name));
    const choose = element("button", { className: "choose", onclick }, key, element("span", { textContent: name }));
    const count = element("button", { className: "count", onclick: () => this.host.openClass(name) });
    return element("li", {}, choose, count);
  }

  show(view, current) {
    this.view = view;
    this.items = view.sections.flatMap((section) => section.items);
    this.cards = new Map(this.items.map((item) => [item, this.card(item)]));
    this.selected.clear();
    const message = element("p", { className: "message", textContent: view.message ?? "", hidden: !view.message });
    $("#view").replaceChildren(...view.sections.map((section) => this.section(section)), message);
    $("main").scrollTop = 0;
    this.current = null;
    this.moveTo(current ?? this.items.find((item) => !item.answer) ?? this.items[0]);
    this.paint(this.items);
  }

  section(section) {
    const title = element("h2", { textContent: section.title }, element("small", { textContent: section.note ?? "" }));
    const buttons = Object.entries(section.buttons ?? {}).map(([textContent, onclick]) =>
      element("button", { textContent, onclick }),
    );
    section.confirmAll = element("button", { onclick: this.onSingleClick(() => this.confirmAll(section)) });
    const heading = element("div", { className: "heading" }, title, ...buttons, section.confirmAll);
    const cards = element("div", { className: "cards" }, ...section.items.map((item) => this.cards.get(item)));
    return element("section", {}, heading, cards);
  }

  card(item) {
    const card = $("#card").content.firstElementChild.cloneNode(true);
    const picture = this.host.picture(item, "small");
    if (picture) $("img", card).src = picture;
    $("img", card).title = item.path;
    $("img", card).ondblclick = () => this.toggleZoom();
    card.onclick = (event) => {
      if (event.shiftKey) return this.selectUpTo(item);
      if (event.ctrlKey || event.metaKey || event.target.matches("input")) return this.toggleSelected(item);
      if (!this.selected.has(item)) this.select([]);
      this.moveTo(item);
      if (event.target.closest(".caption") && event.detail < 2) this.confirmItems([item], { advance: false });
    };
    return card;
  }

  /** Brings the page up to date with these items, which need not be in the view. */
  paint(items) {
    for (const item of items) if (this.cards.has(item)) this.paintCard(item);
    for (const section of this.view.sections) {
      const open = section.items.filter((item) => !item.answer && item.guess).length;
      Object.assign(section.confirmAll, { textContent: `Confirm ${open === 1 ? "the last" : `all ${open}`}`, hidden: !open });
    }
    this.paintStage();
  }

  paintCard(item) {
    const { answer, guess } = item;
    const card = this.cards.get(item);
    const states = {
      answered: answer,
      corrected: answer?.status === "label" && guess && !sameAnswer(answer, answerFor(guess)),
      none: answer?.status === "none",
      skip: answer?.status === "skip",
      selected: this.selected.has(item),
      current: item === this.current,
    };
    card.className = Object.keys(states).filter((state) => states[state]).join(" ");
    $("input", card).checked = states.selected;
    $(".caption span", card).textContent = this.captionOf(item);
    $(".caption small", card).textContent = this.confidenceOf(item);
    $(".caption", card).title = !answer && guess ? "Click to confirm" : "";
  }

  captionOf({ answer, guess }) {
    if (answer) return `${answer.status === "skip" ? "" : "✓ "}${wording(answer)}`;
    return guess ? `${wording(answerFor(guess))}?` : "no label yet";
  }

  confidenceOf(item) {
    return item.answer || item.confidence == null ? "" : percent(Math.min(100 * item.confidence, 99));
  }

  paintStage() {
    const item = this.current;
    $("#stage").hidden = !item;
    this.classes.forEach(({ name }, position) => {
      const { classList } = $("#classes").children[position];
      classList.toggle("given", Boolean(item?.answer?.labels.includes(name)));
      classList.toggle("guessed", Boolean(!item?.answer && item?.guess?.includes(name)));
    });
    if (!item) return;
    const many = this.selected.size > 0;
    const verdict = `${this.captionOf(item)} ${this.confidenceOf(item)}`.trim();
    $("#verdict").textContent = many ? `${counted(this.selected.size, "image")} selected` : verdict;
    $("#file").textContent = many
      ? "Your next answer goes to all of them. Esc deselects."
      : fileName(item) + (item.box ? `, box ${item.box.join(", ")}` : "");
    $("#file").title = item.path;
    $("#zoom p").textContent = `${verdict}  ·  ${fileName(item)}  ·  the keys work here too; Esc closes`;

    const guessed = item.guess && `Yes, ${wording(answerFor(item.guess))}`;
    $("#confirm span").textContent = many ? "Confirm their guesses" : item.answer ? "Next" : (guessed ?? "No guess");
    $("#confirm").disabled = !this.targets().some((target) => target.answer || target.guess);
    $("#runner-up span").textContent = item.runnerUp ? `No, ${wording(answerFor(item.runnerUp))}` : "No runner-up";
    $("#runner-up").hidden = data.multiLabel;
    $("#runner-up").disabled = many || !item.runnerUp;
    $("#clear").disabled = !this.targets().some((target) => target.answer);
  }

  showPictures() {
    const item = this.current;
    const place = (image, source) => (source ? (image.src = source) : image.removeAttribute("src"));
    place($("#large"), this.host.picture(item, "large"));
    $("#example").hidden = !item.example;
    if (item.example) {
      place($("#example img"), this.host.picture(item.example, "small"));
      $("#example b").textContent = item.example.label;
    }
    if ($("#zoom").open) {
      place($("#zoom img"), this.host.picture(item, "large"));
      const original = this.host.original?.(item);
      const onload = () => item === this.current && place($("#zoom img"), original);
      if (original) element("img", { onload, src: original });
    }
  }

  toggleZoom() {
    if ($("#zoom").open) return $("#zoom").close();
    if (!this.current) return;
    $("#zoom").showModal();
    this.showPictures();
  }

  /** Takes a model's newer guess. A caption that changes flashes, and cannot be confirmed for a moment. */
  setGuess(item, { guess, confidence, runnerUp }) {
    if (this.cards.has(item) && JSON.stringify(guess) !== JSON.stringify(item.guess)) {
      item.guessedAt = performance.now();
      $(".caption", this.cards.get(item)).animate({ backgroundColor: ["#f5c518aa", "transparent"] }, 1500);
    }
    Object.assign(item, { guess, confidence, runnerUp });
  }

  say(message) {
    $("#last-action").textContent = message;
  }

  // Moving and selecting

  moveTo(item) {
    const previous = this.current;
    if (item) {
      this.current = item;
      this.showPictures();
      this.cards.get(item).scrollIntoView({ block: "nearest" });
      this.focus();
      this.host.moved?.(item);
    }
    this.paint([previous, item]);
  }

  focus() {
    const isBusy = $("dialog[open]") || document.activeElement.matches("form input");
    if (!isBusy) this.cards.get(this.current)?.focus({ preventScroll: true });
  }

  neighbour(key) {
    const position = this.items.indexOf(this.current);
    const ahead = ["arrowright", "arrowdown"].includes(key) ? this.items.slice(position + 1) : this.items.slice(0, position).reverse();
    if (["arrowleft", "arrowright"].includes(key)) return ahead[0];
    const place = (item) => this.cards.get(item).getBoundingClientRect();
    const here = place(this.current);
    const firstOfRow = ahead.find((item) => place(item).top !== here.top);
    const row = firstOfRow ? ahead.filter((item) => place(item).top === place(firstOfRow).top) : [];
    const gap = (item) => Math.abs(place(item).left - here.left);
    return row.sort((a, b) => gap(a) - gap(b))[0];
  }

  select(items) {
    const before = this.selected;
    this.selected = new Set(items);
    this.paint([...before, ...items]);
  }

  toggleSelected(item) {
    const others = [...this.selected].filter((other) => other !== item);
    this.select(this.selected.has(item) ? others : [...others, item]);
    this.moveTo(item);
  }

  selectUpTo(item) {
    const [first, last] = [this.current, item].map((end) => this.items.indexOf(end)).sort((a, b) => a - b);
    this.select([...this.selected, ...this.items.slice(first, last + 1)]);
    this.moveTo(item);
  }

  currentSection() {
    return this.view.sections.find((section) => section.items.includes(this.current));
  }

  targets() {
    return this.selected.size ? [...this.selected] : this.current ? [this.current] : [];
  }

  /** Goes to the next image without an answer, which may lie before the current one. */
  advance() {
    this.select([]);
    const position = this.items.indexOf(this.current);
    const next = [...this.items.slice(position + 1), ...this.items.slice(0, position)].find((item) => !item.answer);
    if (next) this.moveTo(next);
    else if (!this.host.completed?.()) this.moveTo(this.items[position + 1]);
  }

  // Answering

  /** The one way in which answers change: as one action, which Undo takes back whole. */
  answer(items, answerOf, { advance = true } = {}) {
    const changes = items
      .map((item) => ({ item, before: item.answer, after: answerOf(item) }))
      .filter(({ before, after }) => !sameAnswer(before, after));
    if (changes.length) {
      this.history.push({ view: this.view, changes });
      this.apply(changes.map(({ item, after }) => [item, after]));
      const [{ item, after }] = changes;
      const isUniform = changes.every((change) => sameAnswer(change.after, after));
      const subject = changes.length > 1 ? counted(changes.length, "image") : fileName(item);
      this.say(`${subject}: ${!isUniform ? "answered" : after ? wording(after) : "cleared"}`);
    }
    if (advance && items.length) this.advance();
  }

  apply(answers) {
    for (const [item, answer] of answers) item.answer = answer;
    const items = answers.map(([item]) => item);
    this.host.store(items);
    this.paint(items);
    $("#undo").disabled = !this.history.length;
  }

  answerTargets(answer) {
    this.answer(this.targets(), () => answer);
  }

  clear() {
    this.answer(this.targets(), () => null, { advance: false });
  }

  giveClass(name) {
    if (!data.multiLabel) return this.answerTargets(answerFor([name]));
    const tagsOf = (item) => item.answer?.labels ?? item.guess ?? [];
    const allHaveIt = this.targets().every((item) => tagsOf(item).includes(name));
    const toggled = (item) => [...tagsOf(item).filter((tag) => tag !== name), ...(allHaveIt ? [] : [name])];
    this.answer(this.targets(), (item) => answerFor(toggled(item)), { advance: false });
  }

  takeRunnerUp() {
    if (this.current?.runnerUp && !this.selected.size) this.answerTargets(answerFor(this.current.runnerUp));
  }

  /** Confirming never replaces an answer. */
  confirmItems(items, { advance = true } = {}) {
    const open = items.filter((item) => !item.answer && item.guess);
    if (open.some((item) => performance.now() - item.guessedAt < READING_MILLISECONDS)) {
      return this.say("A guess has just changed. Have a look, and confirm again.");
    }
    if (open.length) this.answer(open, (item) => answerFor(item.guess), { advance: false });
    else if (!items.some((item) => item.answer)) return this.say("There is no guess to confirm. Choose a class.");
    if (advance || this.items.every((item) => item.answer)) this.advance();
  }

  confirm() {
    this.confirmItems(this.targets());
  }

  async confirmAll(section = this.currentSection()) {
    if (!section) return;
    const open = section.items.filter((item) => !item.answer).length;
    const question = { title: `Confirm ${number(open)} guesses?`, note: "Scroll through them all first.", action: "Confirm" };
    if (open <= MOST_CONFIRMED_UNASKED || (await ask(question))) this.confirmItems(section.items);
  }

  typeClass() {
    if (!this.current) return;
    const names = this.classes.map(({ name }) => name);
    pickClass(names, (name) => (names.includes(name) || this.addClass(name)) && this.giveClass(name));
  }

  async askForClass() {
    const name = cleanName((await ask({ title: "New class", action: "Add", text: "" })) ?? "");
    if (name && !this.classes.some((known) => known.name === name)) this.addClass(name);
  }

  addClass(name) {
    if (data.multiLabel && name.includes(";")) return this.say("A semicolon separates tags, so a name cannot hold one.");
    this.host.addClass(name);
    return true;
  }

  undo() {
    const action = this.history.pop();
    if (!action) return;
    // An answer that another tab has changed since is not this action's any more.
    const undone = action.changes.filter(({ item, after }) => sameAnswer(item.answer, after));
    this.apply(undone.map(({ item, before }) => [item, before]));
    const [{ item }] = action.changes;
    if (action.view === this.view) this.select([]);
    else this.show(action.view, item);
    this.moveTo(item);
    this.say(`Undone: ${undone.length === 1 ? fileName(undone[0].item) : counted(undone.length, "image")}`);
  }

  forgetHistory() {
    this.history = [];
    $("#undo").disabled = true;
  }

  // Keys

  onKey(event) {
    if (event.defaultPrevented || event.isComposing || event.altKey) return;
    if ($("dialog[open]:not(#zoom)") || event.target.matches("form input")) return;
    const key = event.key.toLowerCase();
    if (event.target.matches("button") && ["enter", " "].includes(key)) return;
    const command = this.commandFor(event, key);
    if (!command) return;
    event.preventDefault();
    if (!event.repeat || key.startsWith("arrow")) command(); // a key that is held down must not answer again and again
  }

  commandFor(event, key) {
    if (event.ctrlKey || event.metaKey) {
      const selectOpen = () => this.select(this.currentSection()?.items.filter((item) => !item.answer) ?? []);
      return event.shiftKey ? null : { z: () => this.undo(), a: selectOpen, s: this.host.keys?.["ctrl+s"] }[key];
    }
    if (key.startsWith("arrow")) {
      const next = this.current && this.neighbour(key);
      return () => next && (event.shiftKey ? this.selectUpTo(next) : this.moveTo(next));
    }
    const commands = {
      enter: () => (event.shiftKey ? this.confirmAll() : this.confirm()),
      r: () => this.takeRunnerUp(),
      n: () => this.answerTargets(NONE),
      s: () => this.answerTargets(SKIP),
      e: () => this.typeClass(),
      u: () => this.undo(),
      delete: () => this.clear(),
      backspace: () => this.clear(),
      " ": () => this.toggleZoom(),
      "+": () => this.askForClass(),
      "?": () => $("#help").click(),
      escape: () => ($("#zoom").open ? this.toggleZoom() : this.select([])),
      ...this.host.keys,
    };
    // On some keyboards the digits need Shift, so their place counts too.
    const classKey = event.code.match(/^Digit(\d)$/)?.[1] ?? key.toUpperCase();
    const chosen = classKey.length === 1 && this.classes[CLASS_KEYS.indexOf(classKey)];
    return commands[key] ?? (chosen && (() => this.giveClass(chosen.name)));
  }
}
