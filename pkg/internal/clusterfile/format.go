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

// The types below define the file format. Decoding, encoding and the JSON Schema are derived from them, and the
// doc tags become the schema's descriptions.

type document[Spec any] struct {
	APIVersion string       `json:"apiVersion"`
	Kind       string       `json:"kind"`
	Metadata   metadata     `json:"metadata"`
	Spec       Spec         `json:"spec"`
	Status     ignoredField `json:"status" doc:"the state is stored in the cluster"`
}

// ignoredField is the type of a field that is accepted with a warning, because sealer has it. sealer is the cluster
// installer whose Clusterfiles yurtadm also reads. Its doc tag gives the reason.
type ignoredField struct{}

// envSpec is written as a mapping or as a list of NAME=value.
type envSpec map[string]string

type metadata struct {
	Name        string       `json:"name"`
	Generation  int64        `json:"generation" doc:"Written into a Cluster by yurtadm config export, so that apply can detect an outdated file."`
	CACertHash  string       `json:"caCertHash" doc:"The cluster that this file describes, as sha256: and 64 hex digits. yurtadm config export writes it into a Cluster. Remove it to create a new cluster from the file."`
	Namespace   ignoredField `json:"namespace" doc:"only name, generation and caCertHash are read"`
	Labels      ignoredField `json:"labels" doc:"only name, generation and caCertHash are read"`
	Annotations ignoredField `json:"annotations" doc:"only name, generation and caCertHash are read"`
	Created     ignoredField `json:"creationTimestamp" doc:"only name, generation and caCertHash are read"`
}

type clusterSpec struct {
	Image       string          `json:"image" doc:"An archive (*.tar, *.tar.gz, *.tgz or *.tar.zst), a name in the local store, or a registry reference."`
	ImageKey    string          `json:"imageKey" doc:"The public key that must have signed the images: its path, or its PEM text."`
	SSH         sshSpec         `json:"ssh" doc:"The SSH settings for all hosts."`
	Networking  networkingSpec  `json:"networking"`
	Env         envSpec         `json:"env" doc:"Variables for the image's templates and commands."`
	HostAliases []hostAliasSpec `json:"hostAliases" doc:"Lines for /etc/hosts on every host."`
	Hosts       []hostSpec      `json:"hosts"`
	Pools       []poolSpec      `json:"pools" doc:"Groups of nodes that are upgraded together."`

	Endpoint string `json:"controlPlaneEndpoint" doc:"An external DNS name, load balancer or NAT address of the control planes, as HOST[:PORT]."`

	MTU        int            `json:"mtu" doc:"The MTU of pods. The default, and the upper limit, is 50 less than the MTU of each node's interface."`
	Registries []registrySpec `json:"registries" doc:"How hosts pull the images that are not in the cluster's image store."`

	Disable      []string         `json:"disable" doc:"The bundled features to turn off: local-storage, load-balancer, site-services, network-policy, failover or metrics-server."`
	LocalStorage localStorageSpec `json:"localStorage" doc:"The volumes of the StorageClass local."`

	DeletionProtection *bool      `json:"deletionProtection" doc:"Refuse yurtadm reset --all. If unset, the cluster keeps its current setting."`
	Backup             backupSpec `json:"backup" doc:"The backups that control planes store on their local disks."`

	Rollout clusterRolloutSpec `json:"rollout" doc:"How daemons and per-pool applications are updated, in each pool and from pool to pool."`

	Commands []string `json:"cmd" doc:"Overrides an Application's cmds."`
	AppNames []string `json:"appNames" doc:"Overrides an Application's launchApps."`

	Masters  machinesSpec `json:"masters" doc:"The control planes, in sealer's v1 format."`
	Nodes    machinesSpec `json:"nodes" doc:"The workers, in sealer's v1 format."`
	Network  networkSpec  `json:"network" doc:"The pod and service subnets, in sealer's v1 format."`
	CertSANs []string     `json:"certSANS" doc:"Extra Subject Alternative Names for the API server certificate, in sealer's v1 format."`

	Provider    ignoredField `json:"provider" doc:"yurtadm only uses existing hosts"`
	CommandArgs ignoredField `json:"cmd_args" doc:"use env"`
	Runtime     ignoredField `json:"containerRuntime" doc:"hosts run the containerd from the cluster image"`
	Registry    ignoredField `json:"registry" doc:"the control planes serve images from the built-in image store; for other registries, use registries"`
	DataRoot    ignoredField `json:"dataRoot" doc:"programs and data are stored in their default directories"`
}

type registrySpec struct {
	Name      string   `json:"name" doc:"The HOST[:PORT] that image names start with, such as docker.io."`
	CA        string   `json:"ca" doc:"The CA certificates of the registry and its mirrors: a file's path, or PEM text."`
	Mirrors   []string `json:"mirrors" doc:"URLs to try in order, after the image store and before the registry."`
	PlainHTTP bool     `json:"plainHTTP" doc:"Connect to the registry without TLS."`
}

type localStorageSpec struct {
	Path string `json:"path" doc:"The directory for new volumes on every host. The default is /var/lib/yurtadm-volumes."`
}

// backupSpec configures both kinds of backup: scheduled and pre-upgrade.
type backupSpec struct {
	Schedule   string   `json:"schedule" doc:"An interval such as 6h, or a cron expression in UTC. The default is 12h."`
	Keep       *int     `json:"keep" doc:"The number of backups of each kind to keep. The default is 5."`
	Recipients []string `json:"recipients" doc:"The age public keys that backups are encrypted to."`
}

type sshSpec struct {
	User       string `json:"user"`
	Port       int    `json:"port"`
	Key        string `json:"pk" doc:"The path of a private key."`
	KnownHosts string `json:"knownHosts" doc:"The path of a known_hosts file."`
	Config     string `json:"config" doc:"The path of a file to read instead of ~/.ssh/config, or none."`
	Password   Secret `json:"passwd" doc:"Used exactly as typed."`
	Passphrase Secret `json:"pkPasswd" doc:"The private key's passphrase."`
	Encrypted  bool   `json:"encrypted" doc:"passwd is encrypted in sealer's format."`
}

type networkingSpec struct {
	PodSubnet     string `json:"podSubnet" doc:"An IPv4 CIDR. Each node gets a /24 from it."`
	ServiceSubnet string `json:"serviceSubnet" doc:"An IPv4 CIDR."`
	DNSDomain     string `json:"dnsDomain"`
}

type hostAliasSpec struct {
	IP        string   `json:"ip"`
	Hostnames []string `json:"hostnames"`
}

type hostSpec struct {
	IPs    []string          `json:"ips" doc:"IP addresses, names, or ranges such as 10.0.0.1-10.0.0.9."`
	Roles  []string          `json:"roles" doc:"master (or control-plane), or node (or worker). With both, a control plane also runs workloads."`
	Pool   string            `json:"pool" doc:"The pool that these nodes join."`
	Labels map[string]string `json:"labels"`
	Taints []string          `json:"taints" doc:"Each is key=value:Effect or key:Effect."`
	Env    envSpec           `json:"env" doc:"Overrides spec.env."`
	SSH    sshSpec           `json:"ssh" doc:"Overrides spec.ssh, field by field."`
}

type poolSpec struct {
	Name   string            `json:"name"`
	Image  string            `json:"image" doc:"The cluster image for this pool. The default is spec.image."`
	Type   string            `json:"type" doc:"edge, the default, or cloud."`
	Site   string            `json:"site" doc:"The name of a group of nodes that can reach each other directly."`
	MTU    int               `json:"mtu" doc:"The MTU of this pool's pods. The default is spec.mtu."`
	Labels map[string]string `json:"labels"`
	Values PoolValues        `json:"values" doc:"This pool's Helm values for each per-pool application, by the application's name."`

	MetricsInterval string `json:"metricsInterval" doc:"How often metrics-server scrapes this pool's nodes: 15s to 1h, or off. The default is 1m for edge nodes and nodes in a site, and otherwise 15s."`

	DownloadRateLimit string `json:"downloadRateLimit" doc:"Limits this pool's downloads from the image store, in bits per second, such as 500k or 10M. The nodes of a site share the limit. The default is off."`

	Rollout rolloutSpec `json:"rollout" doc:"Overrides spec.rollout for this pool, field by field."`

	RemoteShell *bool `json:"remoteShell" doc:"Allow yurtadm node shell on this pool's nodes. If unset, a new pool allows it, and an existing pool keeps its current setting."`
}

type rolloutSpec struct {
	Waves          []waveSpec `json:"waves" doc:"The total number of updated nodes of a pool at the end of each wave, such as [1, 10%, 100%]."`
	Soak           string     `json:"soak" doc:"How long the pods of each wave, or of an application, must stay healthy, such as 5m."`
	MaxUnavailable string     `json:"maxUnavailable" doc:"How many nodes of a pool may be updated at the same time: a count or a percentage."`
	Window         windowSpec `json:"window" doc:"When updates may begin."`
	OnFailure      string     `json:"onFailure" doc:"What happens in a pool whose rollout fails: Pause or Rollback."`
}

type clusterRolloutSpec struct {
	rolloutSpec
	PoolWaves         []waveSpec `json:"poolWaves" doc:"The total number of updated pools at the end of each wave, such as [1, 10%, 100%]."`
	PoolSoak          string     `json:"poolSoak" doc:"How long the pools of each wave must stay healthy, such as 1h."`
	MaxFailedPools    string     `json:"maxFailedPools" doc:"How many pools may fail before the waves of pools stop: a count or a percentage. The default is 0."`
	RollbackOnFailure *bool      `json:"rollbackOnFailure" doc:"Roll back every updated pool if the waves of pools stop."`
}

// waveSpec is written as a count or a percentage, or as {upTo: 10%}.
type waveSpec string

type windowSpec struct {
	Start    string `json:"start" doc:"When the window opens, as the five fields of a cron schedule."`
	Duration string `json:"duration" doc:"How long it stays open, such as 3h."`
	TimeZone string `json:"timeZone" doc:"The IANA time zone of start, such as Asia/Shanghai. The default is UTC."`
}

type machinesSpec struct {
	IPs        []string     `json:"ipList"`
	Count      ignoredField `json:"count" doc:"yurtadm does not create machines, so list them in ipList"`
	CPU        ignoredField `json:"cpu" doc:"yurtadm does not create machines"`
	Memory     ignoredField `json:"memory" doc:"yurtadm does not create machines"`
	SystemDisk ignoredField `json:"systemDisk" doc:"yurtadm does not create machines"`
	DataDisks  ignoredField `json:"dataDisks" doc:"yurtadm does not create machines"`
}

type networkSpec struct {
	PodCIDR    string       `json:"podCIDR"`
	SvcCIDR    string       `json:"svcCIDR"`
	CNI        ignoredField `json:"cniName" doc:"the cluster image provides the pod network"`
	WithoutCNI ignoredField `json:"withoutCNI" doc:"the cluster image provides the pod network"`
	Interface  ignoredField `json:"interface" doc:"each host's interface is detected automatically"`
}

type configSpec struct {
	Path     string `json:"path" doc:"The path of a file in the image."`
	App      string `json:"appName" doc:"An application. If it is set, path is relative to its directory."`
	Strategy string `json:"strategy" doc:"overwrite or merge."`
	Process  string `json:"process" doc:"Any of value, toJson, toBase64 and toSecret, joined by |."`
	Data     string `json:"data"`
}

type applicationSpec struct {
	Commands []string  `json:"cmds" doc:"Commands to run instead of the image's commands and applications."`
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
	Path     string `json:"path" doc:"A file in the application's directory."`
	Strategy string `json:"strategy" doc:"overwrite or merge."`
	Data     string `json:"data"`
}

type launchSpec struct {
	Commands []string `json:"cmds" doc:"Commands to run instead of the application's own."`
}
