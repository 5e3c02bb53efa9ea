// Deletes a conversion, once the user has confirmed it.

import { conversionUrl, request } from "../api/http.js";
import { confirmAction } from "../widgets/dialog.js";
import { toast, toastError } from "../widgets/toast.js";

export async function deleteConversion({ id, name }, onDeleted) {
  const text = `The upload and the bundle of ${name} will be removed from the server for good.`;
  if (!(await confirmAction("Delete this conversion?", text, "Delete"))) return;
  try {
    await request(conversionUrl(id), { method: "DELETE" }).catch((error) => {
      if (error.status !== 404) throw error;
    });
    toast("Deleted");
    await onDeleted();
  } catch (error) {
    toastError(error);
  }
}
