// A chart over time, as stacked bars or as lines. The pointer and the arrow keys read its values.

/** @import { Tone } from "./parts.js" */
import { h } from "./dom.js";
import { card } from "./parts.js";

/**
 * @typedef {{name: string, tone: Tone, values: (number | null)[]}} Series
 * @typedef {object} Chart
 * @property {string} title
 * @property {"bars" | "lines"} shape
 * @property {string[]} times A label for each step.
 * @property {Series[]} series
 * @property {(value: number) => string} format
 * @property {number} least The top of the scale when there is little to show.
 */

/** The step being read. All charts share it, so that they can be compared. */
let cursor = /** @type {number | null} */ (null);

/**
 * @param {Chart} chart
 * @param {() => void} redraw
 */
export function chart({ title, shape, times, series, format, least }, redraw) {
  const steps = times.length;
  const heights = shape === "bars" ? stacked(series) : series.map(({ values }) => values);
  const top = ceiling(Math.max(least, ...heights.flat().map((value) => value ?? 0)));
  const marks = series.map(({ tone }, index) => {
    const ys = (heights[index] ?? []).map((value) => (value === null ? null : 1 - value / top));
    return shape === "bars"
      ? h(`path.bars.${tone}`, { d: bars(ys) })
      : h(`path.trace.${tone}`, { d: line(ys) });
  });
  const plot = h(
    "svg",
    {
      viewBox: `0 0 ${steps} 1`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${title}. The arrow keys read its values.`,
      ...reading(steps, redraw),
    },
    h("path.rule", { d: `M0 0H${steps}M0 .5H${steps}M0 1H${steps}` }),
    marks.reverse(),
    cursor !== null && h("path.cursor", { d: `M${cursor + 0.5} 0V1` }),
  );
  const scale = [top, top / 2, 0].map((value) => h("span", {}, value ? format(value) : "0"));
  const ends = [0, steps >> 1, steps - 1].map((step) => h("span", {}, times[step]));
  return card(
    title,
    legend(series, times, format),
    h("div.chart", {}, h("div.scale", {}, scale), plot, h("div.times.row.spread", {}, ends)),
  );
}

/**
 * @param {Series[]} series
 * @param {string[]} times
 * @param {(value: number) => string} format
 */
function legend(series, times, format) {
  const entries = series.map(({ name, tone, values }) => {
    const value = cursor === null ? null : (values[cursor] ?? null);
    return h(`span.dot.${tone}`, {}, name, value !== null && ` ${format(value)}`);
  });
  return h("div.row.legend", {}, cursor !== null && h("span", {}, times[cursor]), entries);
}

/**
 * @param {number} steps
 * @param {() => void} redraw
 */
function reading(steps, redraw) {
  /** @param {number | null} step */
  const move = (step) => {
    cursor = step === null ? null : Math.min(Math.max(step, 0), steps - 1);
    redraw();
  };
  return {
    tabindex: 0,
    onpointermove: (/** @type {PointerEvent & {currentTarget: Element}} */ event) => {
      const { left, width } = event.currentTarget.getBoundingClientRect();
      move(Math.floor(((event.clientX - left) / width) * steps));
    },
    onkeydown: (/** @type {KeyboardEvent} */ { key }) => {
      if (key === "ArrowLeft") move((cursor ?? steps) - 1);
      if (key === "ArrowRight") move((cursor ?? -1) + 1);
    },
    onpointerleave: () => move(null),
    onblur: () => move(null),
  };
}

/**
 * Each series added to those before it.
 * @param {Series[]} series
 */
function stacked(series) {
  let below = /** @type {number[]} */ ([]);
  return series.map(({ values }) => {
    below = values.map((value, step) => (value ?? 0) + (below[step] ?? 0));
    return below;
  });
}

/**
 * The next round number whose half is round too.
 * @param {number} value
 */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 4, 6, 8].find((times) => times * unit >= value) ?? 10);
}

/** @param {(number | null)[]} ys */
function bars(ys) {
  return ys.map((y, x) => `M${x + 0.12} 1V${y ?? 1}h.76V1z`).join("");
}

/**
 * A step without a value leaves a gap, and a lone value is a dash.
 * @param {(number | null)[]} ys
 */
function line(ys) {
  const pieces = ys.map((y, x) => {
    if (y === null) return "";
    return (ys[x - 1] ?? null) === null ? `M${x + 0.3} ${y}h.4` : `L${x + 0.5} ${y}`;
  });
  return pieces.join("");
}
