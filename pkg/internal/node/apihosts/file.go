package apihosts

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
)

const (
	kubeletHeader = "# Kubernetes-managed hosts file"
	marker        = "\n# Nodes, added by yurt-node for nodes/NAME/proxy.\n"
	// placeholder is reserved for documentation by RFC 5737.
	placeholder = "192.0.2.1"
)

var (
	// staticPodUID is a hash. The UIDs of other pods have dashes.
	staticPodUID = regexp.MustCompile(`^[0-9a-f]+$`)
	hostName     = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]{0,252}$`)
)

// updateFile writes in place, because the file is bind-mounted. It truncates last, so the file is never empty.
func (w *Writer) updateFile(path string, names []string) error {
	current, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	// Without the header, the kubelet is writing the file.
	if err != nil || !strings.HasPrefix(string(current), kubeletHeader) {
		return err
	}
	desired := w.render(string(current), names)
	if desired == string(current) {
		return nil
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	if _, err = file.WriteString(desired); err == nil {
		err = file.Truncate(int64(len(desired)))
	}
	return errors.Join(err, file.Close())
}

func (w *Writer) render(current string, names []string) string {
	kubeletLines, _, _ := strings.Cut(current, marker)
	var text strings.Builder
	for line := range strings.Lines(kubeletLines) {
		text.WriteString(withoutLoopbackName(line, w.Name))
	}
	fmt.Fprintf(&text, "%s%s %s\n", marker, w.Address, w.Name)
	for _, name := range names {
		text.WriteString(placeholder + " " + name + "\n")
	}
	return text.String()
}

// withoutLoopbackName handles Debian's line "127.0.1.1 HOSTNAME", for which the API server would refuse its own node.
func withoutLoopbackName(line, name string) string {
	isName := func(field string) bool { return strings.EqualFold(field, name) }
	fields := strings.Fields(line)
	if name == "localhost" || !slices.ContainsFunc(fields, isName) {
		return line
	}
	if addr, err := netip.ParseAddr(fields[0]); err != nil || !addr.IsLoopback() {
		return line
	}
	return strings.Join(slices.DeleteFunc(fields, isName), " ") + "\n"
}
