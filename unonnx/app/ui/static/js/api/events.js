// Follows a conversion's server-sent events. EventSource can't send a key, so this uses fetch.

import { ApiError } from "./errors.js";
import { conversionUrl, request } from "./http.js";

const RETRY_MILLISECONDS = 2000;

export function isFinished(conversion) {
  return !["queued", "running"].includes(conversion.status);
}

/** Returns the conversion once it has finished. A lost connection is made again. */
export async function follow(id, { onChange, onConnectionLost, signal }) {
  for (;;) {
    try {
      const response = await request(conversionUrl(id, "events"), { signal });
      for await (const conversion of eventsOf(response)) {
        if (isFinished(conversion)) return conversion;
        onChange(conversion);
      }
    } catch (error) {
      // A stream that breaks off raises a TypeError.
      const isPassing = error instanceof ApiError ? error.isPassing : error instanceof TypeError;
      if (!isPassing) throw error;
      onConnectionLost();
    }
    await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
  }
}

async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinishedLine = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const lines = (unfinishedLine + part.value).split("\n");
    unfinishedLine = lines.pop();
    for (const line of lines) {
      if (line.startsWith("data:")) yield JSON.parse(line.slice("data:".length));
    }
  }
}
