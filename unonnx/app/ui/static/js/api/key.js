// Keeps the API key: for this tab, or on this device if the user asks for that.
// A shared link's token stands in for it, and is kept only in the address.

const ITEM = "unonnx.key";

export const keyEvents = new EventTarget();

export function storedKey() {
  return sessionStorage.getItem(ITEM) ?? localStorage.getItem(ITEM);
}

/** That of the shared link which the page was opened with, if it was. */
export function linkToken() {
  return /^#\/shared\/\w+\/([\w-]+)/.exec(location.hash)?.[1] ?? null;
}

export function credential() {
  return linkToken() ?? storedKey();
}

export function storeKey(key, remember) {
  forgetKey();
  (remember ? localStorage : sessionStorage).setItem(ITEM, key);
  keyEvents.dispatchEvent(new Event("change"));
}

export function forgetKey() {
  sessionStorage.removeItem(ITEM);
  localStorage.removeItem(ITEM);
  keyEvents.dispatchEvent(new Event("change"));
}

export function authorization(key = credential()) {
  return key ? { Authorization: `Bearer ${key}` } : {};
}
