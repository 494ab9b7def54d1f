package releases

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

const (
	binDir     = "/usr/local/bin/"
	containerd = "containerd"
	kubelet    = "kubelet"
)

// unit is a service that runs the release's program of the same name.
type unit struct {
	name string
	// settings are the other files and folders that it reads when it starts.
	settings []string
	// health is a URL that answers whatever the state of the host's link, or "".
	health string
}

// units returns each unit after those that it uses.
func units() []unit {
	local := func(port int, path string) string { return fmt.Sprintf("http://127.0.0.1:%d%s", port, path) }
	return []unit{
		{name: "yurt-node", health: local(nodeconfig.MirrorPort, "/v2/")},
		{name: containerd, settings: []string{"/etc/containerd"}},
		{name: "yurthub", health: local(nodeconfig.HubHealthPort, "/v1/healthz")},
		{name: kubelet, settings: []string{"/var/lib/kubelet/config.yaml", "/etc/kubernetes/kubelet.conf.d"}, health: local(10248, "/healthz")},
		{name: "konnectivity-agent"},
		{name: "konnectivity-server"},
	}
}

func (u unit) reads(file string) bool {
	return file == binDir+u.name || slices.ContainsFunc(u.settings, func(setting string) bool { return strings.HasPrefix(file+"/", setting+"/") })
}

// tool is a program that containerd starts for each container, with a flag that makes it just exit.
type tool struct{ path, flag string }

// plan is what it takes to move between two releases, in either direction.
type plan struct {
	restart, watch []unit
	tools          []tool
}

func (s Switcher) plan(ctx context.Context, st state) (p plan, err error) {
	ownRuntime, err := s.ownRuntime()
	if err != nil {
		return p, err
	}
	// A manifest that cannot be read holds nothing, so all of the other release counts as changed.
	good, _ := s.manifest(st.good)
	trial, _ := s.manifest(st.trial)
	from, to := contents(good), contents(trial)
	changed := slices.Concat(slices.Collect(maps.Keys(from)), slices.Collect(maps.Keys(to)))
	changed = slices.DeleteFunc(changed, func(file string) bool { return from[file] == to[file] || ownRuntime && release.IsRuntime(file) })

	for _, t := range []tool{{binDir + "runc", "--version"}, {binDir + "containerd-shim-runc-v2", "-v"}} {
		if _, held := to[t.path]; held && slices.Contains(changed, t.path) {
			p.tools = append(p.tools, t)
		}
	}
	for _, u := range units() {
		restart := slices.ContainsFunc(changed, u.reads)
		// The kubelet is the judge of the units that it uses. Any other unit that is left running may
		// have been ailing before, which is not the release's fault.
		judges := u.name == kubelet && len(p.restart) > 0
		if !restart && !judges || u.name == containerd && ownRuntime {
			continue
		}
		status, err := s.Host.Status(ctx, u.name)
		if err != nil {
			return p, err
		}
		if !status.Enabled {
			continue
		}
		p.watch = append(p.watch, u)
		if restart {
			p.restart = append(p.restart, u)
		}
	}
	return p, nil
}
