// A terminal agent with the faults of real ones. It appends each message that it takes to ./taken.
import { appendFileSync } from "node:fs";

const fault = process.argv[2];
const show = (text) => process.stdout.write(text);
let input = "";
let typedAt = 0;
let refusals = { refuses: 2, "refuses-for-good": Infinity }[fault] ?? 0;
/** @type {(key: string) => unknown} */
let onKey = edit;

function answer(text) {
  show(`\r\x1b[K${text.replaceAll("\n", "\r\n")}\r\n> `);
  onKey = edit;
}

function submit() {
  if (fault === "ignores-enter" || (fault === "swallows-enter" && Date.now() - typedAt < 300)) return;
  if (refusals-- > 0) return show(`\r\x1b[KMessage not sent\r\n> ${input}`);
  const message = input;
  input = "";
  appendFileSync("taken", `${JSON.stringify(message)}\n`);
  show("\r\n");
  if (message === "ask") {
    show("Allow this? y/n");
    onKey = (key) => answer(key === "y" ? "allowed" : `denied by ${JSON.stringify(key)}`);
  } else if (message === "work") {
    show("esc to interrupt");
    onKey = (key) => key === "\x03" && answer("cut short");
    } else if (fault === "ignores-it") {
    show("> ");
  } else if (fault === "is-slow") {
    show("> ");
    setTimeout(() => answer(`heard ${message}`), 7000);
  } else {
    answer(`heard ${message}`);
  }
}

function edit(key) {
  if (key === "\r") return submit();
  typedAt = Date.now();
  input = key === "\x15" ? "" : input + key;
  show(key === "\x15" ? "\r\x1b[K> " : key.replace("\n", "\r\n"));
}

process.stdin.setRawMode(true).setEncoding("utf8");
process.stdin.on("data", (keys) => {
  for (const key of String(keys).replaceAll("\x1b[200~", "").replaceAll("\x1b[201~", "")) onKey(key);
});
show(fault === "starts-with-a-dialog" ? "Allow this? y/n" : "\x1b[?2004h> ");
