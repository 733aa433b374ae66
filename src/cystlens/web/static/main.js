// Choose the page from the address.
import { casePage } from "./case.js";
import { api, fill, guarded, h, isBlind, notify } from "./common.js";
import { modelsPage } from "./models.js";
import { worklistPage } from "./worklist.js";

const main = document.querySelector("main");
const blind = document.querySelector("#blind");
let leaving = new AbortController();

const show = guarded(async () => {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const [, page, id] = location.hash.split("/");
  const status = await api("status");
  if (signal.aborted) return;
  const models = Object.values(status.models);
  const synthetic = models.some((model) => model.synthetic) && "Demo model, trained on synthetic images: not for patients";
  document.querySelector("#model-note").textContent = models.length ? synthetic || "" : "No model loaded";
  for (const link of document.querySelectorAll("header a")) link.ariaCurrent = link.hash === `#/${page ?? ""}` ? "page" : null;
  fill(main, h("p.page.faint", {}, "Loading…"));
  main.tabIndex = -1;
  main.focus();
  await ({ case: casePage, models: modelsPage }[page] ?? worklistPage)({ main, status, signal, id: Number(id), reload: show });
});

// The cookie now holds the secret, so it need not stay in the address bar.
history.replaceState(null, "", location.pathname + location.hash);
blind.checked = isBlind();
blind.addEventListener("change", () => {
  localStorage.blind = blind.checked;
  show();
});
addEventListener("hashchange", () => {
  notify("");
  show();
});
show();
