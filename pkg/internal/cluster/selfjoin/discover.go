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

var errUnsigned = errors.New("cluster-info is not signed for this token yet")

// discovery is the result of an unauthenticated request for cluster-info.
type discovery struct {
	ca []byte
	// localAddress is the local address from which this host reached the control plane.
	localAddress netip.Addr
	// clockAhead is how far this host's clock is ahead of the API server's.
	clockAhead time.Duration
}

// discover requests the cluster's CA from all control planes, and returns the first verified response.
func (o Options) discover(ctx context.Context) (*discovery, error) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	type result struct {
		found *discovery
		err   error
	}
	results := make(chan result, len(o.ControlPlanes))
	for _, endpoint := range o.ControlPlanes {
		go func() {
			// The cluster takes a moment to sign cluster-info for a new token.
			found, err := o.fetchClusterInfo(ctx, endpoint, true)
			for retriesLeft := 5; errors.Is(err, errUnsigned); retriesLeft-- {
				time.Sleep(time.Second)
				found, err = o.fetchClusterInfo(ctx, endpoint, retriesLeft > 1)
			}
			if err != nil {
				err = fmt.Errorf("%s: %w", endpoint, err)
			}
			results <- result{found, err}
		}()
	}
	var failures []error
	for range o.ControlPlanes {
		got := <-results
		if got.err == nil {
			return got.found, nil
		}
		failures = append(failures, got.err)
	}
	if i := slices.IndexFunc(failures, failure.IsPermanent); i >= 0 {
		return nil, failures[i]
	}
	return nil, fmt.Errorf("no control plane is reachable. Nothing was changed.\n%w\ncheck the addresses and the network connection, or add --wait to keep retrying", errors.Join(failures...))
}

// fetchClusterInfo does not verify TLS, and so does not send the token. The response is accepted only if a CA hash or the
// token's signature verifies it.
func (o Options) fetchClusterInfo(ctx context.Context, endpoint nodeconfig.Endpoint, canRetry bool) (*discovery, error) {
	found := &discovery{}
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) {
		found.localAddress = got.Conn.LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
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
		return nil, fmt.Errorf("the response (%s) is not the Kubernetes %s ConfigMap", resp.Status, tokenapi.ConfigMapClusterInfo)
	}
	if now, err := http.ParseTime(resp.Header.Get("Date")); err == nil {
		found.clockAhead = time.Since(now).Truncate(time.Second)
	}
	found.ca, err = o.verifyCA(info, canRetry)
	return found, err
}

// verifyCA returns the CA in the cluster-info ConfigMap, if the hashes or the token verify it. With canRetry, a
// missing signature is errUnsigned instead of a permanent error.
func (o Options) verifyCA(info corev1.ConfigMap, canRetry bool) ([]byte, error) {
	text := info.Data[tokenapi.KubeConfigKey]
	kubeconfig, err := clientcmd.Load([]byte(text))
	if err != nil || len(kubeconfig.Clusters) != 1 {
		return nil, errors.New("its " + tokenapi.ConfigMapClusterInfo + " does not contain exactly one cluster")
	}
	ca := slices.Collect(maps.Values(kubeconfig.Clusters))[0].CertificateAuthorityData
	certs, err := certutil.ParseCertsPEM(ca)
	if err != nil {
		return nil, fmt.Errorf("read its CA: %w", err)
	}
	if len(o.CACertHashes) == 0 {
		id, secret, _ := strings.Cut(o.Token, ".")
		if info.Data[tokenapi.JWSSignatureKeyPrefix+id] == "" && canRetry {
			return nil, errUnsigned
		}
		if !jws.DetachedTokenIsValid(info.Data[tokenapi.JWSSignatureKeyPrefix+id], text, id, secret) {
			return nil, o.invalidTokenError()
		}
		return ca, nil
	}
	// Every certificate is checked, because an attacker could add another CA certificate next to the real one.
	for _, cert := range certs {
		if hash := pubkeypin.Hash(cert); !slices.Contains(o.CACertHashes, hash) {
			return nil, failure.Refuse("its CA has the hash "+hash+", which does not match --discovery-token-ca-cert-hash",
				"this may be another cluster, or a server that impersonates yours; get the hash from yurtadm token create --print-join-command")
		}
	}
	return ca, nil
}

func (o Options) invalidTokenError() error {
	return failure.Refuse("token "+o.tokenID()+" has expired or is invalid for this cluster", "create a new one with yurtadm token create")
}
