package kube

import (
	"bytes"
	"fmt"
	"maps"
	"slices"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Merge adds a kubeconfig that yurtadm wrote to the user's, and drops the entries of control planes
// that the cluster no longer has. It changes nothing if that would harm another cluster's entries.
func Merge(into, ours *clientcmdapi.Config) error {
	current := ours.Contexts[ours.CurrentContext]
	user, ca := current.AuthInfo, ours.Clusters[current.Cluster].CertificateAuthorityData
	written := func(cluster string) bool {
		return into.Clusters[cluster] != nil && into.Clusters[cluster].Extensions[ControlPlaneExtension] != nil
	}
	var gone []string
	for name, context := range into.Contexts {
		// A cluster that was made anew on the same hosts takes over from the old one.
		replaced := ours.Clusters[context.Cluster] != nil && written(context.Cluster)
		same := into.Clusters[context.Cluster] != nil && bytes.Equal(into.Clusters[context.Cluster].CertificateAuthorityData, ca)
		touched := ours.Contexts[name] != nil || ours.Clusters[context.Cluster] != nil || context.AuthInfo == user
		switch {
		case touched && !replaced && !same:
			return fmt.Errorf("its context %s is another cluster's, and shares a name with this one's entries\nrename or delete that context and its user", name)
		case touched && !replaced && written(context.Cluster) && name == context.Cluster:
			gone = append(gone, name)
		}
	}

	for _, name := range gone {
		delete(into.Contexts, name)
		delete(into.Clusters, name)
	}
	maps.Copy(into.Clusters, ours.Clusters)
	maps.Copy(into.AuthInfos, ours.AuthInfos)
	for name, context := range ours.Contexts {
		if into.Contexts[name] == nil { // One that is there may have been given a namespace.
			into.Contexts[name] = context
		}
	}
	if into.CurrentContext == "" || ours.Contexts[into.CurrentContext] != nil || slices.Contains(gone, into.CurrentContext) {
		into.CurrentContext = ours.CurrentContext
	}
	return nil
}
