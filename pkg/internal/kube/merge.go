package kube

import (
	"bytes"
	"fmt"
	"maps"
	"slices"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// MergeKubeconfig adds a kubeconfig that yurtadm wrote to the user's, and drops the entries of control planes
// that the cluster no longer has. It changes nothing if that would overwrite another cluster's entries.
func MergeKubeconfig(into, ours *clientcmdapi.Config) error {
	current := ours.Contexts[ours.CurrentContext]
	user, ca := current.AuthInfo, ours.Clusters[current.Cluster].CertificateAuthorityData
	isFromYurtadm := func(cluster string) bool {
		return into.Clusters[cluster] != nil && into.Clusters[cluster].Extensions[ControlPlaneExtension] != nil
	}
	var stale []string
	for name, context := range into.Contexts {
		// A cluster that was recreated on the same hosts replaces the old one.
		replaced := ours.Clusters[context.Cluster] != nil && isFromYurtadm(context.Cluster)
		same := into.Clusters[context.Cluster] != nil && bytes.Equal(into.Clusters[context.Cluster].CertificateAuthorityData, ca)
		affected := ours.Contexts[name] != nil || ours.Clusters[context.Cluster] != nil || context.AuthInfo == user
		switch {
		case affected && !replaced && !same:
			return fmt.Errorf("its context %s belongs to another cluster, and has a name conflict with this cluster's entries\nrename or delete that context and its user", name)
		case affected && !replaced && isFromYurtadm(context.Cluster) && name == context.Cluster:
			stale = append(stale, name)
		}
	}

	for _, name := range stale {
		delete(into.Contexts, name)
		delete(into.Clusters, name)
	}
	maps.Copy(into.Clusters, ours.Clusters)
	maps.Copy(into.AuthInfos, ours.AuthInfos)
	for name, context := range ours.Contexts {
		if into.Contexts[name] == nil { // Keep an existing context: the user may have set its namespace.
			into.Contexts[name] = context
		}
	}
	if into.CurrentContext == "" || ours.Contexts[into.CurrentContext] != nil || slices.Contains(stale, into.CurrentContext) {
		into.CurrentContext = ours.CurrentContext
	}
	return nil
}
