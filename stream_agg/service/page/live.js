// Asks the server for what the page shows: never in a hidden tab, and less often the longer a reply takes.

import * as views from "./views.js";

const { $, fill } = views;
const REST = 20; // a panel waits this many times as long as its replies take
const PATIENCE = 15_000; // for `stats`, before the server counts as lost
const SAMPLES = 122;

const PANELS = [
  { path: "uncertain", count: 10, every: 2000, show: views.showUncertain, blank: { items: [] } },
  { path: "alerts", count: 20, every: 2000, show: views.showAlerts, blank: { alerts: [] } },
  { path: "workers", count: 12, every: 4000, show: views.showWorkers, blank: { workers: [], types: {} } },
  { path: "rejected", count: 10, every: 2000, show: views.showRefused, blank: { rejected: [] } },
];

let view; // what is known of the chosen project; replies to an earlier one are dropped

async function ask(path, query, signal) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, { headers, signal });
  const body = await response.json();
  if (!response.ok) throw Object.assign(new Error(body.error), { status: response.status });
  return body;
}

function showOnly(shown) {
  for (const id of ["sign-in", "empty", "board"]) $(id).hidden = id !== shown;
}

function showLink(kind, text) {
  $("link").className = kind;
  fill("link", text);
  document.body.classList.toggle("lost", kind === "down");
}

function showProjects(projects, chosen) {
  const names = chosen && !projects.includes(chosen) ? [chosen, ...projects] : projects;
  $("project").hidden = !names.some((name) => name !== "default");
  fill("project", ...names.map((name) => new Option(name, name)));
  $("project").value = chosen;
  document.title = chosen ? `${chosen} · stream-agg` : "stream-agg";
}

function showExample(project) {
  const token = sessionStorage.getItem("token") ? ' \\\n  -H "Authorization: Bearer $STREAM_AGG_TOKEN"' : "";
  const url = new URL(project ? `answers?${new URLSearchParams({ project })}` : "answers", location);
  fill("example", `curl '${url}'${token} \\\n  -d '{"item":"t1","worker":"w1","label":"cat"}'`);
}

async function refreshPanel(mine, panel, version) {
  const began = performance.now();
  if (panel.version === version || panel.due > began) return;
  panel.due = Infinity;
  try {
    const reply = await ask(panel.path, { count: panel.count, ...mine.query });
    if (mine === view) panel.show(reply);
    Object.assign(panel, { version, error: null });
  } catch (error) {
    panel.error = error.status ? `/${panel.path}: ${error.message}` : null;
  }
  const took = performance.now() - began; // one slow reply may only be the server compiling
  panel.due = performance.now() + Math.max(panel.every, REST * Math.min(took, panel.took ?? 0));
  panel.took = took;
}

async function refresh(mine) {
  const signal = AbortSignal.timeout(PATIENCE);
  if (!mine.query.project) {
    const known = await ask("projects", {}, signal);
    const project = known.projects.includes(known.default) ? known.default : known.projects[0];
    mine.query = project ? { project } : {};
  }
  const stats = await ask("stats", mine.query, signal);
  if (mine !== view) return;
  const { project } = mine.query;
  if (stats.received < mine.samples.at(-1)?.received) mine.samples = []; // another data folder
  mine.samples = [...mine.samples, { time: performance.now() / 1000, received: stats.received }].slice(-SAMPLES);

  showLink("live", "Live");
  showOnly(stats.received ? "board" : "empty");
  showProjects(stats.projects, project);
  showExample(project);
  views.showProblems([...views.problemsOf(stats), ...mine.panels.flatMap((panel) => panel.error ?? [])]);
  views.showRate(mine.samples);
  views.showStats(stats);
  views.showRefusedCount(stats.rejected);
  const fits = Object.values(stats.methods).map((method) => method.fits);
  const version = String([stats.received, stats.answers, stats.banned, stats.gold, fits]);
  for (const panel of mine.panels) refreshPanel(mine, panel, panel.path === "rejected" ? stats.rejected : version);
}

function askForToken() {
  if (sessionStorage.getItem("token")) fill("token-note", "That token is wrong.");
  sessionStorage.removeItem("token");
  showLink("", "Locked");
  views.showProblems([]);
  showOnly("sign-in");
  $("token").focus();
}

async function follow() {
  const project = new URLSearchParams(location.hash.slice(1)).get("project");
  const mine = (view = { query: project ? { project } : {}, samples: [], panels: PANELS.map((panel) => ({ ...panel })) });
  for (const panel of PANELS) panel.show(panel.blank);
  while (mine === view) {
    const began = performance.now();
    try {
      if (!document.hidden) await refresh(mine);
    } catch (error) {
      if (mine !== view) return;
      if (error.status === 401) return askForToken();
      showLink("down", "Reconnecting");
      views.showProblems([error.status ? error.message : "The server does not answer. What is shown may be out of date."]);
    }
    const pause = Math.min(5000, Math.max(1000, 5 * (performance.now() - began)));
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

$("project").onchange = () => (location.hash = new URLSearchParams({ project: $("project").value }));
$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("token").value.trim());
  $("token").value = "";
  follow();
};
window.onhashchange = follow;
follow();
