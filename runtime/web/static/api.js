// Talking to the gateway, and keeping the token.

import { $, agreed, toast } from "./dom.js";

const KEY = "edgeda-token";

export const hasToken = () => localStorage.getItem(KEY) !== null;

export function setToken(token) {
  if (token) localStorage.setItem(KEY, token);
  else localStorage.removeItem(KEY);
  showLock();
}

// Locking in one tab must also take the data off every other.
addEventListener("storage", ({ key, newValue }) => {
  if (key !== KEY && key !== null) return;
  if (newValue === null) location.reload();
  showLock();
  dispatchEvent(new Event("refresh"));
});

export function showLock() {
  $("lock").textContent = hasToken() ? "Lock" : "Unlock";
}

async function request(path, options = {}, token = localStorage.getItem(KEY)) {
  const headers = token ? { authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, { ...options, headers, signal: AbortSignal.timeout(30000) });
  const answer = await response.json();
  if (response.status === 401 && token === localStorage.getItem(KEY)) setToken(null);
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
  return answer;
}

export const get = (name, query = {}) => request(`api/${name}?${new URLSearchParams(query)}`);

/** Ask until the token is right or the user gives up. */
export async function unlock() {
  for (let wrong = false; ; wrong = true) {
    $("token").value = "";
    $("token-wrong").hidden = !wrong;
    if (!(await agreed($("token-dialog")))) return false;
    const token = $("token").value.trim();
    try {
      await request("api/token", { method: "POST" }, token);
      setToken(token);
      return true;
    } catch (error) {
      if (error.status !== 401) throw error;
    }
  }
}

/** Ask for a change, and say how it went. `button` rests meanwhile. True if it was made. */
export async function change(button, wish) {
  if (button.ariaBusy) return false;
  button.ariaBusy = "true";
  try {
    while (hasToken() || (await unlock())) {
      try {
        toast((await request("api/change", { method: "POST", body: JSON.stringify(wish) })).message);
        return true;
      } catch (error) {
        if (error.status !== 401) throw error;
      }
    }
  } catch (error) {
    toast(error.status ? error.message : "The gateway does not answer.", true);
  } finally {
    button.ariaBusy = null;
    dispatchEvent(new Event("refresh"));
  }
  return false;
}

/** Run `step` every `seconds`, and on "refresh", but never twice at once.
 * A hidden tab runs it every `hiddenSeconds`, if at all. */
export function poll(seconds, step, hiddenSeconds = 0) {
  let timer, running, again;
  async function run() {
    again = running;
    if (running) return;
    clearTimeout(timer);
    if (document.hidden && !hiddenSeconds) return;
    running = true;
    try {
      await step();
    } finally {
      running = false;
      timer = setTimeout(run, again ? 0 : 1000 * (document.hidden ? hiddenSeconds : seconds));
    }
  }
  addEventListener("refresh", run);
  document.addEventListener("visibilitychange", run);
  run();
}
