// Submits a conversion. Only XMLHttpRequest reports an upload's progress in every browser.

import { ApiError } from "./errors.js";
import { conversionUrl, ensureAccess, request } from "./http.js";
import { authorization } from "./key.js";

const BROKE_OFF = "The upload broke off. The server may be down, or the files over its size limit.";

/** The new conversion. If `signal` aborts, there is none. */
export async function upload(url, form, { onProgress, signal }) {
  // Otherwise a missing key might show only after gigabytes were sent.
  await ensureAccess(signal);
  const conversion = await post(url, form, onProgress, signal);
  if (signal.aborted) await request(conversionUrl(conversion.id), { method: "DELETE" });
  signal.throwIfAborted();
  return conversion;
}

function post(url, form, onProgress, signal) {
  return new Promise((resolve, reject) => {
    const xhr = new XMLHttpRequest();
    const abort = () => xhr.abort();
    xhr.open("POST", url);
    for (const [name, value] of Object.entries(authorization())) xhr.setRequestHeader(name, value);
    xhr.upload.onprogress = ({ loaded, total }) => {
      // The server has it all and will queue it, so only its answer tells what to delete.
      if (loaded === total) signal.removeEventListener("abort", abort);
      onProgress(loaded, total);
    };
    xhr.onload = () => {
      if (xhr.status === 202) resolve(JSON.parse(xhr.responseText));
      else reject(ApiError.fromAnswer(xhr.status, xhr.responseText));
    };
    xhr.onerror = () => reject(ApiError.unreachable(BROKE_OFF));
    xhr.onabort = () => reject(signal.reason);
    signal.addEventListener("abort", abort);
    xhr.send(form);
  });
}
