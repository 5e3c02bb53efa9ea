// A failed request, as the problem document that the API answers with.

export class ApiError extends Error {
  constructor({ title, detail, status = 0 }) {
    super(detail);
    this.title = title;
    this.status = status;
  }

  static unreachable(detail = "Check that it is running, and that you are online.") {
    return new ApiError({ title: "The server can't be reached", detail });
  }

  static fromAnswer(status, body) {
    try {
      const problem = JSON.parse(body);
      if (problem.title) return new ApiError({ ...problem, status });
    } catch {
      // A proxy's error page is no problem document.
    }
    return new ApiError({ title: "The request failed", detail: `HTTP status ${status}.`, status });
  }

  get isPassing() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

export function isAbort(error) {
  return error.name === "AbortError";
}
