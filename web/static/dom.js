// patchNode applies the minimal changes that make current equal to updated, which preserves scroll position, focus and
// selection. Children are matched by id if they have one. Elements with data-keep are skipped.
export function patchNode(current, updated) {
  if (current.nodeType !== Node.ELEMENT_NODE) {
    if (current.nodeValue !== updated.nodeValue) current.nodeValue = updated.nodeValue;
    return;
  }
  if (current.hasAttribute("data-keep") || current.isEqualNode(updated)) return;
  for (const { name } of [...current.attributes]) {
    if (!updated.hasAttribute(name)) current.removeAttribute(name);
  }
  for (const { name, value } of updated.attributes) {
    if (current.getAttribute(name) !== value) current.setAttribute(name, value);
  }
  patchChildren(current, updated);
}

const isWhitespaceNode = (node) => node.nodeType === Node.TEXT_NODE && !node.nodeValue.trim();

function patchChildren(current, updated) {
  const getMatchKey = (node) => (node.id ? `${node.nodeName}#${node.id}` : isWhitespaceNode(node) ? "blank" : node.nodeName);
  const unmatched = Map.groupBy(current.childNodes, getMatchKey);
  const pairs = [...updated.childNodes].map((child) => [unmatched.get(getMatchKey(child))?.shift(), child]);
  for (const existing of [...unmatched.values()].flat()) existing.remove();

  // Whitespace nodes are reinserted below, because moving an element past one would reset its focus and scroll
  // position.
  for (const [existing] of pairs) if (existing && isWhitespaceNode(existing)) existing.remove();
  let next = current.firstChild;
  for (const [existing, child] of pairs) {
    if (existing === next) next = next.nextSibling;
    else current.insertBefore(existing ?? child, next);
    if (existing) patchNode(existing, child);
  }
}

// setFormattedText sets the content of element, and renders backquoted spans as code.
export function setFormattedText(element, text) {
  element.replaceChildren(...text.split("`").map((part, i) =>
    i % 2 ? Object.assign(document.createElement("code"), { textContent: part }) : part));
}
