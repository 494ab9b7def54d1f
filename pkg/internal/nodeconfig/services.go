package nodeconfig

const (
	// AllSites is the SiteLabel of the Services and EndpointSlices that exist in every site. A label selector cannot
	// match "this value or no label", so they all have the label. It is not a valid site name.
	AllSites = "ALL"
	// KubernetesService is the namespace and name of Kubernetes' own Service. The daemon controller gives it the SiteLabel
	// once all other Services have it, which tells the nodes that they can select by it.
	KubernetesService = "default/kubernetes"
	// LocalDNSLabel is on the cluster's DNS Service while each node uses only its own endpoint. Its EndpointSlices inherit
	// the label, and nodes do not watch those.
	LocalDNSLabel = "yurtadm.io/local-dns"

	// LANAddressAnnotation of a Service of type LoadBalancer is the address at which it answers on its site's LAN.
	LANAddressAnnotation = "yurtadm.io/lan-address"
	// LoadBalancerClass selects yurtadm's implementation of Services of type LoadBalancer, in a cluster that also has another.
	LoadBalancerClass = "yurtadm.io/lan"
	// LoadBalancerCondition is on the Services that this implementation is responsible for. If it is True, its reason
	// is one of the next two.
	LoadBalancerCondition = "yurtadm.io/LoadBalancerReady"
	// ServedAtLANAddress means that one node of a site answers at the address in the Service's status.
	ServedAtLANAddress = "LANAddress"
	// ServedAtNodeAddresses means that each node of a site answers at its own address.
	ServedAtNodeAddresses = "NodeAddresses"

	// LANAddressCondition is set on a Node only while it cannot answer at a Service's LAN address.
	LANAddressCondition = "LANAddressProblem"
	// LANAddressUnusable is that condition's reason.
	LANAddressUnusable = "AddressUnusable"
)
