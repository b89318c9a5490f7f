// Requests to the server.

/** No response arrived, so a change that was sent may or may not have been applied. */
export class ServerStoppedError extends Error {
  message = "The server has stopped. Start it again, and open the URL that it prints.";
}

const throwServerStopped = () => { throw new ServerStoppedError(); };

export const buildUrl = (path, query = {}) => `${path}?${new URLSearchParams(query)}`;

export async function sendRequest(url, options) {
  const response = await fetch(url, options).catch(throwServerStopped);
  if (!response.ok) throw new Error((await response.json().catch(throwServerStopped)).error);
  return response;
}

export async function getJson(path, query) {
  return (await sendRequest(buildUrl(path, query))).json().catch(throwServerStopped);
}

export async function postJson(path, content) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(content) };
  return (await sendRequest(path, options)).json().catch(throwServerStopped);
}

/** Returns whether the server received the change that `postChange` failed with, and refused it. */
export const isRefusal = (error) => Boolean(error.cause) && !(error.cause instanceof ServerStoppedError);

/** Posts a change to the user's files. An error says what is known of its outcome. */
export function postChange(path, content) {
  return postJson(path, content).catch((error) => {
    const outcome = error instanceof ServerStoppedError
      ? "This change may not have been saved; all earlier ones were."
      : "Nothing was changed.";
    throw new Error(`${outcome} ${error.message}`, { cause: error });
  });
}
