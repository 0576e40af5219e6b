// Calls to the server. Addresses are relative, so each carries the page's token.

const TIMEOUT_MS = 20_000; // after which a connection that has gone silent counts as lost
const LOST = "the studio cannot be reached; try again in a moment";

/** A refusal or a lost connection. `field` is the keyword of the form's field that it is about. */
export class StudioError extends Error {
  constructor(message, { field = "", status = 0 } = {}) {
    super(message);
    Object.assign(this, { field, status });
  }
}

function readAnswer(status, body) {
  if (status === 200 && body) return body;
  throw new StudioError(body?.error ?? LOST, { field: body?.field, status });
}

/** Send a request, with any `body` as JSON, and return the answer's JSON. */
export async function call(method, address, body) {
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const answer = await fetch(address, { method, body: JSON.stringify(body), signal }).catch(
    () => null,
  );
  return readAnswer(answer?.status, await answer?.json().catch(() => null));
}

/** Upload a file, and return its clip's id. `onProgress` is given the fraction that has been sent. */
export async function upload(file, onProgress, signal) {
  const request = new XMLHttpRequest(); // `fetch` reports no progress
  request.open("POST", `uploads?name=${encodeURIComponent(file.name)}`);
  request.responseType = "json";
  request.upload.onprogress = (event) => onProgress(event.loaded / event.total);
  signal.onabort = () => request.abort();
  await new Promise((resolve) => {
    request.onloadend = resolve;
    request.send(file);
  });
  if (!request.status) throw new StudioError(`${file.name} could not be sent; drop it in again`);
  return `${readAnswer(request.status, request.response).number}-0`;
}
