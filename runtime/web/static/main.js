// The header, the address bar, and the loops that keep the page live.

import { showAlarms } from "./alarms.js";
import { change, get, hasToken, poll, setToken, showLock, unlock } from "./api.js";
import { openDevice, refreshDevice, refreshLive, refreshPast } from "./device.js";
import { $, fill, h, toast } from "./dom.js";
import { showFleet } from "./fleet.js";
import { setPalette } from "./parts.js";

const PATIENCE_MS = 4000;
const SILENT = "The gateway does not answer. What you see is old.";

let status = null;
let chosen = null;
let askedForToken = false;
let listScroll = 0;

const refresh = () => dispatchEvent(new Event("refresh"));
const banners = (texts) => fill($("banners"), texts.map((text) => h("p.banner", {}, text)));

function followAddress() {
  const address = new URLSearchParams(location.hash.slice(1));
  if (address.has("token")) {
    setToken(address.get("token"));
    history.replaceState(null, "", location.pathname);
  }
  if (chosen === null) listScroll = scrollY;
  chosen = address.get("device");
  document.body.classList.toggle("one-device", chosen !== null);
  openDevice(chosen);
  if (status) showFleet(status, chosen);
  scrollTo(0, chosen === null ? listScroll : 0);
  refresh();
}

async function refreshStatus() {
  // A hung gateway gives no error, only silence.
  const overdue = setTimeout(showStale, PATIENCE_MS, SILENT);
  try {
    status = await get("status");
    setPalette(status);
    showHeader();
    if (!document.hidden) {
      showAlarms(status);
      showFleet(status, chosen);
      if (chosen !== null) await refreshDevice(status);
    }
    document.body.classList.remove("stale");
    banners(status.problems);
  } catch (error) {
    showStale(error.status ? error.message : SILENT);
    if (error.status !== 401 || hasToken()) return;
    if (status) return location.reload(); // What was shown needs a token that we no longer have.
    if (!askedForToken) $("lock").click();
    askedForToken = true;
  } finally {
    clearTimeout(overdue);
  }
}

function showStale(why) {
  document.body.classList.add("stale");
  banners([why]);
  if (status) showTitle("No answer · ");
}

function showTitle(remark = "") {
  const alarms = status.devices.filter((device) => device.alarm).length;
  document.title = `${alarms ? `(${alarms}) ` : ""}${remark}${status.name} · edgeda`;
}

function showHeader() {
  showTitle();
  fill($("gateway"), status.name);
  fill($("pause-all"), status.paused ? "Resume all rounds" : "Pause all rounds");
  $("pause-all").hidden = status.adaptation !== "on" && !status.paused;
}

$("pause-all").onclick = () => change($("pause-all"), { do: "pause", paused: !status.paused });
$("lock").onclick = () => {
  if (!hasToken()) return unlock().then(refresh, (error) => toast(error.message, true));
  setToken(null);
  location.reload();
};

history.scrollRestoration = "manual";
addEventListener("hashchange", followAddress);
followAddress();
showLock();
poll(2, refreshStatus, 5);
poll(8, refreshPast);
poll(0.5, () => chosen !== null && refreshLive());
