// What the forms share: sending, saying what went wrong, and pointing at a control.

import { isAbort } from "../api/errors.js";
import { el, fill } from "../dom.js";
import { goTo, href } from "../router.js";
import { errorNotice, notice } from "../widgets/states.js";
import { toast, toastError } from "../widgets/toast.js";
import { send } from "./sending.js";

/** `prepare` gives what `send` takes, or a `fault` to tell. The form's `submit` takes another. */
export function submissionForm(content, prepare) {
  const status = el("div");
  const controls = el("fieldset.stack", content);
  const element = el("form.card.padded.stack", { onsubmit }, controls, status);

  function tell(message) {
    fill(status, message).scrollIntoView({ block: "nearest" });
  }

  async function submit(prepare) {
    const focused = document.activeElement;
    const preparing = prepare();
    controls.disabled = true;
    try {
      const submission = await preparing;
      if (submission.fault) return tell(notice("bad", submission.fault));
      const { id } = await send(submission, tell);
      fill(status);
      if (element.isConnected) goTo(href(`/conversions/${id}`));
      else toast("The upload is done. Its conversion is in the history.", 6000);
    } catch (error) {
      tell(isAbort(error) ? notice("neutral", "Upload canceled.") : errorNotice(error));
      if (!element.isConnected) toastError(error);
    } finally {
      controls.disabled = false;
      focused.focus({ preventScroll: true });
    }
  }

  function onsubmit(event) {
    event.preventDefault();
    submit(prepare);
  }

  return { element, submit, clearStatus: () => fill(status) };
}

/** Once the page is shown, since only then can the control take the focus. */
export function pointAt(page, name) {
  const selector = name === "target" ? "[name=target]:checked" : `#option-${CSS.escape(name)}`;
  const control = page.querySelector(selector);
  if (!control) return;
  control.closest("details")?.setAttribute("open", "");
  const field = control.closest(name === "target" ? ".targets" : "label, fieldset");
  field.classList.add("pointed-at");
  requestAnimationFrame(() => {
    field.scrollIntoView({ block: "center" });
    (control.querySelector("input, button") ?? control).focus({ preventScroll: true });
  });
}

/** The fields of the form that a route takes, from the OpenAPI document. */
export function fieldsOf({ paths }, route) {
  return paths[`/${route}`].post.requestBody.content["multipart/form-data"].schema.properties;
}
