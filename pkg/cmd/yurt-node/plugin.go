package yurtnode

import (
	"path/filepath"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/ipam"
	"github.com/yurtadm/yurtadm/pkg/internal/node/policy"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/version"
)

// IsCNIPlugin reports whether the program was started under the name of its CNI plugin.
func IsCNIPlugin(program string) bool { return filepath.Base(program) == ipam.Name }

// RunCNIPlugin acts as the CNI plugin, and exits if that fails. On a node with saved NetworkPolicy rules, a pod gets
// its address only once the pod network has written its nftables rules.
func RunCNIPlugin() {
	ipam.Main("CNI plugin "+ipam.Name+" "+version.String(), func() error { return policy.AwaitRules(nodeconfig.PodNetworkStateDir, time.Minute) })
}
