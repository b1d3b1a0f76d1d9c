// The keys that the server gives for its token. They stay in this origin's storage, which no other port can read.

const given = location.hash.match(/^#keys=(\w+\.\w+)$/);
if (given) {
  localStorage.setItem("keys", given[1]);
  history.replaceState(null, "", location.pathname + location.search);
}
const [pageKey, mediaKey] = localStorage.getItem("keys")?.split(".") ?? [];

/** The headers that every call sends. */
export const credentials = pageKey ? { Authorization: `Bearer ${pageKey}` } : {};

/** The address of a picture or a video that the browser loads by itself, and so without headers. */
export const signed = (address) => (mediaKey ? `${address}${address.includes("?") ? "&" : "?"}key=${mediaKey}` : address);
