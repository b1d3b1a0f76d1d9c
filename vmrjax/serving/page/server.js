// Calls the server. A failure is thrown as an Error whose message can be shown.

import { credentials } from "./access.js";

export async function call(address, body) {
  const sent = body && { method: "POST", headers: { ...credentials, "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(address, sent || { headers: credentials }).catch(() => {
    throw new Error("The server cannot be reached. Is vmrjax serve still running?");
  });
  if (response.ok) return response;
  const { error, label } = await response.json().catch(() => ({}));
  const message = error ?? `The server failed (${response.status}). Its terminal says why.`;
  throw Object.assign(new Error(message), { status: response.status, label });
}

export const get = async (path, query = {}) => (await call(`${path}?${new URLSearchParams(query)}`)).json();
export const post = async (path, body = {}) => (await call(path, body)).json();
