// Signing in, the header, and the health check that everything else waits for.

import { ApiError, ask, session } from "./api.js";
import { byId, h, patch } from "./dom.js";
import { moment } from "./format.js";
import { currentLocation } from "./location.js";
import { liveCards, noteStatus } from "./overview.js";
import { clearPage, isPageDue, loadedAtMs, loadPage } from "./pages.js";

const POLL_MS = 1000;
const PATIENCE_MS = 3000;
const STALE_MS = 30_000;

/** @type {{status: Status, policy: Policy} | undefined} */
let known;

/** @param {string} id */
const inputOf = (id) => /** @type {HTMLInputElement} */ (byId(id));

/** @param {boolean} isSignedIn */
function showShell(isSignedIn) {
  byId("login").hidden = isSignedIn;
  byId("menu").hidden = byId("finder").hidden = !isSignedIn;
}

/** @param {string} problem */
function signOut(problem) {
  session.token = "";
  known = undefined;
  clearPage();
  /** @type {HTMLDialogElement} */ (byId("dialog")).close();
  for (const id of ["health", "warning"]) patch(byId(id), []);
  patch(byId("login-error"), problem);
  document.title = "ration";
  showShell(false);
  inputOf("token").focus();
}

/** @param {Status} status */
function showStatus(status) {
  showShell(true);
  patch(
    byId("health"),
    status.healthy ? h("span.good", {}, "● Healthy") : h("a.bad", { href: "#/" }, "▲ Needs attention"),
  );
  const isSlow =
    loadedAtMs > 0 && status.nowMs - loadedAtMs > STALE_MS && !isPageDue() && currentLocation().page !== "search";
  patch(byId("warning"), isSlow && `This page is slow to load. What it shows may be from ${moment(loadedAtMs, true)}.`);
  patch(byId("actor"), status.actor === status.role ? status.role : `${status.actor} (${status.role})`);
  const live = byId("figures")?.parentElement;
  if (live) patch(live, liveCards(status));
}

async function poll() {
  const { token } = session;
  if (!token) return;
  try {
    const status = await ask("GetStatus", {}, AbortSignal.timeout(PATIENCE_MS));
    const policy =
      known?.policy.version === status.policyVersion
        ? known.policy
        : await ask("GetPolicy", {}, AbortSignal.timeout(10 * PATIENCE_MS));
    if (session.token !== token) return;
    known = { status, policy };
    noteStatus(status);
    showStatus(status);
    if (isPageDue()) loadPage(status, policy);
  } catch (error) {
    if (session.token !== token) return;
    if (error instanceof ApiError && error.code === "unauthenticated") return signOut(`Wrong token: ${error.message}.`);
    showShell(true);
    patch(byId("health"), h("span.bad", {}, "▲ No answer"));
    patch(
      byId("warning"),
      `The server does not answer. ${known ? `What you see is from ${moment(known.status.nowMs, true)} or earlier.` : ""}`,
    );
  }
}

async function keepPolling() {
  if (!document.hidden) await poll();
  setTimeout(keepPolling, POLL_MS);
}

function showLocation() {
  for (const each of byId("menu").querySelectorAll("a")) {
    if (each.hash === `#/${currentLocation().page}`) each.setAttribute("aria-current", "page");
    else each.removeAttribute("aria-current");
  }
  if (known) loadPage(known.status, known.policy);
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  session.token = inputOf("token").value.trim();
  inputOf("token").value = "";
  poll();
};

byId("search").onsubmit = (event) => {
  event.preventDefault();
  const query = inputOf("query").value.trim();
  if (!query) return;
  const span = currentLocation().params.get("span");
  history.pushState({ query }, "", `#/search${span ? `?span=${encodeURIComponent(span)}` : ""}`);
  inputOf("query").value = "";
  showLocation();
};

byId("sign-out").onclick = () => signOut("");
addEventListener("popstate", showLocation);
addEventListener("changed", showLocation);
document.addEventListener("visibilitychange", poll);
if (!session.token) signOut("");
showLocation();
keepPolling();
