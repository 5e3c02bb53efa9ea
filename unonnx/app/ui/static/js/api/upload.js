// Submits a conversion. Only XMLHttpRequest reports an upload's progress in every browser.

import { ApiError } from "./errors.js";
import { CONVERSIONS, ensureAccess } from "./http.js";
import { authorization } from "./key.js";

const BROKE_OFF = "The upload broke off. The server may be down, or the files over its size limit.";

export async function upload(form, { onProgress, signal }) {
  // Otherwise a missing key might show only after gigabytes were sent.
  await ensureAccess(signal);
  return new Promise((resolve, reject) => {
    const xhr = new XMLHttpRequest();
    xhr.open("POST", CONVERSIONS);
    for (const [name, value] of Object.entries(authorization())) xhr.setRequestHeader(name, value);
    xhr.upload.onprogress = (event) => onProgress(event.loaded, event.total);
    xhr.onload = () => {
      if (xhr.status === 202) resolve(JSON.parse(xhr.responseText));
      else reject(ApiError.fromAnswer(xhr.status, xhr.responseText));
    };
    xhr.onerror = () => reject(ApiError.unreachable(BROKE_OFF));
    xhr.onabort = () => reject(signal.reason);
    signal.addEventListener("abort", () => xhr.abort());
    xhr.send(form);
  });
}
