// morph makes the children of old equal to those of fresh. It keeps the elements that both have, and so the focus,
// the scroll position and what the user has typed. Siblings are matched by id, or else by position.
export function morph(old, fresh) {
  const wanted = new Set([...fresh.children].map((child) => child.id));
  const byID = new Map();
  for (const child of [...old.children].filter((child) => child.id)) {
    if (wanted.has(child.id)) byID.set(child.id, child);
    else child.remove();
  }

  let cursor = old.firstChild;
  const dropCursor = () => {
    const dropped = cursor;
    cursor = cursor.nextSibling;
    dropped.remove();
  };
  for (const next of [...fresh.childNodes]) {
    let match = byID.get(next.id);
    while (match && cursor && !cursor.id) dropCursor();
    if (!next.id && cursor && !cursor.id && cursor.nodeName === next.nodeName) match = cursor;

    if (match && match === cursor) cursor = cursor.nextSibling;
    else old.insertBefore(match ?? next, cursor);
    if (match && !match.isEqualNode(next)) update(match, next);
  }
  while (cursor) dropCursor();
}

function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (!old.dataset.src) morph(old, fresh); // An element with data-src gets its own content.
}
