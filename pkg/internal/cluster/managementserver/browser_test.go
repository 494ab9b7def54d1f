//go:build e2e && linux

package managementserver

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"
)

var screenshotDir = flag.String("screenshots", "", "save screenshots of the dashboard in this directory")

// browser is a tab of headless Chromium.
type browser struct {
	*testing.T
	ctx context.Context
	// origin is that of the dashboard that was opened last.
	origin string
}

func startBrowser(t *testing.T) *browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.DisableGPU, chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	allocator, stopAllocator := chromedp.NewExecAllocator(t.Context(), options...)
	t.Cleanup(stopAllocator)
	ctx, stop := chromedp.NewContext(allocator)
	t.Cleanup(stop)
	require.NoError(t, chromedp.Do(ctx, chromedp.EmulateViewport(1280, 800)), "the test needs chromium")
	return &browser{T: t, ctx: ctx}
}

// startDashboard runs yurtadm dashboard, and returns the address that it prints.
func (c *testCluster) startDashboard(kubeconfig string, flags ...string) (address string, stop func()) {
	ctx, cancel := context.WithCancel(c.Context())
	cmd := c.YurtadmCommand(ctx, append([]string{"dashboard", "--listen", "127.0.0.1:0", "--kubeconfig", kubeconfig}, flags...)...)
	cmd.Stderr, cmd.Cancel = os.Stderr, func() error { return cmd.Process.Signal(syscall.SIGINT) }
	out, err := cmd.StdoutPipe()
	require.NoError(c, err)
	require.NoError(c, cmd.Start())
	stop = func() {
		cancel()
		_, isFailure := errors.AsType[*exec.ExitError](cmd.Wait())
		require.False(c, isFailure, "the dashboard's exit status after an interrupt")
	}
	c.Cleanup(stop)
	line, err := bufio.NewReader(out).ReadString('\n')
	require.NoError(c, err)
	go func() { _, _ = io.Copy(io.Discard, out) }()
	return strings.TrimSpace(strings.TrimPrefix(line, "Open ")), stop
}

func (b *browser) do(actions ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, 30*time.Second)
	defer cancel()
	require.NoError(b, chromedp.Do(ctx, actions...))
}

func (b *browser) logIn(address string) {
	b.origin, _, _ = strings.Cut(address, "/#")
	b.do(chromedp.Navigate(address))
	b.awaitText("h1", "Fleet")
}

func (b *browser) open(path string) {
	b.Helper()
	b.do(chromedp.Navigate(b.origin + path))
	// #connection is the alert that a page shows when it cannot get current data.
	b.await(`document.querySelector("h1, #connection:not([hidden])") != null`)
}

// await waits until a JavaScript expression is true, also across a navigation.
func (b *browser) await(condition string) {
	b.Helper()
	for deadline := time.Now().Add(20 * time.Second); time.Now().Before(deadline); time.Sleep(25 * time.Millisecond) {
		if isTrue, _ := chromedp.Run(b.ctx, chromedp.Evaluate[bool](condition)); isTrue {
			return
		}
	}
	text, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string](`"(focus: " + document.activeElement.id + ") " + document.body.innerText`))
	b.Fatalf("timed out waiting for %s\nThe page is:\n%.4000s", condition, text)
}

func (b *browser) awaitText(selector, text string) {
	b.Helper()
	b.await(fmt.Sprintf(`[...document.querySelectorAll(%q)].some((e) => e.textContent.includes(%q))`, selector, text))
}

func (b *browser) awaitCount(selector string, count int) {
	b.Helper()
	b.await(fmt.Sprintf(`document.querySelectorAll(%q).length == %d`, selector, count))
}

// press activates an element with the keyboard.
func (b *browser) press(selector string) {
	b.Helper()
	// While a page loads, both the element and document.activeElement are null.
	b.await(fmt.Sprintf(`((e) => e != null && (e.focus(), e == document.activeElement))(document.querySelector(%q))`, selector))
	// Chromium drops the keys that arrive before it has painted a new page.
	b.await(`performance.getEntriesByName("first-contentful-paint").length > 0`)
	b.awaitFrame()
	b.do(chromedp.KeyEvent("\r"))
}

func (b *browser) awaitFrame() {
	b.do(chromedp.Evaluate[chromedp.Void](`new Promise((painted) => requestAnimationFrame(() => setTimeout(painted)))`, chromedp.EvalAwaitPromise))
}

// act presses an action's button, confirms its question, and waits for its output.
func (b *browser) act(within, action, question, output string) {
	b.Helper()
	b.press(within + " [data-action=" + action + "]")
	b.awaitText("dialog[open] #question", question)
	b.screenshot("confirm-" + action)
	b.press("#confirm")
	b.awaitText("output.healthy", output)
	b.press("#close")
}

func (b *browser) screenshot(name string) {
	if *screenshotDir == "" {
		return
	}
	// The dashboard fills each element that has data-src with a later request.
	b.await(`[...document.querySelectorAll("[data-src]")].every((e) => e.textContent)`)
	png, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
	require.NoError(b, err)
	require.NoError(b, os.WriteFile(filepath.Join(*screenshotDir, name+".png"), png, 0o644))
}

// checkPages opens pages on a desktop in light colours, and on a phone in dark ones. None may be wider than the screen.
func (b *browser) checkPages(state string, paths ...string) {
	b.Helper()
	for _, path := range paths {
		name := state + strings.ReplaceAll(path, "/", "-")
		b.open(path)
		for _, screen := range []struct {
			width          int64
			scheme, suffix string
		}{{390, "dark", "-phone"}, {1280, "light", ""}} {
			b.do(chromedp.EmulateViewport(screen.width, 800))
			_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: screen.scheme}}})
			require.NoError(b, err)
			b.await(`[...document.querySelectorAll("[data-src]")].every((e) => e.querySelector("h2")) && document.documentElement.scrollWidth <= innerWidth`)
			b.screenshot(name + screen.suffix)
		}
	}
}
