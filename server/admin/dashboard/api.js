// Calls to the admin API, and the token that they carry.

// A browser has six connections for a server. Some stay free for the health check and for actions.
const MAX_PAGE_CALLS = 3;

export class ApiError extends Error {
  /** @param {string} code Connect's, or "unreachable". @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

export const session = {
  get token() {
    return sessionStorage.getItem("token") ?? "";
  },
  set token(value) {
    sessionStorage.setItem("token", value);
  },
};

/**
 * @template {keyof Replies} M
 * @param {M} method @param {object} [request] @param {AbortSignal} [signal]
 * @returns {Promise<Replies[M]>}
 */
export async function ask(method, request = {}, signal = undefined) {
  // No header could carry it, and fetch would fail as if the server were away.
  if (!/^[!-~]+$/.test(session.token))
    throw new ApiError("unauthenticated", "it has quotes or other signs that no token has");
  let response, reply;
  try {
    const headers = { "Content-Type": "application/json", Authorization: `Bearer ${session.token}` };
    response = await fetch(`ration.v1.Admin/${method}`, {
      method: "POST",
      body: JSON.stringify(request),
      headers,
      signal,
    });
    reply = await response.json();
  } catch {
    throw new ApiError("unreachable", "the server does not answer");
  }
  if (!response.ok) throw new ApiError(reply.code, reply.message);
  return reply;
}

/** @param {AbortSignal} signal @returns {Ask} */
export function askForPage(signal) {
  /** @type {((value?: unknown) => void)[]} */
  const waiting = [];
  let running = 0;
  return async (method, request) => {
    if (++running > MAX_PAGE_CALLS) await new Promise((resolve) => waiting.push(resolve));
    try {
      return await ask(method, request, signal);
    } finally {
      running--;
      waiting.shift()?.();
    }
  };
}

/** For a `catch`, where these errors only mean that there is no such thing. @param {unknown} error */
export function ifMissing(error) {
  if (error instanceof ApiError && ["not_found", "invalid_argument"].includes(error.code)) return undefined;
  throw error;
}
