// Calls the server. A failure is thrown as an Error whose message can be shown.

import { credentials } from "./access.js";

/** A `body` is posted: bytes as they are, and anything else as JSON. */
export async function call(address, body, signal) {
  const [type, content] = body instanceof ArrayBuffer ? ["octet-stream", body] : ["json", JSON.stringify(body)];
  const sent = body && { method: "POST", headers: { ...credentials, "Content-Type": `application/${type}` }, body: content };
  const response = await fetch(address, { headers: credentials, signal, ...sent }).catch(() => {
    throw new Error("The server cannot be reached. Is vmrjax serve still running?");
  });
  if (response.ok) return response;
  const { error, label } = await response.json().catch(() => ({}));
  const message = error ?? `The server failed (${response.status}). Its terminal says why.`;
  throw Object.assign(new Error(message), { status: response.status, label });
}

export const get = async (path, query = {}, signal) => (await call(`${path}?${new URLSearchParams(query)}`, null, signal)).json();
export const post = async (path, body = {}) => (await call(path, body)).json();
