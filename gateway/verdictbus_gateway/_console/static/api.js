// Calls the console. The token lives in this tab's storage, and never in a cookie or a URL.

const PATIENCE_MS = 10_000;

export class ApiError extends Error {
  /** `status` is 0 when the console did not answer. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const keepToken = (token) => sessionStorage.setItem("token", token);

export const get = (path, query = {}) => call(`${path}?${new URLSearchParams(query)}`);

export const post = (path, body) => call(path, { method: "POST", body: JSON.stringify(body) });

async function call(path, options) {
  const token = sessionStorage.getItem("token") ?? "";
  if (!/^[ -~]+$/.test(token)) throw new ApiError(401, "the token is missing or wrong");
  let response, body;
  try {
    response = await fetch(`api/${path}`, {
      ...options,
      headers: { Authorization: `Bearer ${token}` },
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    body = await response.json();
  } catch {
    throw new ApiError(0, "the console does not answer");
  }
  if (!response.ok) throw new ApiError(response.status, body.error);
  return body;
}
