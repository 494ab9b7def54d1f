// Package feature names the bundled features that a user can turn off in order to bring their own.
package feature

// Name is a feature, as the Clusterfile's spec.disable lists it.
type Name string

// The features that can be turned off. LoadBalancer serves Services of type LoadBalancer. SiteServices limits a Service
// and its endpoints to one site. Failover moves the pods of a dead node to the other nodes.
const (
	LocalStorage  Name = "local-storage"
	LoadBalancer  Name = "load-balancer"
	SiteServices  Name = "site-services"
	NetworkPolicy Name = "network-policy"
	Failover      Name = "failover"
	MetricsServer Name = "metrics-server"
)

// All returns every feature.
func All() []Name {
	return []Name{LocalStorage, LoadBalancer, SiteServices, NetworkPolicy, Failover, MetricsServer}
}

// Disabled is the value of a feature's Label.
const Disabled = "disabled"

// Label returns the label of the namespace kube-system through which yurtadm turns the feature off in the daemon
// controller. That namespace exists in every cluster, so the label can be set before the feature is installed.
func (n Name) Label() string { return "yurtadm.io/" + string(n) }

// IsDisabled reports whether the labels of the namespace kube-system turn the feature off.
func (n Name) IsDisabled(kubeSystemLabels map[string]string) bool {
	return kubeSystemLabels[n.Label()] == Disabled
}
