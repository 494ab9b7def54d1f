package clusterfile

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/version"

	"github.com/yurtadm/yurtadm/pkg/internal/spelling"
)

const configInitHint = "create a Clusterfile with yurtadm config init"

// explainOtherFormat returns an error message if the document is in a known format of another tool. Otherwise it
// returns "".
func explainOtherFormat(apiVersion, kind string) string {
	group, _, _ := strings.Cut(apiVersion, "/")
	tool := map[string]string{
		"apps.sealos.io": "sealos", "k0sctl.k0sproject.io": "k0sctl", "k0s.k0sproject.io": "k0s", "kubekey.kubesphere.io": "KubeKey",
		"kind.x-k8s.io": "kind", "cluster.x-k8s.io": "Cluster API", "kops.k8s.io": "kOps", "eksctl.io": "eksctl", "k3d.io": "k3d",
	}[group]
	switch {
	case tool != "":
		return fmt.Sprintf("this document is for %s, and yurtadm does not read that format: %s, and copy the hosts into it", tool, configInitHint)
	case apiVersion == "v1" && kind == kindConfig:
		return "a Config with apiVersion v1 is a kubeconfig: pass the file to --kubeconfig, or for a Clusterfile's Config write apiVersion: " + APIVersion
	case kind != "" && (apiVersion == "v1" || apiVersion == "apps/v1") && spelling.Nearest(kind, kindNames()) == "":
		return fmt.Sprintf("a %s is a Kubernetes object, which a Clusterfile cannot contain: use kubectl apply, or MANIFEST in a Kubefile", kind)
	}
	return ""
}

// versionHint returns the next step for a document with an unsupported apiVersion.
func versionHint(given, current string) string {
	group, number, _ := strings.Cut(given, "/")
	currentGroup, currentNumber, _ := strings.Cut(current, "/")
	switch {
	case group != currentGroup:
		return fmt.Sprintf("write %s, or if the file is for another tool, %s", current, configInitHint)
	case version.CompareKubeAwareVersionStrings(number, currentNumber) > 0:
		return fmt.Sprintf("write %s, or use a newer yurtadm", current)
	}
	return "write " + current
}
