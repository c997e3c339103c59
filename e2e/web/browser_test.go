package web

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/require"

	"corona/client"
	"corona/clustermanager/query"
	"corona/internal/testutil"
	"corona/web"
)

// Browser tests run sequentially, because each Chromium instance is CPU-intensive.

func TestNavigationReachesEveryPage(t *testing.T) {
	c := startBusyCluster(t)
	b := startBrowser(t, c.Manager.HTTPAddr)
	c.StartAgent("worker")
	job := c.submitJob(c.Admin, "render", 3, `echo frame $CORONA_TASK_INDEX; [ $CORONA_TASK_INDEX != 1 ]`)
	c.waitForJob(job, "2 succeeded, 1 failed")
	capped := web.BuildSessionPath(c.capped.Handle())

	b.signIn(c.cluster)
	b.waitForText("main", "12 of 12 slots in use", "16 pending", "its maximum is 5 slots", "1 host on the include list")
	b.waitUntil(`[...document.querySelectorAll("#supplies title")].some((title) => title.textContent.startsWith("12 of 12 at "))`)
	b.followLink("/pools")
	b.waitUntil(`document.querySelector('[id="pool-ads.etl"] rect.max')`)
	b.followLink("/sessions?pool=ads.etl")
	b.followLink(capped)
	b.waitForText("#why", "its maximum is 5 slots")
	b.waitUntil(`document.querySelector('a[href="https://tracker.test/job?id=1"]')`)
	b.clickElement("#grants a")
	b.waitForText("#capacity", "4 of 4 slots")
	b.followLink(capped)

	b.followLink("/sessions")
	b.followLink("/sessions?state=all")
	b.followLink("/sessions?sort=name&state=all")
	b.runActions("searching", chromedp.SendKeys(chromedp.CSS("input[name=q]"), "ada"+kb.Enter))
	b.waitForLocation("/sessions?sort=name&state=all&q=ada")
	require.Equal(t, "broken,nightly etl", b.evaluateScript(`[...document.querySelectorAll("a.name")].map((a) => a.text).join()`), "rows")
	b.followLink(web.BuildSessionPath(c.ended.Handle()))
	b.waitForText(".title", "failed")

	b.followLink("/nodes")
	b.waitForText("#missing", "absent")
	b.followLink("/nodes?rack=left")
	require.Equal(t, 2.0, b.evaluateScript(`document.querySelectorAll(".cells a").length`), "cells of the heat map")
	b.followLink("/nodes/n2")
	b.waitForText("#facts", "Last heartbeat")

	b.followLink("/jobs")
	b.followLink(job)
	b.followLink(job + "?state=failed")
	b.waitForText("#tasks", "main.1", "exit code 1")
	b.followLink(job + "/logs?group=main&index=1")
	b.waitForText("#log-status", "The job has ended")
	require.Equal(t, "frame 1\n", b.evaluateScript(`document.getElementById("log").textContent`), "the log")
}

func TestButtonsRequireSignIn(t *testing.T) {
	c := startBusyCluster(t)
	b := startBrowser(t, c.Manager.HTTPAddr)
	c.blacklistNode("n1")
	job := c.submitJob(c.Admin, "stuck", 1, "true")
	b.openPage("/nodes/n1")
	b.clickElement("#drain")
	b.waitForText("#notice", "corona ui")
	require.Equal(t, false, getJSON[query.Node](c.cluster, "/nodes/n1").Draining, "draining before sign-in")
	b.openPage(job + "/logs")
	b.waitForText("#log-status", "corona ui")

	b.signIn(c.cluster)
	b.openPage("/nodes/n1")
	b.waitForText("#attention", "Blacklisted for MAP: 2 reports")
	for _, step := range [][2]string{{"#unblacklist", "healthy"}, {"#drain", "draining"}, {"#undrain", "healthy"}} {
		b.clickElement(step[0])
		b.waitForText(".title .badge", step[1])
	}
	b.openPage(job)
	b.clickElement("#cancel")
	b.waitForText(".title .badge", "cancelled")
	b.clickElement("#retry")
	b.waitForText(".title .badge", "waiting")
	b.openPage(web.BuildSessionPath(c.uncapped.Handle()))
	b.clickElement("button.danger")
	b.waitForText("main", "killed by admin")
	require.Equal(t, 2, len(b.getDialogMessages()), "confirmation dialogs")

	b.clickElement("#account")
	b.waitForText("#account", "Sign in")
}

func TestSignInGrantsAccessFromUntrustedNetwork(t *testing.T) {
	c := startCluster(t, "[server]\ntrusted_networks = []\n")
	b := startBrowser(t, c.Manager.HTTPAddr)
	b.allowConsoleMessages("status of 401") // the initial navigation cannot send Corona-Browser-Key
	b.openPage("/nodes")
	b.waitForText("main", "corona ui")
	b.signIn(c)
	b.waitForText("main", "No nodes yet")
	b.followLink("/jobs")
	b.waitForText("main", "No jobs yet")
}

func TestRefreshPreservesScrollPositionAndInput(t *testing.T) {
	c := startCluster(t, "")
	b := startBrowser(t, c.Manager.HTTPAddr)
	for n := range 40 {
		c.addNodes(fmt.Sprint("m", n))
	}
	c.mustRunCLI("node", "undrain", "m0")
	b.openPage("/nodes")
	b.runActions("typing", chromedp.SendKeys(chromedp.CSS("input[name=q]"), "half a wo"))
	b.evaluateScript(`window.row = document.getElementById("node-m20"), row.scrollIntoView(), window.before = row.getBoundingClientRect().top`)
	c.addNodes("a1", "a2", "a3")
	c.mustRunCLI("node", "drain", "m20")
	b.waitForText("#list", "a3")
	b.waitForText("#node-m20", "draining")
	require.Equal(t, true, b.evaluateScript(`row.isConnected && Math.abs(row.getBoundingClientRect().top - before) < 2`), "row position is unchanged")
	require.Equal(t, "half a wo", b.evaluateScript(`document.activeElement.value`), "search field value")

	b.clickElement("#live")
	b.waitForText("#live", "Paused")
	c.addNodes("b1")
	b.runActions("waiting for two refresh intervals", chromedp.Sleep(4500*time.Millisecond))
	assertContainsNone(t, b.describePage(), "b1")
	b.clickElement("#live")
	b.waitForText("#list", "b1")

	b.allowConsoleMessages("ERR_CONNECTION", "ERR_EMPTY_RESPONSE", "status of 503")
	c.Manager.Kill()
	b.waitForText("#live", "No answer")
	b.waitForText("#list", "b1")
	c.Manager.Restart(t)
	b.waitForText("#live", "Live")
}

func TestLogPageFollowsOutput(t *testing.T) {
	c := startCluster(t, "")
	b := startBrowser(t, c.Manager.HTTPAddr)
	c.StartAgent("worker")
	barrierDir := testutil.CreateSharedDirectory(t)
	releaseBarrier := func(barrier string) { require.NoError(t, os.WriteFile(filepath.Join(barrierDir, barrier), nil, 0o644)) }
	job := c.submitJob(c.Admin, "logger", 1, `wait_for_barrier() { until [ -e `+barrierDir+`/$1 ]; do sleep 0.05; done; }
		seq 200; wait_for_barrier 1; printf '\033[31m<b>réd</b>\033[0m\n' >&2; wait_for_barrier 2; seq 300 400; wait_for_barrier 3; echo unseen; wait_for_barrier 4`)
	const isScrolledToEnd = `log.scrollTop > 0 && log.scrollHeight - log.scrollTop - log.clientHeight < 2`

	b.signIn(c)
	b.openPage(job + "/logs")
	b.waitForText("#log", "200")
	releaseBarrier("1")
	b.waitUntil(`document.querySelector("#log .stderr")?.textContent === "<b>réd</b>\n"`)
	b.waitUntil(isScrolledToEnd)

	b.evaluateScript("log.scrollTop = 100")
	releaseBarrier("2")
	b.waitForText("#log", "400")
	require.Equal(t, 100.0, b.evaluateScript("log.scrollTop"), "scroll position after new output")

	b.clickElement("#follow")
	b.waitForText("#log-status", "Paused")
	releaseBarrier("3")
	testutil.WaitUntil(t, "the task writes", func() bool { return strings.Contains(c.mustRunCLI("job", "logs", "last"), "unseen") })
	require.Equal(t, false, b.evaluateScript(`log.textContent.includes("unseen")`), "while paused")
	b.clickElement("#follow")
	b.waitForText("#log", "unseen")
	releaseBarrier("4")
	b.waitForText("#log-status", "The job has ended")
	require.Equal(t, 303.0, b.evaluateScript("log.childElementCount"), "lines")

	b.followLink(job + "/logs?stream=stderr")
	b.waitUntil(`log.textContent === "<b>réd</b>\n"`)
}

func TestPagesShowRevocationsReservationsAndStarvation(t *testing.T) {
	c := startCluster(t, "[preemption]\nafter_minimum = \"1s\"\n[groups.urgent]\nmin.MAP = 2\n[pools.urgent.now]\nmin.MAP = 2\n")
	b := startBrowser(t, c.Manager.HTTPAddr)
	c.addNodes("n1")
	victim := c.startSession(client.SessionOptions{Name: "victim", Pool: "bulk"}, 4)
	urgent := c.startSession(client.SessionOptions{Name: "urgent", Pool: "urgent.now"}, 2)
	b.openPage(web.BuildSessionPath(victim.Handle()))
	b.waitForText("#revocations", "for "+urgent.Handle()+" of urgent.now")
	testutil.RequireContains(t, c.mustRunCLI("session", "show", victim.Handle()), "REVOKED", urgent.Handle())

	large := c.startSession(client.SessionOptions{Name: "large", Pool: "large"}, 0)
	_, err := large.Request(t.Context(), client.SlotRequest{Slots: 3})
	require.NoError(t, err)
	b.openPage("/nodes/n1")
	b.waitForText("#attention", "Reserved for session "+large.Handle()+", which needs 3 slots")
	b.openPage("/pools?state=starving")
	b.waitForText("main", "default.large", "starving: may preempt in")
}

func TestMarkupInNamesNeverBecomesAnElement(t *testing.T) {
	c := startCluster(t, "")
	b := startBrowser(t, c.Manager.HTTPAddr)
	for _, path := range c.populateWithMarkup() {
		b.openPage(path)
		b.waitForText("main", markup)
		require.Equal(t, 0.0, b.evaluateScript(`document.querySelectorAll("main img").length + [...document.links].filter((a) => a.protocol !== "http:").length`), path)
	}
	b.openPage("/nodes")
	b.clickElement("#list a.name")
	b.waitForText("h1", "rack/a?b#c%41")
}

func TestDemoPagesRenderInEachThemeAndWidth(t *testing.T) {
	served := &testutil.ServerProcess{HTTPAddr: testutil.FindFreeAddr(t), DataDir: t.TempDir()}
	c, b := attachToManager(t, served), startBrowser(t, served.HTTPAddr)
	dev := testutil.StartCommand(t, "dev", "--demo", "--data-dir", c.Manager.DataDir, "-D", "server.address=127.0.0.1:0", "-D", "server.http_address="+c.Manager.HTTPAddr)
	t.Cleanup(func() {
		require.Equal(t, 0, dev.Stop(t, syscall.SIGINT), "the exit code")
	})
	dev.Output.WaitForText(t, "Corona is running")
	status := waitForJSON(c, "/status", func(s query.Status) bool {
		return s.Nodes.Total == 121 && s.Sessions.Running > 5 && len(s.LongestWaits) > 0
	})
	job := c.submitJob(c.Manager.ConnectAsAdmin(t), strings.Repeat("long-name-", 12), 2, "echo hello")
	for _, variant := range []struct {
		scheme, background string
		width              int64
	}{{"light", "rgb(245, 246, 248)", 1280}, {"dark", "rgb(16, 19, 24)", 360}} {
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: variant.scheme}}})
		require.NoError(t, err)
		b.runActions("resizing", chromedp.EmulateViewport(variant.width, 700))
		for _, path := range []string{"/", "/pools", "/sessions", web.BuildSessionPath(status.LongestWaits[0].Handle), "/jobs", job, job + "/logs", "/nodes", "/nodes/demo-d01"} {
			b.openPage(path)
			require.Equal(t, variant.background, b.evaluateScript("getComputedStyle(document.body).backgroundColor"), path+" in "+variant.scheme)
			require.Equal(t, "", b.evaluateScript(`[document.documentElement, ...document.querySelectorAll(".card")].filter((e) => e.scrollWidth > e.clientWidth + 1).map((e) => e.innerText).join()`), fmt.Sprint("elements wider than ", variant.width, " in ", path))
		}
	}
	testutil.RequireContains(t, c.mustRunCLI("status", "--check"), "1 node blacklisted", "1 node draining", "agree")
}
