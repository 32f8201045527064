// An action's form. Nothing is sent until it is confirmed there.

import { ApiError } from "./api.js";
import { byId, h, patch, valuesOf } from "./dom.js";
import { sentence } from "./format.js";

/**
 * @typedef {object} Action
 * @property {string} label Of its button.
 * @property {Role[]} roles Those that may, beside admin.
 * @property {string} title
 * @property {Child} effect
 * @property {() => Child} [fields]
 * @property {(values: Record<string, string>) => Promise<Child>} run Gives what came of it.
 */

/** @param {Action} action */
function open(action) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("dialog"));
  const title = () => h("h2", { id: "dialog-title" }, action.title);
  const close = (/** @type {string} */ label) => h("button", { type: "button", onclick: () => dialog.close() }, label);
  const problem = h("p.bad", { role: "alert" });
  const [cancel, confirm] = [close("Cancel"), h("button.primary", { type: "submit" }, "Confirm")];

  const onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    for (const button of [cancel, confirm]) button.toggleAttribute("disabled", true);
    dialog.oncancel = (event) => event.preventDefault(); // a new key is shown only once
    try {
      const result = await action.run(valuesOf(event.target));
      const done = close("Close");
      dialog.replaceChildren(title(), h("p", { role: "status" }, result), h("div.row", {}, done));
      if (!dialog.open) dialog.showModal();
      done.focus();
    } catch (error) {
      const isUnsure = error instanceof ApiError && error.code === "unreachable";
      patch(
        problem,
        isUnsure
          ? "No answer came, so it may or may not have been done."
          : sentence(/** @type {Error} */ (error).message),
      );
      for (const button of [cancel, confirm]) button.toggleAttribute("disabled", false);
      confirm.focus();
    }
    dialog.oncancel = null;
    dispatchEvent(new Event("changed"));
  };
  dialog.onclose = () => dialog.open || dialog.replaceChildren();
  dialog.replaceChildren(
    h(
      "form",
      { onsubmit },
      title(),
      h("p", {}, action.effect),
      action.fields && h("div.fields", {}, action.fields()),
      problem,
      h("div.row", {}, cancel, confirm),
    ),
  );
  dialog.showModal();
}

/** Nothing if the token's role may not. @param {View} view @param {Action} action @param {boolean} [isInTable] */
export const actionButton = ({ status }, action, isInTable = false) =>
  (status.role === "admin" || action.roles.includes(status.role)) &&
  h(
    isInTable ? "button.link" : "button",
    {
      type: "button",
      "data-key": action.title,
      "aria-label": `${action.label}: ${action.title}`,
      onclick: () => open(action),
    },
    action.label,
  );
