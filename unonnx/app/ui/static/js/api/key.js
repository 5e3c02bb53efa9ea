// Keeps the API key: for this tab, or on this device if the user asks for that.

const ITEM = "unonnx.key";

export const keyEvents = new EventTarget();

export function storedKey() {
  return sessionStorage.getItem(ITEM) ?? localStorage.getItem(ITEM);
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

export function authorization(key = storedKey()) {
  return key ? { Authorization: `Bearer ${key}` } : {};
}
