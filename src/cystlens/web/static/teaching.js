// Mark tiles or draw regions, and accept or reject the tiles that look like them.
import { api, button, field, fill, guarded, h, select } from "./common.js";

const NOT_LINING = "not lining";
const COLOURS = { lining: "#009e73", [NOT_LINING]: "#222222" };
const SUGGESTED = "#f0e442";

export class Teaching {
  marks = [];
  undone = []; // earlier versions of the marks
  similar = { tiles: [], likeness: [] };
  tool = "tile";
  stroke = [];
  saving = Promise.resolve();

  constructor(stage, classes) {
    this.stage = stage;
    this.label = select(["lining", NOT_LINING, ...classes], { onchange: () => this.suggest() });
    this.least = h("input", { type: "range", min: 0.1, max: 0.9, step: 0.02, value: 0.4, oninput: () => this.describe() });
    this.tools = Object.entries({ tile: "Click tiles", draw: "Draw a region" }).map(([name, text]) => button(text, () => ((this.tool = name), this.describe()), { name }));
    this.accept = button("Accept all", () => this.markSuggested(this.label.value), { className: "main" });
    this.reject = button("Reject all", () => this.markSuggested(NOT_LINING));
    this.undo = button("Undo", () => this.save(this.undone.pop(), false));
    this.summary = h("p", { role: "status" });
    this.crosshair = stage.element.appendChild(h("div.crosshair", { hidden: true }, "+"));
    this.element = h(
      "details",
      { ontoggle: () => this.toggled() },
      h("summary", {}, "Teach"),
      field("Mark as", this.label),
      h("div.row", {}, this.tools, this.undo),
      h("p.faint", {}, "Click again to clear a mark; shift-click marks “not lining”. By keyboard, ", h("kbd", {}, "m"), " and ", h("kbd", {}, "x"), " do the same under the cross."),
      this.summary,
      field("How alike a suggestion must be", this.least),
      h("div.row", {}, this.accept, this.reject),
    );
    stage.painters.push((context) => this.paint(context));
  }

  /** Call when the stage shows another image, or has new findings. */
  async load() {
    const { viewer, image } = this.stage;
    if (!this.listening) {
      this.listening = true;
      const on = (name, tool, act) =>
        viewer.addHandler(name, (event) => {
          if (!this.element.open || this.tool !== tool || !this.stage.image) return;
          event.preventDefaultAction = true;
          guarded(act)(this.stage.pointAt(event.position), event);
        });
      on("canvas-click", "tile", (point, event) => event.quick && this.markAt(point, event.shift));
      on("canvas-double-click", "tile", () => {});
      on("canvas-drag", "draw", (point) => (this.stroke.push(point), this.stage.draw()));
      on("canvas-drag-end", "draw", () => {
        const outline = this.stroke.splice(0);
        return outline.length > 2 && this.save([...this.marks, { label: this.label.value, outline }]);
      });
    }
    if (this.imageId !== image.id) {
      Object.assign(this, { imageId: null, marks: [], undone: [], similar: { tiles: [], likeness: [] } });
      const { marks } = await this.saving.then(() => api(`images/${image.id}/marks`));
      if (this.stage.image?.id !== image.id) return;
      Object.assign(this, { imageId: image.id, marks });
    }
    await this.suggest();
  }

  toggled() {
    this.crosshair.hidden = !this.element.open;
    if (this.element.open && this.stage.shown.heat) this.stage.toggle("heat");
    if (this.element.open) this.element.scrollIntoView({ block: "nearest" });
    return this.suggest();
  }

  outlineOf(tile) {
    const { corners, size } = this.stage.image.findings;
    const [[x, y], [width, height]] = [corners[tile], size];
    return [[x, y], [x + width, y], [x + width, y + height], [x, y + height]];
  }

  markCentre(against) {
    const { zoom } = this.stage;
    return this.element.open && this.markAt(this.stage.pointAt(new OpenSeadragon.Point(zoom.clientWidth / 2, zoom.clientHeight / 2)), against);
  }

  markAt([x, y], against) {
    const context = document.createElement("canvas").getContext("2d");
    const under = this.marks.findLast(({ outline }) => context.isPointInPath(path(outline), x, y));
    if (under && !against) return this.save(this.marks.filter((mark) => mark !== under));
    const { corners = [], size } = this.stage.image.findings ?? {};
    const tile = corners.findIndex(([left, top]) => x >= left && y >= top && x < left + size[0] && y < top + size[1]);
    if (tile < 0) return;
    const outline = this.outlineOf(tile);
    return this.save([...this.marks.filter((mark) => `${mark.outline}` !== `${outline}`), { label: against ? NOT_LINING : this.label.value, outline }]);
  }

  suggested() {
    return this.similar.tiles.filter((_, at) => this.similar.likeness[at] >= this.least.value);
  }

  markSuggested(label) {
    return this.save([...this.marks, ...this.suggested().map((tile) => ({ label, outline: this.outlineOf(tile) }))]);
  }

  async save(marks, undoable = true) {
    const id = this.imageId;
    if (id !== this.stage.image?.id) return;
    if (undoable) this.undone.push(this.marks);
    Object.assign(this, { marks, similar: { tiles: [], likeness: [] }, unsaved: true });
    this.describe();
    // One after another, so that an earlier save cannot land on a later one.
    const saved = this.saving.then(() => api(`images/${id}/marks`, "PUT", { marks }));
    this.saving = saved.catch(() => {});
    await saved;
    if (marks !== this.marks) return;
    this.unsaved = false;
    await this.suggest();
  }

  async suggest() {
    const { marks, imageId } = this;
    const wanted = this.element.open && marks.length && this.stage.image?.findings;
    const similar = wanted ? await api(`images/${imageId}/similar?${new URLSearchParams({ label: this.label.value })}`) : { tiles: [], likeness: [] };
    if (marks === this.marks) this.similar = similar;
    this.describe();
  }

  describe() {
    const count = this.suggested().length;
    for (const tool of this.tools) tool.ariaPressed = tool.name === this.tool;
    [this.accept.disabled, this.reject.disabled, this.undo.disabled] = [!count, !count || this.label.value === NOT_LINING, !this.undone.length];
    const found = this.stage.image?.findings ? [h("span.swatch", { style: `background: ${SUGGESTED}` }), `${count} similar tiles.`] : " Tiles can be marked once the image has been examined.";
    fill(this.summary, `${this.marks.length} marks ${this.unsaved ? "not saved yet" : "saved"}.`, found);
    this.stage.draw();
  }

  paint(context) {
    if (this.imageId !== this.stage.image.id) return;
    const shape = (outline, colour, opacity) => {
      [context.fillStyle, context.strokeStyle] = [colour + opacity, colour];
      context.fill(path(outline));
      context.stroke(path(outline));
    };
    if (this.element.open && this.stage.image.findings) for (const tile of this.suggested()) shape(this.outlineOf(tile), SUGGESTED, "66");
    for (const { label, outline } of this.marks) shape(outline, COLOURS[label] ?? "#0072b2", this.element.open ? "44" : "00");
    if (this.stroke.length) shape(this.stroke, "#0072b2", "22");
  }
}

const path = (outline) => new Path2D(`M${outline.join("L")}Z`);
