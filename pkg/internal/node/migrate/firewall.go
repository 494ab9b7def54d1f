package migrate

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/atomicfile"
	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// OpenSitePorts adds nodeconfig.SitePorts to the firewall rules that an earlier yurtadm wrote on a node. It is not part
// of Run, because reloading a firewall is slow, and would delay the boot. run runs a shell script.
func (h Host) OpenSitePorts(ctx context.Context, run func(ctx context.Context, script string) error) error {
	const firewalldPort = "  <port protocol=%q port=\"%d\"/>\n"
	kubelet, vxlan := fmt.Sprintf(firewalldPort, "tcp", 10250), fmt.Sprintf(firewalldPort, "udp", nodeconfig.VXLANPort)
	var ufwPorts, firewalldPorts, firewalldFlags strings.Builder
	for _, protocol := range []string{"tcp", "udp"} {
		for _, port := range nodeconfig.SitePorts() {
			fmt.Fprintf(&ufwPorts, "%d/%s|", port, protocol)
			fmt.Fprintf(&firewalldPorts, firewalldPort, protocol, port)
			fmt.Fprintf(&firewalldFlags, " --add-port=%d/%s", port, protocol)
		}
	}
	var failures []error
	for _, firewall := range []struct{ name, file, before, added, after, reload string }{
		{
			"ufw", "/etc/ufw/applications.d/yurtadm",
			"ports=10250/tcp|", ufwPorts.String(), fmt.Sprintf("%d/udp\n", nodeconfig.VXLANPort),
			"! command -v ufw >/dev/null || { ufw app update yurtadm && sync /etc/ufw /etc/ufw/*.rules; }",
		},
		{
			"firewalld", "/etc/firewalld/services/yurtadm.xml",
			kubelet, firewalldPorts.String(), vxlan,
			// A reload would discard the user's runtime rules, so the ports are added as runtime rules too.
			fmt.Sprintf(`systemctl -q is-active firewalld || exit 0
for zone in $(firewall-cmd --get-default-zone; firewall-cmd --get-active-zones | sed -n 's/^\([^ ][^ ]*\).*/\1/p'); do
	! firewall-cmd -q --zone="$zone" --query-service=yurtadm || firewall-cmd -q --zone="$zone"%s || exit
done`, firewalldFlags.String()),
		},
	} {
		// The marker means that the reload is pending. ufw does not read the profile again at boot, so the marker must
		// outlast a power failure.
		marker := h.path(nodeconfig.StateDir, "reload-"+firewall.name)
		text, err := h.read(firewall.file)
		if old := firewall.before + firewall.after; err == nil && strings.Contains(text, old) {
			if _, err = durable.Write(marker, 0o600, nil); err == nil {
				err = h.write(firewall.file, 0o644, strings.Replace(text, old, firewall.before+firewall.added+firewall.after, 1))
			}
		}
		if _, missing := os.Stat(marker); err == nil && missing == nil {
			if err = run(ctx, firewall.reload); err == nil {
				err = atomicfile.Remove(marker)
			}
		}
		failures = append(failures, err)
	}
	return errors.Join(failures...)
}
