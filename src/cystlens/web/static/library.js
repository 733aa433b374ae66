// A dialog that browses the images folder.
import { api, button, fill, h } from "./common.js";

const join = (folder, name) => (folder ? `${folder}/${name}` : name);

/** `wanted` is "cases", "table" or "folder". Resolves to the chosen paths, grouped into cases, or to nothing. */
export function browse(wanted) {
  return new Promise((resolve) => {
    const dialog = document.body.appendChild(h("dialog", { "aria-label": "Images folder" }));
    const finish = (groups) => {
      resolve(groups);
      dialog.remove();
    };
    dialog.addEventListener("close", () => finish());

    async function open(path) {
      const { folders, images, tables } = await api(`library?${new URLSearchParams({ path })}`);
      const boxes = [];
      const tick = (name) => {
        if (wanted !== "cases") return null;
        boxes.push(h("input", { type: "checkbox", value: join(path, name), "aria-label": `Select ${name}` }));
        return boxes.at(-1);
      };
      const rows = [
        path && h("li", {}, button("↑ Up", () => open(path.split("/").slice(0, -1).join("/")))),
        folders.map((name) => h("li", {}, tick(name), button(`${name}/`, () => open(join(path, name))))),
        wanted === "table"
          ? tables.map((name) => h("li", {}, button(name, () => finish([[join(path, name)]]))))
          : images.map((name) => h("li", {}, h("label", {}, tick(name), " ", name))),
      ];
      const ticked = () => boxes.filter((box) => box.checked).map((box) => box.value);
      const actions = {
        cases: [
          button("Select all", () => boxes.forEach((box) => (box.checked = true))),
          button("Add as one case", () => ticked().length && finish([ticked()])),
          button("Add each as a case", () => finish(ticked().map((one) => [one])), { className: "main" }),
        ],
        table: button("This folder is laid out as class/patient/images", () => finish([[`${path}/`]])),
        folder: button("Use this folder", () => finish([[path]]), { className: "main" }),
      };
      fill(
        dialog,
        h("h2", {}, `Images folder/${path}`),
        h("ul.listing", {}, rows),
        h("div.row", {}, actions[wanted], h("span.grow"), button("Close", () => finish())),
      );
      if (!dialog.open) dialog.showModal();
      dialog.querySelector("input, button").focus();
    }
    open("").catch(() => finish());
  });
}
