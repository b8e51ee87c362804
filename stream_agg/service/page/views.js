// Draws the server's replies. Users' text enters the page only as text nodes and titles, never as markup.

export const $ = (id) => document.getElementById(id);

const TYPES = ["expert", "normal", "sloppy", "random_spammer", "uniform_spammer", "unknown"];
const CHART_SECONDS = 120;
const LABELS_SHOWN = 4;
const ALERTS_SHOWN = 3;
const LEAST_WEIGHT = 0.1;

const count = (number) => Math.round(number).toLocaleString("en");
const percent = (share) => `${share > 0.99 && share < 1 ? 99 : Math.round(100 * share)}%`;
const spaced = (name) => name.replace("_", " ");

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function styled(made, style) {
  Object.assign(made.style, style);
  return made;
}

const name = (text) => Object.assign(element("bdi", "name", text), { title: text });
const tag = (kind, text = spaced(kind)) => element("span", `tag ${kind}`, text);
const cell = (...children) => element("td", "", ...children);
const stretch = (kind, from, to) =>
  styled(element("i", kind), { left: `${100 * from}%`, width: `${100 * (to - from)}%` });
const measure = (kind, share, ...marks) =>
  element("div", `measure ${kind}`, element("span", "", percent(share)), element("span", "scale", ...marks));

// Leaves what has not changed alone, so that a reader's selection survives.
export function fill(id, ...children) {
  const fresh = $(id).cloneNode();
  fresh.append(...children);
  if (!fresh.isEqualNode($(id))) $(id).replaceChildren(...fresh.childNodes);
}

function duration(seconds) {
  for (const [unit, size] of [["d", 86400], ["h", 3600], ["min", 60]]) {
    if (seconds >= size) return `${Math.floor(seconds / size)} ${unit}`;
  }
  return seconds < 1 ? "< 1 s" : `${Math.floor(seconds)} s`;
}

export function showProblems(problems) {
  fill("problems", ...problems.map((problem) => element("p", "", problem)));
}

export function problemsOf(stats) {
  const methods = Object.entries(stats.methods).filter(([, method]) => method.error);
  const feeds = stats.sources.filter((feed) => feed.state === "retrying");
  return [
    ...(stats.storage_error ? [`New answers are ${stats.storage_error}`] : []),
    ...methods.map(([method, { error }]) => `The refit of ${method} failed, and its last fit stays: ${error}`),
    ...feeds.map((feed) => `The feed ${feed.name} is down: ${feed.error}`),
  ];
}

// `samples` hold the time in seconds and the answers received so far, oldest first.
export function showRate(samples) {
  const last = samples.at(-1);
  const rate = (from, to) => (to.received - from.received) / (to.time - from.time);
  const over = (seconds) => rate(samples.findLast((s) => s.time <= last.time - seconds) ?? samples[0], last);
  const slow = samples.length > 1 && over(5) < 1 && over(60) > 0 && over(60) < 1;
  fill("rate", samples.length < 2 ? "–" : count(slow ? 60 * over(60) : over(5)));
  fill("rate-unit", slow ? "answers a minute" : "answers a second");

  const span = Math.min(CHART_SECONDS, Math.max(15, last.time - (samples[1] ?? last).time));
  const rates = samples.slice(1).map((sample, n) => [120 * (1 - (last.time - sample.time) / span), rate(samples[n], sample)]);
  const top = Math.max(1, ...rates.map(([, value]) => value));
  const points = rates.map(([x, value]) => `${x},${39 - (37 * value) / top}`).join(" ");
  fill("peak", top > 1 ? `peak ${count(top)} in ${duration(span)}` : "");
  $("curve").setAttribute("points", points);
  $("area").setAttribute("points", rates.length ? `${rates[0][0]},40 ${points} 120,40` : "");
}

export function showStats(stats) {
  for (const key of ["items", "answers", "workers"]) fill(key, count(stats[key]));
  fill("banned", stats.banned ? `+ ${count(stats.banned)} banned` : "");
  fill("idle", stats.idle_seconds === null ? "–" : duration(stats.idle_seconds));
  const fits = Object.entries(stats.methods).map(([method, { unfitted, note }]) => {
    return `${method}: ${note ?? (unfitted ? `${count(unfitted)} events since its last refit` : "up to date")}`;
  });
  fill("fits", fits.join(" · "));

  const statuses = ["done", "gold", "unresolved", "open"].map((status) => [status, stats.status[status]]);
  const present = statuses.filter(([, items]) => items);
  const total = present.reduce((sum, [, items]) => sum + items, 0);
  fill("statuses", ...present.map(([status, items]) => styled(element("span", status), { flex: items })));
  const legend = present.map(([status, items]) =>
    element("li", status, element("b", "", count(items)), ` ${status} `, element("span", "note", percent(items / total))));
  fill("legend", ...("open" in stats.status ? legend : [element("p", "note", "Statuses need the method adaptive.")]));
}

function votesByLabel({ votes, label: chosen }) {
  const voters = new Map();
  for (const vote of votes) {
    if (!voters.has(vote.label)) voters.set(vote.label, []);
    voters.get(vote.label).push(vote);
  }
  const ranked = [...voters].sort(([a, some], [b, others]) => (b === chosen) - (a === chosen) || others.length - some.length);
  const lines = ranked.slice(0, LABELS_SHOWN).map(([label, workers]) => {
    const some = workers.slice(0, 30);
    const names = some.flatMap(({ worker, weight }) => [", ", element(weight < LEAST_WEIGHT ? "s" : "bdi", "", worker)]);
    const listed = element("span", "note", ...names.slice(1));
    listed.title = some.map(({ worker, weight }) => `${worker}: weight ${weight.toFixed(2)}`).join("\n");
    return element("div", "votes", element("span", "tag", name(label), ` × ${count(workers.length)}`), listed);
  });
  const more = ranked.length - lines.length;
  return more ? [...lines, element("div", "note", `and ${count(more)} more`)] : lines;
}

export function showUncertain({ items }) {
  fill("uncertain", ...items.filter((item) => item.label !== null).map((item) => element(
    "tr", "",
    cell(name(item.item)),
    cell(name(item.label), " ", item.tied ? tag("unknown", "tied") : "", item.status === "unresolved" ? tag(item.status) : ""),
    cell(measure(item.status ?? "open", item.confidence, stretch("", 0, item.confidence))),
    element("td", "wide", ...votesByLabel(item)),
  )));
}

export function showAlerts({ alerts }) {
  const lines = alerts.slice(0, ALERTS_SHOWN).map(({ worker, before, after }) =>
    element("li", "drifted", element("b", "", name(worker)), ` drifted: agreement fell from ${percent(before)} to ${percent(after)}`));
  const earlier = alerts.slice(ALERTS_SHOWN).map(({ worker }) => worker).join(", ");
  fill("alerts", ...lines, earlier && element("li", "drifted note", `Earlier: ${earlier}`));
}

function accuracy(report) {
  if (report.accuracy === null) {
    return element("span", "note", report.gold_answers ? `${percent(report.gold_accuracy)} on gold` : "unchecked");
  }
  const { accuracy: best, accuracy_low: low, accuracy_high: high } = report;
  const point = styled(element("i", "point"), { left: `${100 * best}%` });
  const drawn = measure(report.type, best, stretch("interval", low, high), point);
  return Object.assign(drawn, { title: `95% interval: ${percent(low)} to ${percent(high)}` });
}

export function showWorkers({ workers, types }) {
  fill("types", ...TYPES.filter((type) => types[type]).map((type) => tag(type, `${count(types[type])} ${spaced(type)}`)));
  fill("reports", ...workers.map((report) => element(
    "tr", "",
    cell(name(report.worker)),
    cell(tag(report.type), report.banned ? tag("banned") : ""),
    element("td", "number", count(report.answers)),
    cell(accuracy(report)),
  )));
  const total = Object.values(types).reduce((sum, some) => sum + some, 0);
  fill("reports-note", total > workers.length ? `${workers.length} of ${count(total)}. The command stream-agg workers lists them all.` : "");
}

export function showRefused({ rejected }) {
  fill("refused-lines", ...rejected.toReversed().map(({ error, origin, line, text }) =>
    element("li", "", error, " ", element("span", "note", `${origin}, line ${line}`), element("code", "", text))));
}

export function showRefusedCount(lines) {
  $("refused").hidden = !lines;
  fill("refused-count", `${count(lines)} ${lines === 1 ? "line" : "lines"} refused, in all projects`);
}
