package ui

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

func named(text string) stepid.Name { return stepid.ID("id-" + text).Named(text) }

func TestTheLogHasWhatTheScreenLeavesOut(t *testing.T) {
	const result = "Warning: careful\nready\n"
	for want, options := range map[string]Options{
		result:                                {Quiet: true},
		"   1.0s  start on 1 host\n" + result: {},
		"   0.0s  till: [id-start] start ...\n   1.0s  [id-start] start on 1 host\n" + result: {Verbose: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			var out, log bytes.Buffer
			options.Log = &log
			p := NewProgress(&out, options)
			task, end := p.StartTask("till", named("start")), p.StartDebugLog("till", "systemctl start")
			time.Sleep(time.Second)
			end(errors.New("no"))
			task.End()
			p.Step(named("start").ID.Named("start on 1 host"))
			p.Warn("careful")
			p.Print("ready")
			require.Equal(t, want, out.String())
			require.Regexp(t, `(?s)till: \[id-start\] start \.\.\..*systemctl start \[1s\]: no.*till: \[id-start\] start \[1s\].*\[id-start\] start on 1 host.*careful.*ready`, log.String())
		})
	}
}

// terminal keeps what a screen would show, for the one escape sequence that erases.
type terminal struct{ lines []string }

func (t *terminal) Write(p []byte) (int, error) {
	text := string(p)
	if rest, erases := strings.CutPrefix(text, "\r\x1b["); erases {
		t.lines, text = t.lines[:len(t.lines)-int(rest[0]-'0')], rest[len("1A\x1b[J"):]
	}
	for line := range strings.Lines(text) {
		t.lines = append(t.lines, strings.TrimSuffix(line, "\n"))
	}
	return len(p), nil
}

func TestTerminalHasALiveLineForEachTarget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var shown terminal
		p := NewProgress(&shown, Options{})
		p.screen.size = func() (int, int) { return 80, 5 }
		shows := func(lines ...string) {
			t.Helper()
			p.mu.Lock()
			defer p.mu.Unlock()
			require.Equal(t, lines, shown.lines)
		}
		sending, rolling := p.StartTask("cp1", named("send")), p.StartTask("pool", named("roll"))
		sending.ExpectBytes(4 << 20)
		rolling.SetProgress(2, 8)
		_, err := io.Copy(io.Discard, sending.CountReads(io.NopCloser(bytes.NewReader(make([]byte, 1<<20)))))
		require.NoError(t, err)
		rolling.SetProgress(4, 8)
		time.Sleep(2 * time.Second)
		p.Print("kept")
		shows("kept",
			"  cp1   send  [####............] 1 MiB of 4 MiB, 512 KiB/s, 6s left",
			"  pool  roll  [########........] 4 of 8, 60.0/min, 4s left")

		resume := p.Pause()
		shows("kept")
		resume()

		others := []*Task{p.StartTask("a", named(strings.Repeat("x", 99))), p.StartTask("b", named("wait"))}
		shows("kept", "  a     "+strings.Repeat("x", 71), "  b     wait  0s", "  and 2 more")
		for _, task := range append(others, sending, rolling) {
			task.End()
		}
		shows("kept")
	})
}

func TestSkippedBytesCountForProgressButNotForTheRate(t *testing.T) {
	var task Task
	task.ExpectBytes(8 << 20)
	_, err := io.Copy(io.Discard, task.CountReads(io.NopCloser(bytes.NewReader(make([]byte, 6<<20)))))
	require.NoError(t, err)
	task.AddSkipped(5 << 20)
	m := task.meter.Load()
	require.Equal(t, "[############....] 6 MiB of 8 MiB, 512 KiB/s, 4s left", m.bar(m.since.Add(2*time.Second)))
}

func TestSpansThatOverlapGetRowsOfTheirOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var trace Trace
		p := NewProgress(io.Discard, Options{Trace: &trace})
		first := p.StartTask("till", named("first"))
		time.Sleep(time.Second)
		second := p.StartTask("till", named("second"))
		time.Sleep(time.Second)
		first.End()
		time.Sleep(time.Second)
		third := p.StartTask("till", named("third"))
		time.Sleep(time.Second)
		second.End()
		third.End()

		var file bytes.Buffer
		require.NoError(t, trace.Write(&file))
		var read struct{ TraceEvents []event }
		require.NoError(t, json.Unmarshal(file.Bytes(), &read))
		const metadata, span = "M", "X" // event types of Chrome's Trace Event Format
		require.Equal(t, []event{
			{Name: "process_name", Phase: metadata, Process: 1, Args: args{Name: "till"}},
			{Name: "thread_name", Phase: metadata, Process: 1, Thread: 1, Args: args{Name: "steps"}},
			{Name: "first", Category: "steps", Phase: span, Process: 1, Thread: 1, Duration: 2e6, Args: args{ID: "id-first"}},
			{Name: "thread_name", Phase: metadata, Process: 1, Thread: 2, Args: args{Name: "steps"}},
			{Name: "second", Category: "steps", Phase: span, Process: 1, Thread: 2, Start: 1e6, Duration: 3e6, Args: args{ID: "id-second"}},
			{Name: "third", Category: "steps", Phase: span, Process: 1, Thread: 1, Start: 3e6, Duration: 1e6, Args: args{ID: "id-third"}},
		}, read.TraceEvents)
	})
}

func TestAStageHasItsIDInTheLogAndTheTrace(t *testing.T) {
	var (
		trace     Trace
		log, file bytes.Buffer
	)
	NewProgress(io.Discard, Options{Log: &log, Trace: &trace}).StartStage(named("join"))(nil)
	require.Contains(t, log.String(), "cluster:   stage: [id-join] join [")
	require.NoError(t, trace.Write(&file))
	require.Contains(t, file.String(), `"args":{"id":"id-join"}`)
}
