package provision

import (
	"context"
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
)

// pinnedLabel protects an image in containerd from the kubelet's garbage collection.
const pinnedLabel = "io.cri-containerd.pinned"

func ctrImages(args ...string) host.Command {
	return host.Cmd(append([]string{state.ProgramDir + "ctr", "--namespace", "k8s.io", "images"}, args...)...)
}

// unpinOldImages unpins the sandbox and static pod images that are neither wanted nor in the host's configuration.
// It runs before an upgrade changes the manifests, so the images for a rollback stay pinned until the next upgrade.
func unpinOldImages(ctx context.Context, h *session.Host, wanted []string) error {
	const listConfigured = `for file in "$1"/*.yaml /etc/containerd/config.toml /etc/containerd/conf.d/*.toml; do
	[ ! -e "$file" ] || sed -n '/image:/p; /sandbox/p' "$file" || exit
done`
	configured, err := host.Output(ctx, h.Conn, host.Script(listConfigured, state.ManifestsDir))
	if err != nil {
		return err
	}
	table, err := host.Output(ctx, h.Conn, ctrImages("list", `labels."`+pinnedLabel+`"==pinned`))
	if err != nil {
		return err
	}
	for _, name := range findOldPins(string(table), string(configured)+" "+strings.Join(wanted, " ")) {
		if err := h.Conn.Run(ctx, ctrImages("label", name, pinnedLabel+"=")); err != nil {
			return err
		}
	}
	return nil
}

// findOldPins returns every name of each sandbox or static pod image in the output of "ctr images list", unless the
// text inUse has one of its names or its digest. The sha256: names that containerd has added come first: they have no
// repository, so after an interruption the image can be found only by its other names.
func findOldPins(table, inUse string) (old []string) {
	used := strings.FieldsFunc(inUse, func(r rune) bool { return strings.ContainsRune(" \t\r\n\"'=@", r) })
	isOurs := func(name string) bool {
		return slices.ContainsFunc(append(state.StaticPodImages(), state.SandboxImage), func(repository string) bool {
			return strings.HasPrefix(name, repository+":") || strings.HasPrefix(name, repository+"@")
		})
	}
	namesByDigest := map[string][]string{}
	for line := range strings.Lines(table) {
		if columns := strings.Fields(line); len(columns) > 2 { // REF TYPE DIGEST ...
			namesByDigest[columns[2]] = append(namesByDigest[columns[2]], columns[0])
		}
	}
	for digest, names := range namesByDigest {
		isUsed := slices.Contains(used, digest) || slices.ContainsFunc(names, func(name string) bool { return slices.Contains(used, name) })
		if !isUsed && slices.ContainsFunc(names, isOurs) {
			old = append(old, names...)
		}
	}
	slices.Sort(old)
	slices.Reverse(old) // "sha256:" sorts after "registry.k8s.io".
	return old
}
