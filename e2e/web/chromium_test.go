package web

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"corona/internal/testutil"
)

// browser is a headless Chromium tab. It accepts every dialog, and fails the test on an unexpected console message.
type browser struct {
	t       *testing.T
	ctx     context.Context
	baseURL string

	mu              sync.Mutex
	allowedMessages []string
	dialogMessages  []string
}

func startBrowser(t *testing.T, addr string) *browser {
	program, err := exec.LookPath("chromium")
	if err != nil {
		t.Skip("this test needs chromium on the PATH")
	}
	// chromedp adds --no-sandbox only for root.
	allocator, stopAllocator := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(program), chromedp.DisableGPU, chromedp.WindowSize(1280, 700),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	ctx, stop := chromedp.NewContext(allocator)
	b := &browser{t: t, ctx: ctx, baseURL: "http://" + addr}
	var listeners sync.WaitGroup
	t.Cleanup(func() {
		_ = chromedp.Cancel(ctx)
		stop()
		stopAllocator()
		listeners.Wait()
	})
	require.NoError(t, chromedp.Do(ctx))
	messages, dialogs := chromedp.Console(ctx), chromedp.Events(ctx, page.JavascriptDialogOpening)
	listeners.Go(func() {
		for message, err := range messages {
			if err == nil && !b.isAllowedMessage(message.Text) {
				t.Errorf("unexpected console message: %s (%s)", message, message.URL)
			}
		}
	})
	listeners.Go(func() {
		for dialog, err := range dialogs {
			if err == nil {
				b.mu.Lock()
				b.dialogMessages = append(b.dialogMessages, dialog.Message)
				b.mu.Unlock()
				_, _ = chromedp.Call(ctx, page.HandleJavaScriptDialog, page.HandleJavaScriptDialogParams{Accept: true})
			}
		}
	})
	return b
}

// allowConsoleMessages permits console messages that contain one of substrings.
func (b *browser) allowConsoleMessages(substrings ...string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.allowedMessages = append(b.allowedMessages, substrings...)
}

func (b *browser) isAllowedMessage(message string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.ContainsFunc(b.allowedMessages, func(text string) bool { return strings.Contains(message, text) })
}

func (b *browser) getDialogMessages() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.dialogMessages)
}

func (b *browser) runActions(description string, steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, testutil.DefaultTimeout)
	defer cancel()
	if err := chromedp.Do(ctx, steps...); err != nil {
		b.t.Fatalf("%s: %v\n%s", description, err, b.describePage())
	}
}

func tryEvaluate[T any](b *browser, expression string) (T, error) {
	ctx, cancel := context.WithTimeout(b.ctx, testutil.DefaultTimeout)
	defer cancel()
	return chromedp.Run(ctx, chromedp.Evaluate[T](expression))
}

func (b *browser) describePage() string {
	text, _ := tryEvaluate[string](b, "location.href + '\\n' + document.body.innerText.slice(0, 2000)")
	return text
}

func (b *browser) evaluateScript(expression string) any {
	b.t.Helper()
	value, err := tryEvaluate[any](b, expression)
	require.NoError(b.t, err)
	return value
}

// waitUntil polls a JavaScript expression until it is true. It tolerates navigation.
func (b *browser) waitUntil(expression string) {
	b.t.Helper()
	for deadline := time.Now().Add(testutil.DefaultTimeout); ; time.Sleep(20 * time.Millisecond) {
		if isTrue, _ := tryEvaluate[bool](b, "document.readyState === 'complete' && Boolean("+expression+")"); isTrue {
			return
		}
		if time.Now().After(deadline) {
			b.t.Fatalf("timeout waiting for %s\n%s", expression, b.describePage())
		}
	}
}

func (b *browser) openPage(path string) {
	b.t.Helper()
	b.runActions("opening "+path, chromedp.Navigate(b.baseURL+strings.TrimPrefix(path, b.baseURL)))
}

func makeInnerTextExpression(selector string) string {
	return fmt.Sprintf("document.querySelector(%q)?.innerText", selector)
}

func (b *browser) waitForText(selector string, texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.waitUntil(fmt.Sprintf("%s?.includes(%q)", makeInnerTextExpression(selector), text))
	}
}

func (b *browser) clickElement(selector string) {
	b.t.Helper()
	b.runActions("clicking "+selector, chromedp.Click(chromedp.CSS(selector)))
}

// followLink clicks the link to path and waits for that page to load.
func (b *browser) followLink(path string) {
	b.t.Helper()
	b.clickElement(fmt.Sprintf("a[href=%q]", path))
	b.waitForLocation(path)
}

func (b *browser) waitForLocation(path string) {
	b.t.Helper()
	b.waitUntil(fmt.Sprintf("location.pathname + location.search === %q", path))
}

func (b *browser) signIn(c *cluster) {
	b.t.Helper()
	b.openPage(strings.TrimSpace(c.mustRunCLI("ui")))
	b.waitForText("#account", "Sign out admin")
	require.Equal(b.t, b.baseURL+"/", b.evaluateScript("location.href"), "URL without the sign-in code")
}
