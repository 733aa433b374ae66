// Turn dropped or chosen files into cases.
import { api, button, field, fill, h, upload } from "./common.js";

const SLIDE = /\.(svs|ndpi|scn|bif|qptiff|btf|svslide)$/i;
export const bareName = (path) => path.split("/").at(-1).replace(/(\.ome)?\.\w{3,7}$/i, "");

/** Files with their paths, from folders too. */
export async function droppedFiles(transfer) {
  async function walk(entry) {
    if (entry.isFile) return [{ path: entry.fullPath.slice(1), file: await new Promise((...ends) => entry.file(...ends)) }];
    const [reader, found] = [entry.createReader(), []];
    for (let batch; (batch = await new Promise((...ends) => reader.readEntries(...ends))).length; ) {
      for (const child of batch) found.push(...(await walk(child)));
    }
    return found;
  }
  const items = [...transfer.items].filter((item) => item.kind === "file").map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
  return (await Promise.all(items.map(([entry, file]) => (entry ? walk(entry) : { path: file.name, file })))).flat();
}

/** Ask what the files are, then upload them. `changed` is called as cases appear. */
export function addFiles(dropped, changed) {
  const files = dropped.filter(({ path }) => !/(^|\/)\./.test(path));
  if (!files.length) return;
  const first = files[0].path;
  const name = h("input", { required: true, maxLength: 200, value: first.includes("/") ? first.split("/")[0] : bareName(first) });
  const patient = h("input", { maxLength: 200 });
  const mpp = h("input", { type: "number", step: "any", min: 0.05, max: 20, placeholder: "only if the files lack it" });
  const each = h("input", { type: "checkbox" });
  const progress = h("progress", { max: files.reduce((sum, { file }) => sum + file.size, 1), value: 0 });
  const dialog = document.body.appendChild(h("dialog", { "aria-label": "New case", onclose: () => dialog.remove() }));

  async function send(event) {
    event.preventDefault();
    const cases = each.checked ? files.map((one) => [bareName(one.path), [one]]) : [[name.value, files]];
    fill(dialog, h("h2", {}, "Uploading"), progress, h("p.faint", {}, "Keep this page open until it is done."));
    let sent = 0;
    try {
      for (const [title, own] of cases) {
        const { id } = await api("cases", "POST", { name: title, patient: patient.value, mpp: Number(mpp.value) || null });
        for (const { path, file } of own) {
          await upload(`cases/${id}/files/${path}`, file, (bytes) => (progress.value = sent + bytes));
          sent += file.size;
        }
        await api(`cases/${id}/submit`, "POST");
        changed();
      }
    } finally {
      dialog.close();
      changed();
    }
  }

  fill(
    dialog,
    h(
      "form",
      { onsubmit: send },
      h("h2", {}, `New case of ${files.length} ${files.length > 1 ? "files" : "file"}`),
      field("Case name", name),
      h("div.columns", {}, field("Patient id (optional)", patient), field("Microns per pixel", mpp)),
      files.length > 1 && files.every(({ path }) => SLIDE.test(path) || /\.tiff?$/i.test(path)) && h("label", {}, each, " Each file is a case of its own"),
      h("div.row", {}, h("button.main", {}, "Add case"), button("Cancel", () => dialog.close())),
    ),
  );
  dialog.showModal();
}
