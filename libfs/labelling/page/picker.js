// Choosing a class by typing a part of its name.

const MOST_MATCHES = 50;

/** The name as libfs will read it back from a file. */
const cleanName = (text) => text.normalize("NFC").replace(/\s+/g, " ").trim();

/** The classes that hold `text`, best first: the whole name, its start, a word's start, any part. */
function matchingClasses(names, text) {
  const plain = (name) => name.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
  const wanted = plain(text);
  const rank = (name) => {
    const spelled = plain(name);
    const startsWord = spelled.split(/[\s/_-]/).some((word) => word.startsWith(wanted));
    const matches = [name === text, spelled === wanted, spelled.startsWith(wanted), startsWord, spelled.includes(wanted)];
    return matches.indexOf(true);
  };
  return names.filter((name) => rank(name) >= 0).sort((a, b) => rank(a) - rank(b)).slice(0, MOST_MATCHES);
}

/** Calls `choose` with a name. A new class is never what Enter gives unasked, so that a slip makes none. */
function pickClass(names, choose) {
  const dialog = $("#picker");
  const input = $("input", dialog);
  let options = [];
  let highlighted = -1;

  function highlight(position) {
    highlighted = position;
    options.forEach((option, index) => option.setAttribute("aria-selected", index === position));
    options[position]?.scrollIntoView({ block: "nearest" });
  }

  function option(name, properties = { textContent: name }) {
    const onclick = () => {
      dialog.close();
      choose(name);
    };
    return element("li", { role: "option", onclick, ...properties });
  }

  input.oninput = () => {
    const text = cleanName(input.value);
    const matches = matchingClasses(names, text);
    options = matches.map((name) => option(name));
    if (text && !names.includes(text)) {
      options.push(option(text, { className: "new", textContent: `New class “${text}”: click, or ↓ and Enter` }));
    }
    $("ul", dialog).replaceChildren(...options);
    highlight(text && matches.length ? 0 : -1);
  };
  input.onkeydown = (event) => {
    if (event.isComposing) return;
    if (event.key === "ArrowDown") highlight(Math.min(highlighted + 1, options.length - 1));
    else if (event.key === "ArrowUp") highlight(Math.max(highlighted - 1, 0));
    else if (event.key === "Enter") options[highlighted]?.click();
    else return;
    event.preventDefault();
  };
  input.value = "";
  dialog.showModal();
  input.oninput();
}
