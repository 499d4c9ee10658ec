"use strict";
// Every value reaches the document as a text node, so a name with markup in it stays a name.

const PAGE_ROWS = 100;
const POLL_MS = 2000;
const EFFECT_TONES = { unreadable: "bad", rejected: "bad", closed: "bad", ignored: "warn" };
const PROXY_TONES = { "in sync": "good", updating: "warn", held: "warn" };

const byId = (id) => document.getElementById(id);

function element(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  node.className = classes.join(" ");
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}
const code = (text) => element("code", text);
const small = (...text) => element("small", text);
const pill = (tone, text) => element(`span.pill.${tone}`, text);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const isProblem = (finding) => finding.effect in EFFECT_TONES;
const place = (finding) => finding.file && [finding.file, finding.line].filter(Boolean).join(":");
const ruleName = (rule) => `rules[${rule.rule}]${rule.rule_name ? ` (${rule.rule_name})` : ""}`;

function age(seconds) {
  for (const [unit, length] of [["d", 86400], ["h", 3600], ["m", 60]]) {
    if (seconds >= 2 * length) return Math.round(seconds / length) + unit;
  }
  return `${Math.max(0, Math.round(seconds))}s`;
}

function endpoints(backend) {
  const ready = backend.endpoints.length;
  return pill(ready ? "good" : "bad", `${ready} ready`);
}

function outcome(each) {
  const share = each.percent < 100 && `${each.percent}% `;
  const what = each.backend
    ? [code(`${each.backend.service}:${each.backend.port}`), " ", endpoints(each.backend)]
    : element(each.status >= 400 ? "span.toned.bad" : "span", each.summary);
  return element("div", share, what, each.guards.map((guard) => small("guard: ", guard)), each.filters.map((text) => small(text)));
}

const TABS = {
  routes: {
    columns: ["Host", "Match, in the order tried", "Outcome", "Object"],
    cells: ({ fleet, port, host, rule }) => [
      [code(host), small(`${fleet}, port ${port}`)],
      code(rule.match),
      rule.outcomes.map(outcome),
      [rule.object, small(ruleName(rule), rule.location && `, ${rule.location}`)],
    ],
  },
  listeners: {
    columns: ["Fleet", "Port", "Server name", "Certificates or backends"],
    cells: (row) => [
      row.fleet,
      [code(row.port), " ", pill("plain", row.protocol), row.bound_port !== row.port && small(`here on ${row.bound_port}`)],
      code(row.server_name),
      [...row.certificates, ...row.backends].map((name) => element("div", code(name))),
    ],
  },
  backends: {
    columns: ["Service", "Used by", "Endpoints"],
    cells: ({ fleet, backend, rules }) => [
      [code(`${backend.service}:${backend.port}`), small(backend.protocol)],
      [fleet, rules > 0 && small(counted(rules, "rule"))],
      [endpoints(backend), small(backend.endpoints.slice(0, 20).join(", "), backend.endpoints.length > 20 && ", ...")],
    ],
  },
  findings: {
    columns: ["Effect", "Object", "Cause and remedy"],
    cells: (finding) => [
      pill(EFFECT_TONES[finding.effect] ?? "plain", finding.effect),
      [finding.object, small(place(finding))],
      [finding.cause, small(finding.remedy)],
    ],
  },
};

const view = { tab: location.hash.slice(1) in TABS ? location.hash.slice(1) : "routes", shown: PAGE_ROWS };
const data = { routes: [], listeners: [], backends: [], findings: [], findingsKnown: false, caveat: "" };
const searchTexts = new WeakMap();

function leaves(value) {
  return value && typeof value === "object" ? Object.values(value).map(leaves).join(" ") : (value ?? "");
}

function matching(rows) {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  if (!words.length) return rows;
  return rows.filter((row) => {
    if (!searchTexts.has(row)) searchTexts.set(row, leaves(row).toLowerCase());
    return words.every((word) => searchTexts.get(row).includes(word));
  });
}

function drawTable() {
  for (const button of byId("tabs").children) {
    const name = button.dataset.tab;
    const count = matching(data[name]).length.toLocaleString("en");
    button.textContent = `${name[0].toUpperCase()}${name.slice(1)} ${count}`;
    button.setAttribute("aria-selected", name === view.tab);
  }
  const { columns, cells } = TABS[view.tab];
  const rows = matching(data[view.tab]);
  const shown = rows.slice(0, view.shown);
  byId("rows").className = view.tab;
  byId("rows").replaceChildren(
    element("thead", element("tr", columns.map((title) => element("th", title)))),
    element("tbody", shown.map((row) => element("tr", cells(row).map((cell) => element("td", cell))))),
  );
  byId("count").textContent = rows.length ? `${shown.length} of ${rows.length.toLocaleString("en")} shown` : "Nothing to show";
  byId("more").hidden = shown.length === rows.length;
}

function cards({ serving, source, leader, checkpoint, proxies, fleets, unready_reason }) {
  const inSync = proxies.filter((proxy) => proxy.in_sync).length;
  const problems = data.findings.filter(isProblem).length;
  const written = checkpoint.age_seconds === null ? "Not written" : `${age(checkpoint.age_seconds)} old`;
  const [servingTone, servingText] = {
    live: source.reachable ? ["good", "Live"] : ["warn", "Last known"],
    checkpoint: ["warn", "From checkpoint"],
    nothing: ["bad", "Nothing yet"],
  }[serving];
  return [
    ["Serving", servingTone, servingText, unready_reason ?? counted(fleets.length, "fleet")],
    source.type === "files"
      ? ["Source", source.errors.length ? "bad" : "good", "Manifests", source.errors[0] ?? "on disk"]
      : ["API server", source.reachable ? "good" : "bad", source.reachable ? "Reachable" : "Unreachable", source.errors[0]],
    leader && [
      "Leader",
      leader.holder && source.reachable ? "good" : "warn",
      leader.leading ? "This replica" : (leader.holder ?? "None known"),
      "only status waits for one",
    ],
    checkpoint.path
      ? ["Checkpoint", checkpoint.error ? "bad" : "good", written, checkpoint.error ?? (checkpoint.lag_seconds > 2 ? "behind" : "up to date")]
      : ["Checkpoint", "plain", "Off", "no --state-dir"],
    ["Proxies", !proxies.length ? "plain" : inSync < proxies.length ? "warn" : "good", `${inSync} of ${proxies.length}`, "in sync"],
    data.findingsKnown
      ? ["Findings", problems ? "bad" : "good", problems.toLocaleString("en"), "rejected, ignored or closed"]
      : ["Findings", "plain", "Not known", "until the first sync"],
  ];
}

function drawList(id, items, empty) {
  byId(id).replaceChildren(...(items.length ? items : [[small(empty)]]).map(([left, right]) => element("li", element("div", left), right)));
}

function watchState(watch) {
  if (!watch.installed) return small("not installed");
  if (watch.staleness_seconds === null) return pill("bad", "never listed");
  return element(`span.toned.${watch.error || watch.staleness_seconds > 15 ? "bad" : "plain"}`, `${age(watch.staleness_seconds)} ago`);
}

function drawStatus(status) {
  byId("replica").textContent = `${status.identity} \u00b7 version ${status.holdfast}`;
  byId("cards").replaceChildren(
    ...cards(status).filter(Boolean).map(([title, tone, value, detail]) => element(`div.card.${tone}`, small(title), element("b", value), small(detail))),
  );
  const staleFirst = [...status.proxies].sort((a, b) => a.in_sync - b.in_sync);
  drawList("proxies", staleFirst.map((proxy) => [
    [proxy.node, small(`${proxy.fleet}, for ${age(proxy.connected_seconds)}`), small(proxy.address)],
    pill(PROXY_TONES[proxy.state] ?? "bad", proxy.state),
  ]), "None is connected to this replica.");
  drawList("rejections", status.rejections.map((each) => [
    [`${each.type} ${each.name}`, small(`${each.fleet}, ${age(Date.now() / 1000 - each.time)} ago`), small(each.message)],
    pill(each.active ? "bad" : "plain", each.active ? "active" : "past"),
  ]), "No proxy has refused anything.");
  byId("watch-panel").hidden = !status.source.watches.length;
  const ownError = (watch) => status.source.reachable && watch.error && small(watch.error);
  drawList("watches", status.source.watches.map((watch) => [[watch.kind, ownError(watch)], watchState(watch)]));
}

function explained(answer) {
  const { rule } = answer;
  const served = (rule || answer.stream_backends.length) && answer.status < 400;
  const located = (each) => `${each.object} ${ruleName(each)}${each.location ? `, ${each.location}` : ""}`;
  return [
    ["Result", element(`b.toned.${served ? "good" : "bad"}`, answer.verdict)],
    ["Listener", `${answer.listener ? `${answer.listener}, ` : ""}port ${answer.port} of ${answer.fleet}`],
    rule && ["Rule", [located(rule), ": ", code(rule.match)]],
    ...(rule?.outcomes ?? []).map((each) => ["Outcome", [outcome(each), each.target && small(each.backend ? "sent as " : "location ", each.target)]]),
    ...answer.stream_backends.map((backend) => ["Backend", [code(backend.service), " ", endpoints(backend)]]),
    ...answer.near_misses.map((miss) => ["Near miss", [located(miss.rule), ": ", code(miss.rule.match), small(miss.reasons.join("; "))]]),
  ];
}

async function explain(event) {
  event.preventDefault();
  const query = new URLSearchParams({ url: byId("url").value.trim(), method: byId("method").value.trim() });
  if (byId("header").value.trim()) query.append("header", byId("header").value.trim());
  const answer = await ask(`explain?${query}`).catch(() => ({ error: "The replica does not answer." }));
  const groups = answer.error ? [[["Error", answer.error]]] : [
    ...answer.answers.map(explained),
    [
      ...answer.notes.filter((note) => note !== data.caveat).map((note) => ["Note", note]),
      ...answer.findings.map((each) => ["Finding", [each.object && `${each.object}: `, each.cause, small(place(each), " ", each.remedy)]]),
    ],
  ];
  const asList = (pairs) => element("dl", pairs.filter(Boolean).map(([term, value]) => [element("dt", term), element("dd", value)]));
  byId("explanation").replaceChildren(...groups.filter((pairs) => pairs.length).map(asList));
}

async function ask(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(60000) });
  return response.json();
}

let loaded = { revision: null, notBefore: 0 };

async function loadTables(revision) {
  const started = Date.now();
  const [served, { findings }] = [await ask("routes"), await ask("findings")];
  const problemsFirst = (findings ?? []).sort((a, b) => isProblem(b) - isProblem(a));
  Object.assign(data, served, { caveat: served.error ?? served.caveat, findings: problemsFirst, findingsKnown: findings !== null });
  // A large configuration under churn would otherwise keep the replica busy listing it.
  loaded = { revision, notBefore: Date.now() + 20 * (Date.now() - started) };
  drawTable();
}

async function poll() {
  let banner;
  try {
    if (!document.hidden || loaded.revision === null) {
      const status = await ask("status");
      const revision = `${status.identity} ${status.revision} ${status.serving} ${status.source.reachable}`;
      if (revision !== loaded.revision && Date.now() >= loaded.notBefore) await loadTables(revision);
      drawStatus(status);
    }
    banner = data.caveat;
  } catch {
    banner = "The replica does not answer. This is what it last said.";
  }
  byId("banner").textContent = banner;
  byId("banner").hidden = !banner;
  setTimeout(poll, POLL_MS);
}

function show(changes) {
  Object.assign(view, { shown: PAGE_ROWS }, changes);
  history.replaceState(null, "", `#${view.tab}`);
  drawTable();
}

for (const tab of Object.keys(TABS)) {
  const button = element("button");
  button.dataset.tab = tab;
  button.setAttribute("role", "tab");
  button.addEventListener("click", () => show({ tab }));
  byId("tabs").append(button);
}
byId("search").addEventListener("input", () => show({}));
byId("more").addEventListener("click", () => show({ shown: view.shown + PAGE_ROWS }));
byId("ask").addEventListener("submit", explain);
drawTable();
poll();
