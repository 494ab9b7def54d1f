package nodeconfig

// The management API is served by yurt-maintenance. yurt-node terminates TLS for it on StorePort.
const (
	// ManagementPath is the prefix of the API's paths. It contains the API's version.
	ManagementPath = "/yurtadm/management/v1/"
	// ManagementSocket is where yurt-maintenance listens. Only root can connect.
	ManagementSocket = "/run/yurtadm/management.sock"
	// ManagementHeader is in every response. It tells the API's errors from those of a yurt-node that does not have it.
	ManagementHeader = "Yurtadm-Management"
	// ClientCertificateHeader passes the client certificate that yurt-node has verified, as DER in base64.
	ClientCertificateHeader = "Yurtadm-Client-Certificate"
)
