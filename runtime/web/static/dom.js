// Building the page. Text only ever becomes text nodes, so no device can write markup.

export const $ = (id) => document.getElementById(id);

const present = (children) => children.flat().filter((child) => child || child === 0);

/** `h("span.pill.ok", {title}, "text")`. Children that are null, false or "" are left out. */
export function h(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...present(children));
  return element;
}

export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...present(children));
  return element;
}

/** Replace only the children that differ, so that selections and focus outlive a refresh. */
export function fill(parent, ...children) {
  const nodes = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  nodes.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
  while (parent.childNodes.length > nodes.length) parent.lastChild.remove();
}

let toastTimer;

export function toast(message, bad = false) {
  fill($("toast"), h(bad ? "p.bad" : "p", {}, message));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill($("toast")), bad ? 12000 : 5000);
}

/** Ask before a change that is not easily seen or taken back. */
export function confirmed(title, text, action) {
  $("confirm-title").textContent = title;
  $("confirm-text").textContent = text;
  $("confirm").textContent = action;
  return agreed($("confirm-dialog"));
}

/** Show a dialog, and resolve to whether its main button closed it. */
export function agreed(dialog) {
  dialog.returnValue = "";
  if (!dialog.open) dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}
