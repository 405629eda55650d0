// Describes elements, and brings the page in line with a description.
//
// Text only ever becomes text nodes. Elements are changed in place, so an update every second
// disturbs neither the focus, a selection nor what is being typed.

/**
 * @typedef {string | number | boolean | null | undefined | ((event: never) => unknown)} Value
 * @typedef {Record<string, Value>} Attributes `id` tells an element from its siblings.
 * @typedef {{tag: string, attributes: Attributes, children: (Spec | string)[]}} Spec
 * @typedef {Spec | string | false | null | undefined} Child
 */

const SVG_TAGS = new Set(["svg", "path", "rect"]);

/**
 * @param {string} name A tag, and after it any classes: `"div.card.row"`.
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 * @returns {Spec}
 */
export function h(name, attributes = {}, ...children) {
  const [tag = "div", ...classes] = name.split(".").filter(Boolean);
  return {
    tag,
    attributes: { class: classes.join(" ") || null, ...attributes },
    children: children.flat().filter(isShown),
  };
}

/**
 * @param {Child} child
 * @returns {child is Spec | string}
 */
function isShown(child) {
  return Boolean(child);
}

/**
 * @param {Element} parent
 * @param {Child[]} children
 */
export function render(parent, children) {
  const old = [...parent.childNodes];
  const named = new Map(old.filter(hasId).map((node) => [node.id, node]));
  const unnamed = old.filter((node) => !hasId(node));
  const nodes = children.filter(isShown).map((child) => {
    const id = typeof child === "string" ? undefined : child.attributes.id;
    return update(id ? named.get(String(id)) : unnamed.shift(), child);
  });
  const kept = new Set(nodes);
  for (const node of old) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * @param {ChildNode} node
 * @returns {node is Element}
 */
function hasId(node) {
  return node instanceof Element && node.id !== "";
}

/**
 * @param {ChildNode | undefined} node
 * @param {Spec | string} child
 * @returns {ChildNode}
 */
function update(node, child) {
  if (typeof child === "string") {
    if (!(node instanceof Text)) return new Text(child);
    if (node.data !== child) node.data = child;
    return node;
  }
  const element = node instanceof Element && node.localName === child.tag ? node : make(child.tag);
  setAttributes(element, child.attributes);
  render(element, child.children);
  return element;
}

/** @param {string} tag */
function make(tag) {
  return SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
}

/** @type {WeakMap<Element, Attributes>} */
const given = new WeakMap();

/**
 * @param {Element} element
 * @param {Attributes} attributes
 */
function setAttributes(element, attributes) {
  const before = given.get(element) ?? {};
  for (const name of Object.keys({ ...before, ...attributes })) {
    const value = attributes[name];
    if (value === before[name]) continue;
    if (name.startsWith("on")) Reflect.set(element, name, value ?? null);
    else if (value === null || value === undefined) element.removeAttribute(name);
    else element.setAttribute(name, String(value));
  }
  given.set(element, attributes);
}

/**
 * An element of index.html.
 * @param {string} selector
 */
export function find(selector) {
  const element = document.querySelector(selector);
  if (element instanceof HTMLElement) return element;
  throw new Error(`the page has no ${selector}`);
}
