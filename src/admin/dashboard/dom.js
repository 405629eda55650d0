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
 * If the focused element has to go, the focus passes to the nearest that held it and remains, so
 * that the Tab key goes on from there.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function render(parent, children) {
  const focused = document.activeElement;
  const holders = [];
  for (let it = focused?.parentElement; it && parent.contains(it); it = it.parentElement) {
    holders.push(it);
  }
  updateChildren(parent, children.filter(isShown));
  const heir = !focused?.isConnected && holders.find((it) => it.isConnected);
  if (!heir) return;
  heir.tabIndex = -1;
  heir.focus({ preventScroll: true });
}

/**
 * @param {Element} parent
 * @param {(Spec | string)[]} children
 */
function updateChildren(parent, children) {
  const old = [...parent.childNodes];
  const byKind = Map.groupBy(old, (node) => kinds.get(node));
  const nodes = children.map((child) => update(byKind.get(kindOf(child))?.shift(), child));
  const kept = new Set(nodes);
  for (const node of old) if (!kept.has(node)) node.remove();
  // Moving an element takes the focus from it, so the others are moved around that one.
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @type {WeakMap<Node, string>} */
const kinds = new WeakMap();

/**
 * A node is used again only for a child of its kind, so one that appears shifts no other's place.
 * @param {Spec | string} child
 */
function kindOf(child) {
  if (typeof child === "string") return "";
  const { id, class: classes, name } = child.attributes;
  if (child.tag === "option") return `option ${child.attributes.value}`;
  return `${child.tag} ${id ?? name ?? String(classes).split(" ")[0]}`;
}

/**
 * @param {ChildNode | undefined} node
 * @param {Spec | string} child
 * @returns {ChildNode}
 */
function update(node, child) {
  if (typeof child === "string") {
    const text = node instanceof Text ? node : new Text();
    if (text.data !== child) text.data = child;
    kinds.set(text, kindOf(child));
    return text;
  }
  const element = node instanceof Element ? node : make(child.tag);
  kinds.set(element, kindOf(child));
  updateChildren(element, child.children);
  setAttributes(element, child.attributes);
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
    // As an attribute, a value would no longer show once something has been typed or chosen.
    else if (name === "value" && isField(element)) setValue(element, String(value ?? ""));
    else if (value === null || value === undefined) element.removeAttribute(name);
    else element.setAttribute(name, String(value));
  }
  given.set(element, attributes);
}

/**
 * @param {Element} element
 * @returns {element is HTMLInputElement | HTMLSelectElement}
 */
function isField(element) {
  return element instanceof HTMLInputElement || element instanceof HTMLSelectElement;
}

/**
 * Setting the value that a field has would move its caret.
 * @param {HTMLInputElement | HTMLSelectElement} field
 * @param {string} value
 */
function setValue(field, value) {
  if (field.value !== value) field.value = value;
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
