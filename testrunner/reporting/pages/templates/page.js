
"use strict";
const PAGE = 200;
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const tests = data.rows.map(([scope, name, tags, seconds, shard]) => (
  { id: data.scopes[scope] + name, tags, seconds, shard }
));
let matches = [];

function add(parent, tag, text, className) {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  element.className = className || "";
  return element;
}

function showMore() {
  const rows = $("rows");
  for (const test of matches.slice(rows.children.length, rows.children.length + PAGE)) {
    const row = add(rows, "tr", "");
    add(row, "td", test.id, "id");
    const cell = add(row, "td", "");
    test.tags.split(" ").forEach((tag) => add(cell, "span", tag, "tag " + tag));
    add(row, "td", test.seconds.toFixed(3) + "s", "n");
    add(row, "td", test.shard, "n");
  }
  $("more").hidden = rows.children.length === matches.length;
}

function filter() {
  const words = $("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const has = (text) => words.every((word) => text.toLowerCase().includes(word));
  const tag = $("tag").value, shard = $("shard").value;
  matches = tests.filter((test) => (
    (!tag || test.tags.split(" ").includes(tag)) && (!shard || test.shard === +shard) && has(test.id)
  ));
  if ($("order").value) matches.sort((a, b) => b.seconds - a.seconds);
  document.querySelectorAll(".failure").forEach((card) => { card.hidden = !has(card.dataset.search); });
  // While searching, the failures and the table are all that answers.
  document.querySelectorAll("section:not(#failures, #tests)").forEach((s) => { s.hidden = words.length > 0; });
  $("count").textContent = matches.length.toLocaleString("en") + " of " + tests.length.toLocaleString("en");
  $("rows").replaceChildren();
  showMore();
}

const distinct = (values) => [...new Set(values)];
distinct(distinct(tests.map((t) => t.tags)).flatMap((tags) => tags.split(" "))).sort()
  .forEach((tag) => $("tag").add(new Option(tag, tag)));
const noun = $("shard").getAttribute("aria-label");
distinct(tests.map((t) => t.shard)).forEach((n) => $("shard").add(new Option(`${noun} ${n}`, n)));
$("search").addEventListener("input", filter);
$("filters").addEventListener("change", filter);
$("more").addEventListener("click", showMore);
$("theme").addEventListener("click", () => {
  const style = document.documentElement.style;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
});
document.querySelectorAll(".copy").forEach((button) => button.addEventListener("click", () => {
  getSelection().selectAllChildren(button.previousElementSibling);
  navigator.clipboard?.writeText(button.previousElementSibling.textContent);
}));
filter();
