//go:build linux

package kwok

import (
	"bufio"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

const auditLog = "audit.log"

//go:embed audit.yaml
var auditPolicy []byte

// Request is one call to the API server.
type Request struct {
	// User is "admin" or the name of a program, such as Controller.
	User string
	Verb string
	// Resource includes the subresource, as in pods/status.
	Resource        string
	Namespace, Name string
	URI             string
	Code            int
}

// IsWrite reports whether the call tried to change something, even if it changed nothing.
func (r Request) IsWrite() bool {
	return !slices.Contains([]string{"get", "list", "watch"}, r.Verb)
}

// Audit reads the API server's audit log: all writes, and the daemon controller's reads. Writes to Leases are
// excluded, because they are heartbeats.
type Audit struct {
	cluster *Cluster
	offset  int64
}

// Audit returns a reader that starts at the current end of the log.
func (c *Cluster) Audit() (*Audit, error) {
	log, err := os.Open(filepath.Join(c.Dir, auditLog))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	offset, err := endOfLastLine(log)
	if err != nil {
		return nil, err
	}
	return &Audit{cluster: c, offset: offset}, nil
}

// endOfLastLine returns the offset after the last newline. The file's size is not usable: it grows page by
// page during a write, so it can be in the middle of a line.
func endOfLastLine(log *os.File) (int64, error) {
	end, err := log.Seek(0, io.SeekEnd)
	if err != nil {
		return 0, err
	}
	for last := make([]byte, 1); end > 0; end-- {
		if _, err := log.ReadAt(last, end-1); err != nil || last[0] == '\n' {
			return end, err
		}
	}
	return 0, nil
}

// Next returns the requests that have completed since the previous call.
func (a *Audit) Next() ([]Request, error) {
	log, err := os.Open(filepath.Join(a.cluster.Dir, auditLog))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	if _, err := log.Seek(a.offset, io.SeekStart); err != nil {
		return nil, err
	}
	account := fmt.Sprintf("system:serviceaccount:%s:%s", a.cluster.controllerAccount.Namespace, a.cluster.controllerAccount.Name)
	var requests []Request
	for lines := bufio.NewReader(log); ; {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return requests, nil
		} else if err != nil {
			return nil, err
		}
		var event struct {
			Verb, RequestURI string
			User             struct{ Username string }
			ObjectRef        struct{ Resource, Subresource, Namespace, Name string }
			ResponseStatus   struct{ Code int }
		}
		if err := json.Unmarshal(line, &event); err != nil {
			return nil, fmt.Errorf("%s, byte %d: %w", log.Name(), a.offset, err)
		}
		a.offset += int64(len(line))
		if event.User.Username == account {
			event.User.Username = Controller
		}
		ref := event.ObjectRef
		requests = append(requests, Request{
			User: strings.TrimPrefix(event.User.Username, "system:"), Verb: event.Verb, Resource: path.Join(ref.Resource, ref.Subresource),
			Namespace: ref.Namespace, Name: ref.Name, URI: event.RequestURI, Code: event.ResponseStatus.Code,
		})
	}
}
