// Names and labels reach the page through textContent and value only, so they stay text.

const $ = (selector, within = document) => within.querySelector(selector);
const data = JSON.parse($("#data").textContent);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const number = (value) => value.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (value) => `${Math.round(value)}%`;

/** An empty message takes the banner away. */
function showProblem(message) {
  Object.assign($("#problem"), { textContent: message, hidden: !message });
}

/** Resolves to the typed text, to true where `text` is left out, or to null if the person cancels. */
function ask({ title, note = "", action, text }) {
  const dialog = $("#question");
  const input = $("input", dialog);
  $("h2", dialog).textContent = title;
  $("p", dialog).textContent = note;
  $(".primary", dialog).textContent = action;
  input.hidden = text === undefined;
  input.value = text ?? "";
  dialog.showModal();
  input.select();
  return new Promise((resolve) => {
    dialog.oncancel = () => resolve(null);
    $("form", dialog).onsubmit = (event) => {
      event.preventDefault();
      dialog.close();
      resolve(event.submitter.value ? input.hidden || input.value : null);
    };
  });
}
