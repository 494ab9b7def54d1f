package clusterfile

// APIVersion is the version of the format that Marshal writes.
const APIVersion = "yurtadm.io/v1alpha1"

type header struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
}

type clusterDocument struct {
	header
	Metadata metadata    `json:"metadata,omitzero"`
	Spec     clusterSpec `json:"spec"`
}

type metadata struct {
	Name string `json:"name,omitempty"`
}

type clusterSpec struct {
	Image      string         `json:"image,omitempty"`
	ImageKey   string         `json:"imageKey,omitempty"`
	SSH        sshSpec        `json:"ssh,omitzero"`
	Networking networkingSpec `json:"networking,omitzero"`
	Hosts      []hostSpec     `json:"hosts,omitempty"`
	Pools      []poolSpec     `json:"pools,omitempty"`
}

type sshSpec struct {
	User       string `json:"user,omitempty"`
	Port       int    `json:"port,omitempty"`
	Key        string `json:"pk,omitempty"`
	KnownHosts string `json:"knownHosts,omitempty"`
	Password   Secret `json:"passwd,omitempty"`
	Passphrase Secret `json:"pkPasswd,omitempty"`
}

type networkingSpec struct {
	PodSubnet     string `json:"podSubnet,omitempty"`
	ServiceSubnet string `json:"serviceSubnet,omitempty"`
	DNSDomain     string `json:"dnsDomain,omitempty"`
}

type hostSpec struct {
	IPs    []string          `json:"ips"`
	Roles  []string          `json:"roles"`
	Pool   string            `json:"pool,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	Taints []string          `json:"taints,omitempty"`
	SSH    sshSpec           `json:"ssh,omitzero"`
}

type poolSpec struct {
	Name   string            `json:"name"`
	Image  string            `json:"image,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
}
