package hostnet

import (
	"regexp"
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// yurtadm reset removes the lines between these markers, and a file that then has only newConnManConfig
// (wipe/steps.sh).
const (
	blockBegin       = "# BEGIN yurtadm\n"
	blockEnd         = "# END yurtadm\n"
	newConnManConfig = "# Created by yurtadm\n[General]\n"
)

const (
	links = nodeconfig.PodBridge + " " + nodeconfig.VXLANInterface
	hex   = "[0-9a-f]"
	// podVeths matches the names that the bridge plugin generates, and not a veth that a user has named.
	podVeths = "veth" + hex + hex + hex + hex + hex + hex + hex + hex
	// systemd uses the first file that matches an interface, so these must sort before every catch-all.
	systemdFile = "/etc/systemd/network/00-00-yurtadm"

	// systemd-networkd keeps the addresses and routes of an unmanaged interface, also with ManageForeignRoutes=yes.
	networkdConfig = "# Written by yurt-node. The pod network manages these interfaces.\n" +
		"[Match]\nName=" + links + " " + podVeths + "\n\n[Link]\nUnmanaged=yes\n"
	// A pattern in OriginalName has at most 15 characters.
	udevConfig = "# Written by yurt-node. A changed MAC address would make the neighbor entries of pods and peers wrong.\n" +
		"[Match]\nOriginalName=" + links + " veth????????\nDriver=bridge vxlan veth\n\n[Link]\nMACAddressPolicy=none\n"
)

// file is a configuration file of the host.
type file struct {
	path string
	// onlyIfEnabled, if set, is the unit that reads the file. The file is changed only if that unit is enabled.
	onlyIfEnabled string
	// edit returns the desired content. A missing file is "".
	edit func(current string) string
	// reload is a shell command that makes a running program read the file.
	reload string
}

func files() []file {
	replaceWith := func(text string) func(string) string { return func(string) string { return text } }
	return []file{
		{path: systemdFile + ".network", edit: replaceWith(networkdConfig), reload: "! systemctl -q is-active systemd-networkd || networkctl reload"},
		{path: systemdFile + ".link", edit: replaceWith(udevConfig), reload: "! systemctl -q is-active systemd-udevd || udevadm control --reload"},
		// A dhcpcd that ifupdown starts has no unit, and manages only the interface that it was given.
		{path: "/etc/dhcpcd.conf", onlyIfEnabled: "dhcpcd.service", edit: editDhcpcd, reload: "! systemctl -q is-active dhcpcd || dhcpcd --rebind"},
		// ConnMan reads its file only when it starts.
		{path: "/etc/connman/main.conf", onlyIfEnabled: "connman.service", edit: editConnMan, reload: "systemctl try-restart --no-block connman"},
		{path: "/etc/hosts", edit: editHosts},
	}
}

// editDhcpcd puts its option first, because after a line "interface" it would not be global. dhcpcd merges it with
// the user's denyinterfaces.
func editDhcpcd(current string) string {
	return blockBegin + "denyinterfaces " + links + " " + podVeths + "\n" + blockEnd + withoutBlock(current)
}

// editConnMan puts its key last, because the last value wins. So it repeats the user's list, or else ConnMan's default.
func editConnMan(current string) string {
	if current = withoutBlock(current); current == "" {
		current = newConnManConfig
	}
	prefixes := []string{"vmnet", "vboxnet", "virbr", "ifb", "ve-", "vb-", "ham"}
	for _, match := range regexp.MustCompile(`(?m)^[ \t]*NetworkInterfaceBlacklist[ \t]*=(.*)$`).FindAllStringSubmatch(current, -1) {
		prefixes = strings.Fields(strings.ReplaceAll(match[1], ",", " "))
	}
	for _, prefix := range []string{nodeconfig.PodBridge, nodeconfig.VXLANInterface, "veth"} {
		if !slices.Contains(prefixes, prefix) {
			prefixes = append(prefixes, prefix)
		}
	}
	return endLine(current) + blockBegin + "[General]\nNetworkInterfaceBlacklist=" + strings.Join(prefixes, ",") + "\n" + blockEnd
}

func editHosts(current string) string {
	if line := nodeconfig.MissingLocalhostLine(current); line != "" {
		return endLine(current) + line
	}
	return current
}

// withoutBlock removes our markers and the lines between them. If one marker is missing it removes nothing, because
// the lines next to the other may be the user's.
func withoutBlock(text string) string {
	return regexp.MustCompile(blockBegin+`([^#\n].*\n)*`+blockEnd).ReplaceAllString(text, "")
}

func endLine(text string) string {
	if text == "" || strings.HasSuffix(text, "\n") {
		return text
	}
	return text + "\n"
}
