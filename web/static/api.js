// HTTP client that sends the browser key of the signed-in account.

export const signInHint = "To sign in, run `corona ui` and open the link that it prints.";
const storageKey = "corona.signin";

export function getAccount() {
  const stored = JSON.parse(localStorage.getItem(storageKey));
  return stored?.expires_at > Date.now() ? stored : null;
}

function setAccount(value) {
  localStorage.setItem(storageKey, JSON.stringify(value));
  document.dispatchEvent(new Event("account"));
}

export async function sendRequest(url, options = {}) {
  const key = getAccount()?.key;
  const response = await fetch(url, { ...options, headers: key ? { "Corona-Browser-Key": key } : {} });
  if (response.status === 401 && key && key === getAccount()?.key && !options.keepAccount) setAccount(null);
  return response;
}

// callAPI returns the JSON response, or null for status 204. For an error status, it throws the response text.
export async function callAPI(url, options) {
  const response = await sendRequest(url, options);
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response.status === 204 ? null : response.json();
}

export async function signIn(code) {
  setAccount(await callAPI("/api/v1/signin", { method: "POST", body: JSON.stringify({ code }), keepAccount: true }));
}

export async function signOut() {
  try {
    await callAPI("/api/v1/signout", { method: "POST" });
  } finally {
    setAccount(null);
  }
}
