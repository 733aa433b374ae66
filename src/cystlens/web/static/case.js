// One case: its images, the model's opinion, and the review.
import { api, button, field, fill, guarded, h, isBlind, isBusy, newTab, notify, percent, poller, refill, when } from "./common.js";
import { Stage } from "./stage.js";
import { Teaching } from "./teaching.js";

const STATES = { uploading: "The upload did not finish", queued: "Waiting its turn", running: "Diagnosing", cancelled: "Cancelled" };
const picture = (image, [x, y, width, height]) => h("img", { src: `/api/images/${image}/field.jpg?${new URLSearchParams({ x, y, width, height })}`, alt: "", loading: "lazy" });

function opinion(result, prefix = "") {
  const title = { called: result.call, refer: result.model ? "Refer: the model does not know" : "No model yet", failed: "Failed" }[result.status];
  const risks = Object.entries(result.risks).map(([horizon, risk]) => [`Within ${horizon} ${result.time_unit ?? "time units"}`, risk]);
  const shares = [...Object.entries(result.probabilities), ...risks];
  return h(
    `div.opinion.${result.status}`,
    {},
    prefix && h("div.faint", {}, prefix),
    h("b", {}, title),
    result.reason && h("p", {}, result.reason),
    result.status === "refer" && shares.length > 0 && h("p.faint", {}, "For information only:"),
    shares.map(([name, share]) => h("div.share", {}, h("span", {}, name), h("span", {}, percent(share)), h("progress", { value: share, "aria-hidden": true }))),
    result.synthetic && h("p.faint", {}, "From a model of synthetic images."),
  );
}

function opinions(one, act) {
  if (STATES[one.state]) {
    const action = isBusy(one) ? button("Cancel", () => act("cancel"), { "data-key": "cancel" }) : button(one.state === "uploading" ? "Diagnose what arrived" : "Diagnose", () => act("submit"));
    return h("div.opinion", {}, h("b", {}, STATES[one.state]), h("div.row", {}, one.state === "running" && h("progress", { value: one.progress }), action));
  }
  if (one.withheld) return h("div.opinion", {}, h("b", {}, "Blind reading"), h("p", {}, "The model's opinion appears when you have saved your own."));
  const { tiles, tiles_at_full_resolution: closely, risk, recurrence } = one.result;
  const passes = `${closely.toLocaleString("en")} of ${tiles.toLocaleString("en")} tiles were examined at full resolution, and the rest in a first pass. `;
  return [
    opinion(one.result, risk !== null && "Recurrence"),
    recurrence && opinion(recurrence, "Recurrence"),
    closely < tiles && h("p.faint", {}, passes, button("Examine every tile", () => act("submit", { exhaustive: true }))),
  ];
}

function reviewForm(status, classes, save) {
  const diagnosis = h("input", { required: true, maxLength: 200, list: "classes", autocomplete: "off" });
  const note = h("textarea", { rows: 2, maxLength: 10000 });
  const reviewer = h("input", { required: true, maxLength: 200, value: status.account ?? localStorage.reviewer ?? status.user, readOnly: Boolean(status.account) });
  const send = async (name) => {
    localStorage.reviewer = reviewer.value;
    await save({ diagnosis: name, note: note.value, reviewer: reviewer.value });
    diagnosis.value = note.value = "";
  };
  const onsubmit = (event) => (event.preventDefault(), send(diagnosis.value));
  const element = h(
    "form",
    { onsubmit },
    h("datalist", { id: "classes" }, classes.map((value) => h("option", { value }))),
    field("Your diagnosis", diagnosis),
    field("Note", note),
    h("div.row", {}, h("label.grow", {}, h("span.faint", {}, "By "), Object.assign(reviewer, { size: 12 })), h("button", {}, "Save review")),
  );
  return { element, send };
}

function detailsForm(one, status, act) {
  const mpp = h("input", { type: "number", step: "any", min: 0.05, max: 20, value: one.mpp ?? "", placeholder: "from the files" });
  const inputs = (status.models.recurrence?.covariates ?? []).map((name) => [name, h("input", { value: one.covariates[name] ?? "", placeholder: "unknown" })]);
  const onsubmit = (event) => {
    event.preventDefault();
    return act("submit", { mpp: Number(mpp.value) || null, covariates: Object.fromEntries(inputs.map(([name, input]) => [name, input.value.trim() || null])) });
  };
  const form = h("form", { onsubmit }, field("Microns per pixel", mpp), inputs.map((pair) => field(...pair)), h("button", {}, "Diagnose again"));
  return h("details", {}, h("summary", {}, inputs.length ? "Scale and clinical details" : "Scale, and diagnosing again"), form);
}

export async function casePage({ main, status, signal, id }) {
  const load = () => api(`cases/${id}?blind=${isBlind()}`);
  let one = await load().catch((error) => void fill(main, h("div.page", {}, h("p.empty", {}, error.message, " ", h("a", { href: "#/" }, "Back to the worklist")))));
  if (!one || signal.aborted) return;
  const classes = status.models.diagnosis?.classes ?? [];
  const stage = new Stage(signal);
  const teaching = new Teaching(stage, classes);
  const [verdict, agreeing, history, slides, strip, links] = ["div", "div", "ul.history", "div.slides", "div.strip", "div.row"].map((tag) => h(tag));
  const nothing = stage.element.appendChild(h("p.empty", { hidden: true }, "There is no image to show."));
  let [imageAt, fieldAt, overlaysOf] = [0, -1, ""];

  const fields = () => (one.result ? [...one.result.fields_for, ...one.result.fields_against] : []);
  const act = async (what, body) => (await api(`cases/${id}/${what}`, "POST", body), refresh());
  const review = reviewForm(status, classes, (body) => act("reviews", { ...body, blind: one.withheld }));

  async function showImage(at) {
    imageAt = (at + one.images.length) % one.images.length;
    const image = one.images[imageAt];
    const state = JSON.stringify([image, one.state === "done", one.withheld]);
    nothing.hidden = Boolean(image) && one.state !== "failed";
    if (nothing.hidden && overlaysOf !== state) {
      overlaysOf = state;
      await stage.open(image.id, one.result, one.withheld);
      if (stage.image) await teaching.load();
    }
    render();
  }

  async function showField(at) {
    const all = fields();
    if (!all.length) return;
    fieldAt = (at + all.length) % all.length;
    const { image, box } = all[fieldAt];
    await showImage(one.images.findIndex((own) => own.id === image));
    if (stage.image?.id === image) stage.jumpTo(box);
  }

  function render() {
    const { result, images, reviews } = one;
    refill(verdict, [one.state, one.progress, result, one.withheld], () => opinions(one, act));
    const call = result?.risk === null && result.call;
    refill(agreeing, [call], () => call && button(`Agree: ${call}`, () => review.send(call), { className: "main" }));
    refill(history, reviews, () => reviews.toReversed().map((own) => h("li", {}, h("b", {}, own.diagnosis), h("span.faint", {}, ` by ${own.reviewer}, ${when(own.at)}${own.blind ? ", blind" : ""}`), own.note && h("div", {}, own.note))));
    refill(slides, [images, imageAt, nothing.hidden], () => nothing.hidden && [
      h("p.faint", { style: "width: 100%; margin: 0" }, images[imageAt].name, images.length > 1 && [` (${imageAt + 1} of ${images.length}) `, h("kbd", {}, "["), " ", h("kbd", {}, "]")]),
      images.length > 1 && images.map((image, at) => button(picture(image.id, [0, 0, 1e6, 1e6]), () => showImage(at), { title: image.name, "aria-label": image.name, "aria-current": at === imageAt, "data-key": at })),
    ]);
    const side = (title, own, first) => h("div", {}, h("div.faint", {}, title), own.map(({ image, box, probability }, at) =>
      button([picture(image, box), percent(probability)], () => showField(first + at), { "aria-current": first + at === fieldAt, "data-key": first + at })));
    refill(strip, [fields(), fieldAt], () => fields().length > 0 && [
      side([`Most for ${result.weighed} `, h("kbd", {}, "n"), " next ", h("kbd", {}, "p"), " previous"], result.fields_for, 0),
      result.fields_against.length > 0 && side("Most against", result.fields_against, result.fields_for.length),
    ]);
    const reported = one.state === "done" && result?.model;
    refill(links, [reported, imageAt, stage.image?.has_findings], () => reported && [
      newTab("Report to print", `/api/cases/${id}/report`),
      stage.image?.has_findings && h("a", { href: `/api/images/${images[imageAt].id}/qupath.geojson` }, "GeoJSON for QuPath"),
    ]);
  }

  const refresh = poller(signal, async () => {
    one = await load();
    // An image that cannot be opened will fail the case, which then says why.
    await showImage(imageAt || 0).catch((error) => (render(), isBusy(one) || notify(error.message)));
    return isBusy(one);
  });

  const title = [h("h1", {}, one.name), one.patient && h("div.faint", {}, `Patient ${one.patient}`)];
  fill(main, h("div.case", {}, stage.element, strip, h("aside", {}, title, slides, verdict, links, h("h2", {}, "Review"), agreeing, review.element, history, teaching.element, detailsForm(one, status, act))));
  stage.describe();
  const keys = {
    n: () => showField(fieldAt + 1),
    p: () => showField(Math.max(fieldAt, 0) - 1),
    "]": () => showImage(imageAt + 1),
    "[": () => showImage(imageAt - 1),
    h: () => stage.toggle("heat"),
    t: () => stage.toggle("tissue"),
    q: () => stage.toggle("quality"),
    r: () => stage.toggle("resolution"),
    m: () => teaching.markCentre(false),
    x: () => teaching.markCentre(true),
  };
  const typing = "input:not([type=range], [type=checkbox]), textarea, select";
  addEventListener("keydown", guarded((event) => stage.image && !event.ctrlKey && !event.metaKey && !event.target.matches(typing) && keys[event.key]?.()), { signal, capture: true });
  await refresh();
  if (document.activeElement === main) stage.viewer?.canvas.focus();
}
