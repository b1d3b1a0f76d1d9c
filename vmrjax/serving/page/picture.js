// Takes a picture to search by: one that is chosen, dropped or pasted.

import { $ } from "./dom.js";
import { call } from "./server.js";

/** Returns the id by which the server knows the picture. It would close the line on a larger one, with no message. */
export async function send(file, mostBytes) {
  if (file.size > mostBytes) throw new Error(`${file.name}: the picture is over the limit of ${mostBytes / 2 ** 20} MB. Make it smaller.`);
  const content = await file.arrayBuffer().catch(() => {
    throw new Error(`${file.name}: this is not a file that can be read.`);
  });
  return (await (await call(`/api/pictures?${new URLSearchParams({ name: file.name })}`, content)).json()).id;
}

export function onPicture(take) {
  $("#choose").onclick = (click) => click.detail > 1 || $("#file").click();
  $("#file").onchange = ({ target }) => {
    if (target.files[0]) take(target.files[0]);
    target.value = "";
  };
  document.onpaste = (event) => {
    const { files, types } = event.clipboardData;
    // A spreadsheet copies its cells both as text and as a picture.
    if (!files[0] || (types.includes("text/plain") && event.target.matches("input"))) return;
    event.preventDefault();
    take(files[0]);
  };
  document.ondragover = document.ondragleave = document.ondrop = (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", event.type === "dragover");
    if (event.type === "drop" && event.dataTransfer.files[0]) take(event.dataTransfer.files[0]);
  };
}
