// Callers choose their own names, so text only ever enters the page as text nodes.

const SVG_TAGS = ["svg", "g", "rect", "title"];
const HANDLERS = /** @type {const} */ (["onclick", "onsubmit", "onchange"]);

/** @param {Child} child @returns {(Node | string)[]} */
export const flatten = (child) => (Array.isArray(child) ? child.flatMap(flatten) : child ? [child] : []);

/**
 * @param {string} tag With any classes, as in "p.dim".
 * @param {Record<string, string | number | boolean | undefined | ((event: Event) => void)>} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const [name = "", ...classes] = tag.split(".");
  const node = SVG_TAGS.includes(name)
    ? document.createElementNS("http://www.w3.org/2000/svg", name)
    : document.createElement(name);
  if (classes.length) node.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") Object.assign(node, { [key]: value });
    else if (value !== undefined && value !== false) node.setAttribute(key, value === true ? "" : `${value}`);
  }
  node.append(...flatten(children));
  return node;
}

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {EventTarget | null} form @returns {Record<string, string>} */
export const valuesOf = (form) =>
  Object.fromEntries(
    [...new FormData(/** @type {HTMLFormElement} */ (form))].map(([name, value]) => [name, `${value}`.trim()]),
  );

/** @param {Node} node */
const identityOf = (node) => `${node.nodeName} ${node instanceof Element ? (node.getAttribute("data-key") ?? "") : ""}`;

/** @param {Node} node */
function isInUse(node) {
  const selection = getSelection();
  return (
    node.contains(document.activeElement) || (selection?.isCollapsed === false && selection.containsNode(node, true))
  );
}

/** @param {Node} old @param {Node} fresh */
function update(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames())
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  if (old instanceof HTMLElement && fresh instanceof HTMLElement)
    for (const name of HANDLERS) Object.assign(old, { [name]: fresh[name] });
  patch(old, [...fresh.childNodes]);
}

/**
 * Gives an element these children, and keeps the nodes that it has, so that focus and selection outlast a refresh. Nodes that can change
 * places need a `data-key`.
 * @param {Element} parent @param {Child} children
 */
export function patch(parent, children) {
  const olds = Map.groupBy([...parent.childNodes], identityOf);
  let next = parent.firstChild;
  for (const child of flatten(children)) {
    const fresh = typeof child === "string" ? document.createTextNode(child) : child;
    const old = olds.get(identityOf(fresh))?.shift();
    if (old) update(old, fresh);
    // Moving a node would drop its focus, so those before it make way.
    while (old?.isConnected && next && next !== old && isInUse(old)) {
      const skipped = next;
      next = next.nextSibling;
      skipped.remove();
    }
    if (old && old === next) next = old.nextSibling;
    else parent.insertBefore(old ?? fresh, next);
  }
  for (const unused of [...olds.values()].flat()) unused.remove();
}
