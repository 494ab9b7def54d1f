//go:build linux

package host

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var resumeMiB = flag.Int64("resume-mib", 1024, "the size of the file in BenchmarkResume")

// BenchmarkResume interrupts an upload at 90%, and finishes it as a new run would.
func BenchmarkResume(b *testing.B) {
	for b.Loop() {
		r := newRemoteHost(b, newDialer(b), sshdOptions{})
		file := newBlob(b, r.dir+"/blob", *resumeMiB<<20)
		before := r.sentFraction(file, func() { r.interrupt(b, file) })
		require.NoError(b, r.Close())
		r.Host = dial(b, newDialer(b), r.proxy.login)
		after := r.sentFraction(file, func() { require.NoError(b, r.Write(b.Context(), file)) })
		requireWritten(b, file)
		b.ReportMetric(100*after, "%-sent-after-cut")
		b.ReportMetric(100*(before+after-1), "%-sent-twice")
	}
}

// BenchmarkUpload compares uploads on a command's standard input with SFTP, at a round-trip time of 100 ms. The proxy
// hides that delay from TCP, so a rate limit simulates its effect: Linux's 4 MiB send buffer allows about 40 MB/s.
func BenchmarkUpload(b *testing.B) {
	// These are the sizes of the blobs of 1 MiB or more in the cluster image edge-v1.36.
	image := []int{22, 18, 18, 17, 16, 15, 14, 13, 13, 12, 12, 12, 10, 9, 9, 8, 6, 5, 5, 5, 4, 2, 2, 1, 1, 1}
	for _, test := range []struct {
		name string
		rate int
		mib  []int
	}{
		{"one-blob/unlimited", 0, []int{256}},
		{"one-blob/40MBps", 40e6, []int{256}},
		{"image/unlimited", 0, image},
		{"image/40MBps", 40e6, image},
	} {
		for _, way := range []string{"stdin", "sftp"} {
			b.Run(test.name+"/"+way, func(b *testing.B) {
				r := newRemoteHost(b, newDialer(b), sshdOptions{})
				r.proxy.shape.Store(&linkShape{delay: 50 * time.Millisecond, rate: test.rate})
				h := dial(b, newDialer(b), r.proxy.login)
				files, total := make([]File, len(test.mib)), int64(0)
				for i, size := range test.mib {
					files[i] = NewFile(fmt.Sprint(r.dir, "/blob-", i), 0o600, make([]byte, size<<20))
					files[i].Resumable = way == "sftp"
					total += files[i].Size
				}
				b.SetBytes(total)
				for b.Loop() {
					require.NoError(b, WriteAll(b.Context(), h, files))
				}
			})
		}
	}
}

// linkShape is the delay and the bytes per second, if limited, of each direction of a faultyProxy.
type linkShape struct {
	delay time.Duration
	rate  int
}

type packet struct {
	sent time.Time
	data []byte
}

// delayedConn queues what is written to it.
type delayedConn struct {
	net.Conn
	queue chan packet
	done  <-chan struct{}
}

func (c delayedConn) Write(p []byte) (int, error) {
	select {
	case c.queue <- packet{time.Now(), bytes.Clone(p)}:
		return len(p), nil
	case <-c.done:
		return 0, net.ErrClosed
	}
}

// apply returns conn with its writes delayed. A nil shape changes nothing.
func (s *linkShape) apply(ctx context.Context, conn net.Conn) net.Conn {
	if s == nil {
		return conn
	}
	delayed := delayedConn{conn, make(chan packet, 4096), ctx.Done()}
	go func() {
		for due := time.Now(); ; {
			select {
			case p := <-delayed.queue:
				due = slices.MaxFunc([]time.Time{due, p.sent.Add(s.delay)}, time.Time.Compare)
				if s.rate > 0 {
					due = due.Add(time.Duration(len(p.data)) * time.Second / time.Duration(s.rate))
				}
				time.Sleep(time.Until(due))
				_, _ = conn.Write(p.data)
			case <-ctx.Done():
				return
			}
		}
	}()
	return delayed
}
