// Building elements, calling the API, and small formats.

/** An element. Children are always set as text, never as markup. */
export function h(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(properties)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), guarded(value));
    else if (key.includes("-") || key === "list") element.setAttribute(key, value);
    else element[key] = value;
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** Fill it only if `data` has changed, so that polling does not take the keyboard's place away. */
export function refill(element, data, build) {
  const state = JSON.stringify(data);
  if (element.shownState === state) return;
  const focused = element.contains(document.activeElement) && document.activeElement.dataset.key;
  element.shownState = state;
  fill(element, build());
  if (focused) element.querySelector(`[data-key="${focused}"]`)?.focus();
}

export const button = (text, onclick, properties = {}) => h("button", { type: "button", onclick, ...properties }, text);
export const field = (label, input) => h("label.field", {}, h("span.faint", {}, label), input);
export const newTab = (text, href) => h("a", { href, target: "_blank" }, text);
export const percent = (share) => (share > 0 && share < 0.005 ? "<1%" : share >= 0.995 && share < 1 ? ">99%" : `${Math.round(100 * share)}%`);
export const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const isBusy = ({ state }) => state === "queued" || state === "running";
export const isBlind = () => localStorage.blind === "true";

export function select(options, properties = {}) {
  const pairs = Array.isArray(options) ? options.map((one) => [one, one]) : Object.entries(options);
  return h("select", properties, pairs.map(([value, text]) => h("option", { value }, text)));
}

export function fileButton(text, chosen, properties = {}) {
  const { className = "", ...ofInput } = properties;
  const onchange = async () => {
    const files = [...input.files];
    input.value = "";
    if (files.length) await chosen(files);
  };
  const input = h("input", { type: "file", hidden: true, onchange, ...ofInput });
  return h("span", {}, button(text, () => input.click(), { className }), input);
}

export function notify(message) {
  const notice = document.querySelector("#notice");
  notice.hidden = !message;
  fill(notice, message && [h("span", {}, message), button("Dismiss", () => notify(""))]);
}

export const guarded = (action) => async (...given) => {
  try {
    return await action(...given);
  } catch (error) {
    notify(error.message);
  }
};

const UNREACHABLE = "cystlens is not running. Start it again, and open the address that it prints.";

export async function api(path, method = "GET", body = undefined) {
  const options = { method, body: JSON.stringify(body), headers: body ? { "content-type": "application/json" } : {} };
  const response = await fetch(`/api/${path}`, options).catch(() => Promise.reject(new Error(UNREACHABLE)));
  const answer = await response.json().catch(() => null);
  if (!response.ok) throw new Error(answer?.detail ?? `The server answered ${response.status}.`);
  return answer;
}

/** The browser streams the file from disk. */
export function upload(path, file, progress = () => {}) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("PUT", `/api/${path.split("/").map(encodeURIComponent).join("/")}`);
    request.responseType = "json";
    request.upload.onprogress = (event) => progress(event.loaded);
    request.onload = () => (request.status < 300 ? resolve(request.response) : reject(new Error(request.response?.detail)));
    request.onerror = () => reject(new Error(`The upload of ${file.name} was cut off.`));
    request.send(file);
  });
}

/** Repeat `step` for as long as it returns true and the page is open. Returns a function that starts it again. */
export function poller(signal, step) {
  let timer;
  const run = guarded(async () => {
    clearTimeout(timer);
    if (signal.aborted || !(await step())) return;
    clearTimeout(timer);
    timer = setTimeout(run, 500);
  });
  return run;
}
