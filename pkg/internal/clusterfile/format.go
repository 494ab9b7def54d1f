package clusterfile

// APIVersion is the version of the format that Marshal writes.
const APIVersion = "yurtadm.io/v1alpha1"

const (
	kindCluster     = "Cluster"
	kindConfig      = "Config"
	kindApplication = "Application"
	kindKubeadm     = "ClusterConfiguration"
	kindKubelet     = "KubeletConfiguration"
	kindKubeProxy   = "KubeProxyConfiguration"

	kubeadmVersion   = "kubeadm.k8s.io/v1beta4"
	kubeletVersion   = "kubelet.config.k8s.io/v1beta1"
	kubeProxyVersion = "kubeproxy.config.k8s.io/v1alpha1"
)

// The types below are the format. They drive the reader, the writer and the JSON Schema, which shows
// the doc tags.

type document[Spec any] struct {
	APIVersion string   `json:"apiVersion"`
	Kind       string   `json:"kind"`
	Metadata   metadata `json:"metadata"`
	Spec       Spec     `json:"spec"`
	Status     unused   `json:"status" doc:"the cluster itself holds its state"`
}

// unused marks a field of sealer's that is accepted with a warning. Its doc tag gives the reason.
type unused struct{}

// envSpec is written as a mapping or as a list of NAME=value.
type envSpec map[string]string

type metadata struct {
	Name        string `json:"name"`
	Generation  int64  `json:"generation" doc:"Written into a Cluster by yurtadm config export, so that apply can tell an older file."`
	CACertHash  string `json:"caCertHash" doc:"The cluster that this file describes, as sha256: and 64 hex digits. yurtadm config export writes it into a Cluster. Remove it to build a new cluster from the file."`
	Namespace   unused `json:"namespace" doc:"only name, generation and caCertHash are read"`
	Labels      unused `json:"labels" doc:"only name, generation and caCertHash are read"`
	Annotations unused `json:"annotations" doc:"only name, generation and caCertHash are read"`
	Created     unused `json:"creationTimestamp" doc:"only name, generation and caCertHash are read"`
}

type clusterSpec struct {
	Image       string          `json:"image" doc:"An archive (*.tar, *.tar.gz, *.tgz or *.tar.zst), a name in the local store, or a registry reference."`
	ImageKey    string          `json:"imageKey" doc:"The public key that must have signed the images: its path, or its PEM text."`
	SSH         sshSpec         `json:"ssh" doc:"How to log in to every host."`
	Networking  networkingSpec  `json:"networking"`
	Env         envSpec         `json:"env" doc:"Variables for the image's templates and commands."`
	HostAliases []hostAliasSpec `json:"hostAliases" doc:"Lines for /etc/hosts on every host."`
	Hosts       []hostSpec      `json:"hosts"`
	Pools       []poolSpec      `json:"pools" doc:"Groups of nodes that move to new versions together."`

	Endpoint string `json:"controlPlaneEndpoint" doc:"An outside name, balancer or forwarded address of the control planes, as HOST[:PORT]."`

	DeletionProtection *bool      `json:"deletionProtection" doc:"Refuse yurtadm reset --all. If it is left out, the cluster keeps its setting."`
	Backup             backupSpec `json:"backup" doc:"The backups that control planes keep on their own disks."`

	Commands []string `json:"cmd" doc:"Takes the place of an Application's cmds."`
	AppNames []string `json:"appNames" doc:"Takes the place of an Application's launchApps."`

	Masters  machinesSpec `json:"masters" doc:"The control planes, in sealer's v1 shape."`
	Nodes    machinesSpec `json:"nodes" doc:"The workers, in sealer's v1 shape."`
	Network  networkSpec  `json:"network" doc:"The address ranges, in sealer's v1 shape."`
	CertSANs []string     `json:"certSANS" doc:"More names for the API server's certificate, in sealer's v1 shape."`

	Provider    unused `json:"provider" doc:"yurtadm uses hosts that exist"`
	CommandArgs unused `json:"cmd_args" doc:"use env"`
	Runtime     unused `json:"containerRuntime" doc:"hosts run the image's containerd"`
	Registry    unused `json:"registry" doc:"the control planes serve images from a built-in store"`
	DataRoot    unused `json:"dataRoot" doc:"programs and data go to their usual folders"`
}

type backupSpec struct {
	Schedule   string   `json:"schedule" doc:"An interval such as 6h, or a cron expression in UTC. The default is 12h."`
	Keep       *int     `json:"keep" doc:"How many backups of each kind stay. The default is 5."`
	Recipients []string `json:"recipients" doc:"Public keys of age to encrypt backups to."`
}

type sshSpec struct {
	User       string `json:"user"`
	Port       int    `json:"port"`
	Key        string `json:"pk" doc:"The path of a private key."`
	KnownHosts string `json:"knownHosts" doc:"The path of a known_hosts file."`
	Config     string `json:"config" doc:"The path of a file to read instead of ~/.ssh/config, or none."`
	Password   Secret `json:"passwd" doc:"Used exactly as typed."`
	Passphrase Secret `json:"pkPasswd" doc:"The private key's passphrase."`
	Encrypted  bool   `json:"encrypted" doc:"passwd is in the form in which sealer saves it."`
}

type networkingSpec struct {
	PodSubnet     string `json:"podSubnet" doc:"An IPv4 range. Each node takes a /24 of it."`
	ServiceSubnet string `json:"serviceSubnet" doc:"An IPv4 range."`
	DNSDomain     string `json:"dnsDomain"`
}

type hostAliasSpec struct {
	IP        string   `json:"ip"`
	Hostnames []string `json:"hostnames"`
}

type hostSpec struct {
	IPs    []string          `json:"ips" doc:"IP addresses, names, or ranges such as 10.0.0.1-10.0.0.9."`
	Roles  []string          `json:"roles" doc:"master (or control-plane), or node (or worker)."`
	Pool   string            `json:"pool" doc:"The pool that these nodes join."`
	Labels map[string]string `json:"labels"`
	Taints []string          `json:"taints" doc:"Each is key=value:Effect or key:Effect."`
	Env    envSpec           `json:"env" doc:"Wins over spec.env."`
	SSH    sshSpec           `json:"ssh" doc:"Wins over spec.ssh, field by field."`
}

type poolSpec struct {
	Name   string            `json:"name"`
	Image  string            `json:"image" doc:"This pool's versions. Without it the pool follows spec.image."`
	Type   string            `json:"type" doc:"edge, the default, or cloud."`
	Site   string            `json:"site" doc:"Names the nodes that reach one another directly."`
	Labels map[string]string `json:"labels"`
}

type machinesSpec struct {
	IPs        []string `json:"ipList"`
	Count      unused   `json:"count" doc:"yurtadm makes no machines, so list them in ipList"`
	CPU        unused   `json:"cpu" doc:"yurtadm makes no machines"`
	Memory     unused   `json:"memory" doc:"yurtadm makes no machines"`
	SystemDisk unused   `json:"systemDisk" doc:"yurtadm makes no machines"`
	DataDisks  unused   `json:"dataDisks" doc:"yurtadm makes no machines"`
}

type networkSpec struct {
	PodCIDR    string `json:"podCIDR"`
	SvcCIDR    string `json:"svcCIDR"`
	CNI        unused `json:"cniName" doc:"the image holds the pod network"`
	WithoutCNI unused `json:"withoutCNI" doc:"the image holds the pod network"`
	Interface  unused `json:"interface" doc:"each host's interface is detected"`
}

type configSpec struct {
	Path     string `json:"path" doc:"A file of the image."`
	App      string `json:"appName" doc:"The application at whose folder path starts."`
	Strategy string `json:"strategy" doc:"overwrite or merge."`
	Process  string `json:"process" doc:"Any of value, toJson, toBase64 and toSecret, joined by |."`
	Data     string `json:"data"`
}

type applicationSpec struct {
	Commands []string  `json:"cmds" doc:"Run in place of the image's commands and applications."`
	Launch   []string  `json:"launchApps" doc:"The applications to install, in order."`
	Apps     []appSpec `json:"configs"`
}

type appSpec struct {
	Name   string        `json:"name"`
	Env    envSpec       `json:"env"`
	Files  []appFileSpec `json:"files"`
	Launch launchSpec    `json:"launch"`
}

type appFileSpec struct {
	Path     string `json:"path" doc:"A file in the application's folder."`
	Strategy string `json:"strategy" doc:"overwrite or merge."`
	Data     string `json:"data"`
}

type launchSpec struct {
	Commands []string `json:"cmds" doc:"Run in place of the application's own."`
}
