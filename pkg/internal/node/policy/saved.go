package policy

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/atomicfile"
	"github.com/yurtadm/yurtadm/pkg/internal/netpol/siterules"
	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/node/network"
)

const rulesVersion = 1

// savedRules are a site's rules, and the name of the ConfigMap that they are from.
type savedRules struct {
	Name string          `json:"name"`
	Site *siterules.Site `json:"site"`
}

func rulesPath(dir string) string { return filepath.Join(dir, "policy.json") }

func loadRules(dir string) (savedRules, error) {
	rules, err := durable.Load[savedRules](rulesPath(dir), rulesVersion)
	if err == nil && rules.Site != nil {
		err = rules.Site.Validate()
	}
	if err != nil {
		return savedRules{}, fmt.Errorf("read the saved rules: %w", err)
	}
	return rules, nil
}

func saveRules(dir string, rules savedRules) error {
	return durable.Save(rulesPath(dir), 0o644, rulesVersion, rules)
}

func removeRules(dir string) error {
	if isMissing(rulesPath(dir)) {
		return nil
	}
	return atomicfile.Remove(rulesPath(dir))
}

func isMissing(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// AwaitRules returns once a new pod cannot escape the rules that are saved in dir, if any. After a boot, the kubelet
// starts the pod network's daemon and all other pods at the same time.
//
// It waits for the daemon's own rules, which are written after those for NetworkPolicy. So it also returns under an
// earlier daemon, which leaves the saved rules unused.
func AwaitRules(dir string, timeout time.Duration) error {
	for deadline := time.Now().Add(timeout); !isMissing(rulesPath(dir)) && !network.HasRules(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			return errors.New("the node's NetworkPolicy rules are not in effect yet: check the pod of the daemon pod-network on this node")
		}
	}
	return nil
}
