// The list of cases.
import { addFiles, bareName, droppedFiles } from "./adding.js";
import { api, button, fileButton, fill, guarded, h, isBlind, isBusy, poller, refill, select, when } from "./common.js";
import { browse } from "./library.js";

const PAGE = 100;
const SHOWN = { all: "All cases", unreviewed: "Not reviewed", reviewed: "Reviewed", referred: "Referred", positive: "Positive", failed: "Failed", waiting: "Waiting" };
const ORDERS = { urgency: "Referred and positive first", newest: "Newest first", oldest: "Oldest first", name: "By name" };
const STATES = { uploading: "Upload not finished", queued: "Waiting", cancelled: "Cancelled" };
// Kept while a case is open, so that coming back shows the same list.
const view = { search: "", show: "all", order: "urgency", offset: 0 };

function outcome({ state, progress, result, withheld }) {
  if (state === "running") return h("progress", { value: progress, "aria-label": "Diagnosing" });
  if (STATES[state] || withheld) return h("span.faint", {}, STATES[state] ?? "Hidden until you review it");
  if (result.status === "called") return h(`span.pill.${result.positive ? "positive" : ""}`, {}, result.call);
  if (result.status === "failed") return h("span.pill.failed", { title: result.reason }, "Failed");
  return result.model ? [h("span.pill.refer", {}, "Refer"), " ", h("span.faint", {}, result.reason.split(":")[0])] : h("span.faint", {}, "No model yet");
}

function row(one, refresh) {
  const act = (text, path, method, sure = () => true) =>
    button(text, async () => sure() && (await api(`cases/${one.id}${path}`, method), refresh()), { "aria-label": `${text} ${one.name}`, "data-key": `${text}-${one.id}` });
  const cells = [
    h("a", { href: `#/case/${one.id}`, "data-key": one.id }, one.name),
    one.patient,
    one.image_count,
    when(one.added),
    outcome(one),
    one.reviewed_as,
    [
      isBusy(one) && act("Cancel", "/cancel", "POST"),
      ["cancelled", "failed"].includes(one.state) && act("Retry", "/submit", "POST"),
      !isBusy(one) && !one.reviewed_as && act("Remove", "", "DELETE", () => confirm(`Remove ${one.name}, with its uploaded files and marks?`)),
    ],
  ];
  return h("tr", {}, cells.map((cell) => h("td", {}, cell)));
}

function agreementText({ agreed, compared, blind_agreed, blind_compared, reviewed }) {
  const blind = blind_compared ? `; blind, with ${blind_agreed} of ${blind_compared}` : "";
  return reviewed ? `${reviewed} reviewed. Reviewers agreed with ${agreed} of the model's ${compared} calls${blind}.` : "";
}

function welcome() {
  const demo = async () => {
    await api("jobs", "POST", { kind: "demo" });
    location.hash = "#/models";
  };
  return h(
    "section.card",
    {},
    h("h2", {}, "There is no model yet"),
    h("p", {}, "A model learns from your own department's slides and diagnoses. The demo shows how it all works, on synthetic slides, in about a minute."),
    h("div.row", {}, button("Train or load a model", () => (location.hash = "#/models"), { className: "main" }), button("Run the demo", demo)),
  );
}

export async function worklistPage({ main, status, signal }) {
  const [list, agreement] = [h("div"), h("span.faint.grow")];
  let asked = 0;
  const refresh = poller(signal, async () => {
    const turn = ++asked;
    const [{ cases, total }, agreed] = await Promise.all([api(`cases?${new URLSearchParams({ ...view, limit: PAGE, blind: isBlind() })}`), api("agreement")]);
    if (turn !== asked) return false;
    agreement.textContent = agreementText(agreed);
    const page = (text, by) => button(text, () => change({ offset: view.offset + by }), { disabled: view.offset + by < 0 || view.offset + by >= total, "data-key": text });
    refill(list, [cases, total, view], () =>
      total
        ? [
            h("table", {}, h("tr", {}, ["Case", "Patient", "Images", "Added", "Model's opinion", "Reviewed as", ""].map((title) => h("th", {}, title))), cases.map((one) => row(one, refresh))),
            total > PAGE && h("div.row", {}, page("Previous", -PAGE), `${view.offset + 1} to ${view.offset + cases.length} of ${total}`, page("Next", PAGE)),
          ]
        : h("p.empty", {}, view.search || view.show !== "all" ? "No case matches." : "Drop a slide here, or all the photos of one case."),
    );
    return cases.some(isBusy);
  });
  const change = (changes) => (Object.assign(view, { offset: 0 }, changes), refresh());
  const control = (key, input) => {
    input.value = view[key];
    input.addEventListener("input", () => change({ [key]: input.value }));
    return input;
  };
  const fromLibrary = async () => {
    for (const paths of (await browse("cases")) ?? []) await api("cases", "POST", { name: bareName(paths[0]), paths }).finally(refresh);
  };
  const chosen = (files) => addFiles(files.map((file) => ({ path: file.name, file })), refresh);

  fill(
    main,
    h(
      "div.page",
      {},
      !Object.keys(status.models).length && welcome(),
      h("div.row", {}, h("h1.grow", {}, "Worklist"), fileButton("Add a slide or photos", chosen, { multiple: true, className: "main" }), status.has_library && button("Browse the images folder", fromLibrary)),
      h(
        "div.row",
        {},
        control("search", h("input.grow", { type: "search", placeholder: "Search by case or patient", "aria-label": "Search" })),
        control("show", select(SHOWN, { "aria-label": "Show" })),
        control("order", select(ORDERS, { "aria-label": "Order" })),
      ),
      list,
      h("div.row", {}, agreement, h("a", { href: "/api/results.csv" }, "Results as CSV"), h("a", { href: "/api/cohort.csv" }, "Reviews as a cohort table")),
    ),
  );
  const dragging = (over) => (event) => {
    event.preventDefault();
    main.classList.toggle("dropping", over);
  };
  main.addEventListener("dragover", dragging(true), { signal });
  for (const name of ["dragleave", "drop"]) main.addEventListener(name, dragging(false), { signal });
  main.addEventListener("drop", guarded(async (event) => addFiles(await droppedFiles(event.dataTransfer), refresh)), { signal });
  await refresh();
}
