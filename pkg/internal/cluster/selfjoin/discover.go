package selfjoin

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	certutil "k8s.io/client-go/util/cert"
	tokenapi "k8s.io/cluster-bootstrap/token/api"
	"k8s.io/cluster-bootstrap/token/jws"
	"k8s.io/kubernetes/cmd/kubeadm/app/util/pubkeypin"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

var errUnsigned = errors.New("not signed for this token yet")

// discovery is what a control plane tells anybody.
type discovery struct {
	ca []byte
	// from is the address by which this host reached it.
	from       netip.Addr
	clockAhead time.Duration
}

// discover asks all control planes for the cluster's CA, and takes the first answer that checks out.
func (o Options) discover(ctx context.Context) (*discovery, error) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	type answer struct {
		found *discovery
		err   error
	}
	answers := make(chan answer, len(o.ControlPlanes))
	for _, endpoint := range o.ControlPlanes {
		go func() {
			// The cluster takes a moment to sign its description for a new token.
			found, err := o.ask(ctx, endpoint, true)
			for left := 5; errors.Is(err, errUnsigned); left-- {
				time.Sleep(time.Second)
				found, err = o.ask(ctx, endpoint, left > 1)
			}
			if err != nil {
				err = fmt.Errorf("%s: %w", endpoint, err)
			}
			answers <- answer{found, err}
		}()
	}
	var failures []error
	for range o.ControlPlanes {
		got := <-answers
		if got.err == nil {
			return got.found, nil
		}
		failures = append(failures, got.err)
	}
	if i := slices.IndexFunc(failures, failure.IsPermanent); i >= 0 {
		return nil, failures[i]
	}
	return nil, fmt.Errorf("no control plane answers. Nothing was changed.\n%w\ncheck the addresses and the link; --wait keeps trying", errors.Join(failures...))
}

// ask trusts nothing and shows no token. The answer counts only if a hash or the token verifies it.
func (o Options) ask(ctx context.Context, endpoint nodeconfig.Endpoint, patient bool) (*discovery, error) {
	found := &discovery{}
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) {
		found.from = got.Conn.LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
	}})
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+endpoint.String()+"/api/v1/namespaces/kube-public/configmaps/"+tokenapi.ConfigMapClusterInfo, nil)
	if err != nil {
		return nil, err
	}
	resp, err := (&http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	var info corev1.ConfigMap
	if resp.StatusCode != http.StatusOK || json.NewDecoder(io.LimitReader(resp.Body, 2<<20)).Decode(&info) != nil {
		return nil, fmt.Errorf("it answers %s, and not with Kubernetes' %s", resp.Status, tokenapi.ConfigMapClusterInfo)
	}
	if now, err := http.ParseTime(resp.Header.Get("Date")); err == nil {
		found.clockAhead = time.Since(now).Truncate(time.Second)
	}
	found.ca, err = o.verifyCA(info, patient)
	return found, err
}

// verifyCA returns the CA in a cluster's public description, if the hashes or the token verify it.
func (o Options) verifyCA(info corev1.ConfigMap, patient bool) ([]byte, error) {
	text := info.Data[tokenapi.KubeConfigKey]
	kubeconfig, err := clientcmd.Load([]byte(text))
	if err != nil || len(kubeconfig.Clusters) != 1 {
		return nil, errors.New("its " + tokenapi.ConfigMapClusterInfo + " names no cluster")
	}
	ca := slices.Collect(maps.Values(kubeconfig.Clusters))[0].CertificateAuthorityData
	certs, err := certutil.ParseCertsPEM(ca)
	if err != nil {
		return nil, fmt.Errorf("read its CA: %w", err)
	}
	if len(o.CACertHashes) == 0 {
		id, secret, _ := strings.Cut(o.Token, ".")
		if info.Data[tokenapi.JWSSignatureKeyPrefix+id] == "" && patient {
			return nil, errUnsigned
		}
		if !jws.DetachedTokenIsValid(info.Data[tokenapi.JWSSignatureKeyPrefix+id], text, id, secret) {
			return nil, o.badToken()
		}
		return ca, nil
	}
	// Every certificate is checked, as an impostor could add its own to the real one.
	for _, cert := range certs {
		if hash := pubkeypin.Hash(cert); !slices.Contains(o.CACertHashes, hash) {
			return nil, failure.Refuse("its CA has the hash "+hash+", which --discovery-token-ca-cert-hash does not name",
				"this may be another cluster, or somebody posing as yours; take the hash from yurtadm token create --print-join-command")
		}
	}
	return ca, nil
}

func (o Options) badToken() error {
	return failure.Refuse("the token "+o.tokenID()+" has expired, or this cluster never had it", "make a new one with yurtadm token create")
}
