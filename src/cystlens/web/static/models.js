// The loaded models, and training a new one.
import { api, button, field, fileButton, fill, h, isBusy, newTab, poller, refill, select, upload, when } from "./common.js";
import { browse } from "./library.js";

const figure = ({ measure, value, interval }) => `${measure} ${value?.toFixed(3) ?? "undefined"}${interval ? ` (${interval.map((end) => end.toFixed(3)).join(" to ")})` : ""}`;
const duration = (seconds) => (seconds < 90 ? `${seconds} seconds` : seconds < 5400 ? `${Math.round(seconds / 60)} minutes` : `${(seconds / 3600).toFixed(1)} hours`);
const working = (job) => [h("progress", job.progress ? { value: job.progress } : {}), " ", job.state === "queued" ? "Waiting" : job.stage || "Starting"];

function loaded(status, reload) {
  const models = Object.entries(status.models).map(([role, model]) =>
    h(
      "div.row",
      {},
      h("span.grow", {}, h("b", {}, role === "diagnosis" ? model.classes.join(" / ") : "Recurrence"), `: ${figure(model.validated)} on ${model.validated.patients} ${model.synthetic ? "synthetic " : ""}patients. `, h("span.faint", {}, `Model ${model.id}`)),
      button("Unload", () => api(`models/${role}`, "DELETE").then(reload), { "aria-label": `Unload the ${role} model` }),
    ),
  );
  const load = fileButton("Load a model file", ([file]) => upload("models/files/new", file).then(reload), { accept: ".cystlens" });
  return h("section.card", {}, h("h2", {}, "In use"), models.length ? models : h("p", {}, "No model is loaded."), h("div.row", {}, load, button("Run the demo", () => api("jobs", "POST", { kind: "demo" }).then(reload))));
}

function findings(job) {
  if (isBusy(job)) return h("p", {}, working(job));
  if (job.error) return h("p.problem", {}, job.error);
  const { patients, cases, images, classes, positive, problems, notes, estimated_seconds } = job.result;
  const line = (kind) => ({ row, severity, message }) => h(kind, {}, { stop: "Stops training. ", failed: "Left out. " }[severity], row && `Row ${row}: `, message);
  return [
    h("p", {}, h("b", {}, `${patients} patients, ${cases} cases, ${images} images: `), Object.entries(classes).map(([name, count]) => `${count} ${name}`).join(", "), `. Must not be missed: ${positive.join(", ") || "none named"}.`),
    h("div.problems", {}, problems.map(line("p.problem")), notes.map(line("p.faint"))),
    estimated_seconds && h("p", {}, `${problems.length ? "" : "No problems. "}Training should take roughly ${duration(estimated_seconds)}.`),
  ];
}

function trainingForm(status, signal, started) {
  let [request, checking] = [null, null];
  const [chosen, choices, found] = [h("p"), h("div.columns"), h("div", { role: "status" })];
  const train = button("Train", () => api("jobs", "POST", { ...request, kind: "train" }).then(started), { className: "main", disabled: true });
  const watch = poller(signal, async () => {
    const asked = checking;
    const job = await api(`jobs/${asked}`);
    if (asked !== checking) return false;
    refill(found, job, () => job.state !== "cancelled" && findings(job));
    train.disabled = !job.result || job.result.problems.some((problem) => problem.severity === "stop");
    return isBusy(job);
  });

  async function check(changes) {
    Object.assign(request, changes);
    train.disabled = true;
    const folder = request.source !== "reviews" && !request.table.endsWith("/") && [" with the images in ", button(`Images folder/${request.folder}`, chooseFolder)];
    fill(chosen, h("b", {}, request.source === "reviews" ? "The reviewed cases" : request.table.replace(request.source === "upload" ? /^\w+ / : "", "")), folder);
    if (checking) await api(`jobs/${checking}/cancel`, "POST");
    checking = (await api("jobs", "POST", { ...request, kind: "check" })).id;
    await watch();
  }

  async function chooseFolder() {
    const picked = await browse("folder");
    if (picked) await check({ folder: picked[0][0] });
  }

  async function begin(source, table = "") {
    const hasColumns = source !== "reviews" && !table.endsWith("/");
    const { columns = [], patient = null, target = null } = hasColumns ? await api(`columns?${new URLSearchParams({ source, name: table })}`) : {};
    request = { source, table, folder: source === "library" ? table.split("/").slice(0, -1).join("/") : "", patient, target };
    const column = (key) => Object.assign(select(["", ...columns], { onchange: ({ target }) => check({ [key]: target.value || null }) }), { value: request[key] ?? "" });
    const diagnosis = [field("Diagnosis column", column("target"))];
    const covariates = select(columns, { multiple: true, size: 3, onchange: () => check({ covariates: [...covariates.selectedOptions].map((one) => one.value) }) });
    const recurrence = [field("Recurrence column", column("recurrence")), field("Follow-up column", column("follow_up")), field("Clinical columns", covariates)];
    const showKind = (later) => [diagnosis, recurrence].forEach((own, at) => own.forEach((label) => (label.hidden = later !== Boolean(at))));
    const kind = select(["Diagnosis", "Recurrence"], {
      onchange: () => {
        showKind(kind.value === "Recurrence");
        for (const label of [...diagnosis, ...recurrence]) label.querySelector("select").value = "";
        Object.assign(request, { target: null, recurrence: null, follow_up: null, covariates: [] });
        [train.disabled, checking] = [true, null];
        refill(found, null, () => h("p.faint", {}, "Choose the column."));
      },
    });
    showKind(false);
    const typed = (key, read, properties) => h("input", { ...properties, onchange: ({ target }) => check({ [key]: read(target) }) });
    fill(
      choices,
      hasColumns && [field("Predict", kind), diagnosis, recurrence, field("Patient column", column("patient"))],
      field("Must not be missed", typed("positive", (input) => input.value.split(","), { placeholder: "keratocyst and Gorlin" })),
      field("Microns per pixel", typed("mpp", (input) => Number(input.value) || null, { type: "number", step: "any", placeholder: "only if the files lack it" })),
      field("Recipe", Object.assign(select(status.recipes, { onchange: ({ target }) => check({ recipe: target.value }) }), { value: "default" })),
      h("label.row", {}, typed("skip_duplicates", (input) => input.checked, { type: "checkbox" }), "Go on without doubled images"),
    );
    await check({});
  }

  const sources = [
    status.has_library && [
      fileButton("Upload a table", async ([file]) => begin("upload", (await upload(`tables/files/${file.name}`, file)).table)),
      button("Choose a table in the images folder", () => browse("table").then((picked) => picked && begin("library", picked[0][0].replace(/^\/$/, "./")))),
    ],
    button("Use the reviewed cases", () => begin("reviews")),
  ];
  const hint = status.has_library ? "A CSV or Excel table with the patient, the file and the diagnosis. Your marks are used too." : "To train from a table, start cystlens with --images and the folder of slides.";
  return h("section.card", {}, h("h2", {}, "Train a model"), h("p.faint", {}, hint), h("div.row", {}, sources), chosen, choices, found, train);
}

function runRow(job, refresh) {
  const { kind, source, table, recipe } = job.request;
  const name = kind === "demo" ? "Demo, on synthetic slides" : `${source === "reviews" ? "Reviewed cases" : table.replace(source === "upload" ? /^\w+ / : "", "")}, ${recipe}`;
  const use = () => api(`jobs/${job.id}/use`, "POST").then(() => (location.hash = "#/"));
  const [state, actions] = isBusy(job)
    ? [working(job), button("Cancel", () => api(`jobs/${job.id}/cancel`, "POST").then(refresh), { "data-key": job.id })]
    : job.result
      ? [
          [`${figure(job.result)} on ${job.result.cases} cases`, job.result.failures.length > 0 && `; ${job.result.failures.length} inputs left out`],
          h("div.row", {}, newTab("Report", `/api/jobs/${job.id}/report`), h("a", { href: `/api/jobs/${job.id}/model` }, "Model file"), button("Use this model", use)),
        ]
      : [job.error ? h("div.problem.problems", {}, job.error) : "Cancelled"];
  return h("tr", {}, [name, when(job.added), state, actions].map((cell) => h("td", {}, cell)));
}

export async function modelsPage({ main, status, signal, reload }) {
  const runs = h("section");
  let demoRuns = false;
  const refresh = poller(signal, async () => {
    const jobs = await api("jobs");
    refill(runs, jobs, () => jobs.length > 0 && [h("h2", {}, "Runs"), h("table", {}, jobs.map((job) => runRow(job, refresh)))]);
    // The demo loads its models and adds a case.
    if (demoRuns && !jobs.some((job) => job.request.kind === "demo" && isBusy(job))) reload();
    demoRuns = jobs.some((job) => job.request.kind === "demo" && isBusy(job));
    return jobs.some(isBusy);
  });
  const started = () => refresh().then(() => main.scrollTo(0, 0));
  fill(main, h("div.page", {}, h("h1", {}, "Models and training"), loaded(status, reload), runs, trainingForm(status, signal, started)));
  await refresh();
}
