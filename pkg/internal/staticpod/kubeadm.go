package staticpod

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	bootstraptoken "k8s.io/kubernetes/cmd/kubeadm/app/apis/bootstraptoken/v1"
	kubeadm "k8s.io/kubernetes/cmd/kubeadm/app/apis/kubeadm/v1beta4"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"
	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/pki"
)

// StagingDir is a copy of /etc/kubernetes, which kubeadm can change while the control plane runs.
const StagingDir = nodeconfig.ConfigDir + "/draft"

// PatchesDir has the patches that kubeadm applies to the manifests that it writes.
const PatchesDir = nodeconfig.ConfigDir + "/patches"

// LeafFiles are the certificates, keys and kubeconfigs that kubeadm issues for one host, relative to /etc/kubernetes.
const LeafFiles = `admin.conf super-admin.conf controller-manager.conf scheduler.conf pki/apiserver* pki/front-proxy-client.* ` +
	`pki/etcd/server.* pki/etcd/peer.* pki/etcd/healthcheck-client.*`

// UnsetProxiesScript is a prefix for scripts that run kubeadm, which would otherwise copy the host's proxy
// settings into the static pods. The API server would then connect to its own nodes and webhooks through that
// proxy.
const UnsetProxiesScript = `unset $(env | sed -n 's/^\([A-Za-z0-9_]*_[Pp][Rr][Oo][Xx][Yy]\)=.*/\1/p') no_proxy
`

// RunKubeadmOnCopy runs kubeadm on a copy of /etc/kubernetes from which removeFiles are deleted. It then
// backdates and installs the certificates and kubeconfigs that kubeadm created. The manifests stay in
// StagingDir.
func (c ControlPlane) RunKubeadmOnCopy(ctx context.Context, removeFiles string, config []byte, command ...string) error {
	// Hidden files are not copied: they are yurt-node's temporary files, and may disappear at any moment.
	const run = UnsetProxiesScript + `draft=$1 without=$2; shift 2
rm -rf "$draft"; mkdir -m 700 "$draft"; cp -a /etc/kubernetes/* "$draft"
cd "$draft"; rm -f $without
unshare -m sh -euc 'mount --bind "$1" /etc/kubernetes; shift; exec "$@" --config /dev/stdin' sh "$draft" "$@"`
	cmd := host.Script(run, append([]string{StagingDir, removeFiles}, command...)...)
	cmd.Stdin = bytes.NewReader(config)
	if err := c.Conn.Run(ctx, cmd); err != nil {
		return err
	}
	keys, err := pki.Read(ctx, c.Conn)
	if err == nil {
		err = backdateIssued(ctx, c.Conn, keys, StagingDir, "/etc/kubernetes")
	}
	if err != nil {
		return err
	}
	// PlaceFileScript defines the shell function place, which copies a file atomically.
	const install = PlaceFileScript + `cd "$1"
for file in ` + LeafFiles + `; do cmp -s "$file" "/etc/kubernetes/$file" || place "$file" "/etc/kubernetes/$file"; done
rm -rf pki ./*.conf
systemctl try-restart konnectivity-server`
	return c.Conn.Run(ctx, host.Script(install, StagingDir))
}

// backdateIssued backdates the leaf certificates in the staging directory that differ from those in the live
// directory. That makes them valid from the NotBefore of their CA, so that a host with a slower clock accepts them.
func backdateIssued(ctx context.Context, h host.Host, keys *pki.ClusterKeys, staging, live string) error {
	const list = `cd "$1"; for file in ` + LeafFiles + `; do [ ! -e "$file" ] || cmp -s "$file" "$2/$file" || echo "$file"; done`
	issued, err := host.Output(ctx, h, host.Script(list, staging, live))
	if err != nil {
		return err
	}
	var files []host.File
	for name := range strings.FieldsSeq(string(issued)) {
		backdate, mode := keys.Backdate, fs.FileMode(0o644)
		switch path.Ext(name) {
		case ".crt": // The defaults above are for a certificate.
		case ".conf":
			backdate, mode = func(kubeconfig []byte) ([]byte, error) { return backdateKubeconfig(keys, kubeconfig) }, 0o600
		default:
			continue
		}
		data, err := host.ReadFile(ctx, h, path.Join(staging, name))
		if err == nil {
			data, err = backdate(data)
		}
		if err != nil {
			return fmt.Errorf("issue %s: %w", path.Join(live, name), err)
		}
		files = append(files, host.NewFile(path.Join(staging, name), mode, data))
	}
	return h.Write(ctx, files...)
}

func backdateKubeconfig(keys *pki.ClusterKeys, text []byte) ([]byte, error) {
	kubeconfig, err := clientcmd.Load(text)
	if err != nil {
		return nil, errors.New("it is not a kubeconfig") // The cause could quote the key.
	}
	// kubeadm issues a certificate only for the user of the current context.
	current := kubeconfig.Contexts[kubeconfig.CurrentContext]
	if current == nil || kubeconfig.AuthInfos[current.AuthInfo] == nil {
		return nil, errors.New("it has no current context")
	}
	user := kubeconfig.AuthInfos[current.AuthInfo]
	if user.ClientCertificateData, err = keys.Backdate(user.ClientCertificateData); err != nil {
		return nil, err
	}
	return clientcmd.Write(*kubeconfig)
}

// KubeadmType returns the type of one of kubeadm's documents.
func KubeadmType(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: kubeadm.SchemeGroupVersion.String(), Kind: kind}
}

// KubeadmFile returns the kubeadm configuration file for this control plane.
func (c ControlPlane) KubeadmFile(config kubeadm.ClusterConfiguration, skipPhases ...string) ([]byte, error) {
	own, ownErr := yaml.Marshal(kubeadm.InitConfiguration{
		TypeMeta:         KubeadmType(constants.InitConfigurationKind),
		NodeRegistration: kubeadm.NodeRegistrationOptions{Name: c.Name, CRISocket: nodeconfig.CRISocket},
		LocalAPIEndpoint: kubeadm.APIEndpoint{AdvertiseAddress: c.IP.String(), BindPort: nodeconfig.APIServerPort},
		Patches:          &kubeadm.Patches{Directory: PatchesDir},
		SkipPhases:       skipPhases,
		// kubeadm always creates a bootstrap token. It is not used, so it expires at once.
		BootstrapTokens: []bootstraptoken.BootstrapToken{{TTL: &metav1.Duration{Duration: time.Second}}},
	})
	shared, sharedErr := yaml.Marshal(config)
	return slices.Concat(own, []byte("---\n"), shared), errors.Join(ownErr, sharedErr)
}
