// Calls the server. A failure is thrown as an Error whose message can be shown.

export async function call(address, body) {
  const sent = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(address, sent).catch(() => {
    throw new Error("The server cannot be reached. Is vmrjax serve still running?");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error ?? `The server failed (${response.status}). Its terminal says why.`);
}

export const get = async (path, query = {}) => (await call(`${path}?${new URLSearchParams(query)}`)).json();
export const post = async (path, body = {}) => (await call(path, body)).json();
