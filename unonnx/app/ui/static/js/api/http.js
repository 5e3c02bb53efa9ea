// Requests to the REST API. Addresses are relative, so the service may sit below a path.

import { askForKey } from "../widgets/key-dialog.js";
import { ApiError, isAbort } from "./errors.js";
import { authorization, credential, linkToken } from "./key.js";

export const CONVERSIONS = "v1/conversions";

export function conversionUrl(id, ...path) {
  return [CONVERSIONS, ...[id, ...path].map(encodeURIComponent)].join("/");
}

export function fileUrl(id, path) {
  return conversionUrl(id, "files", ...path.split("/"));
}

/** A successful response. If the server wants a key, the user is asked and the request repeated. */
export async function request(url, options = {}) {
  for (;;) {
    const [key, isShared] = [credential(), linkToken() !== null];
    const response = await send(url, options, key);
    if (response.ok) return response;
    const error = ApiError.fromAnswer(response.status, await response.text());
    if (response.status !== 401 || isShared) throw error;
    const hasNewKey = credential() !== key || (await askForKey(isAccepted, key !== null));
    if (!hasNewKey) throw error;
  }
}

export async function getJson(url, signal) {
  return (await request(url, { signal })).json();
}

export async function getText(url, signal) {
  return (await request(url, { signal })).text();
}

/** Asks for a key now, if one will be needed. */
export async function ensureAccess(signal) {
  await getJson(`${CONVERSIONS}?limit=1`, signal);
}

async function isAccepted(key) {
  return (await send(`${CONVERSIONS}?limit=1`, {}, key)).status !== 401;
}

async function send(url, options, key) {
  try {
    return await fetch(url, { ...options, headers: authorization(key) });
  } catch (error) {
    throw isAbort(error) ? error : ApiError.unreachable();
  }
}
