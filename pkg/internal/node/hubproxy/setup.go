// Package hubproxy is the proxy between yurthub and the API server. yurthub always watches the Services of all sites,
// and has no setting for a selector, so the proxy adds one.
//
// yurthub resolves the control planes' name first to the proxy's address, and then to that of the API load balancer. So
// it keeps working after a rollback to a yurt-node that has no such proxy.
package hubproxy

import (
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/node/systemd"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// Address is where the proxy listens, on the port of the API load balancer.
const Address = "127.0.0.2"

const (
	dir         = nodeconfig.StateDir + "/yurthub"
	servingFile = dir + "/proxy.pem"
	// yurthub gets these two in the place of the host's files. Package hostsmount finds the first by its base name.
	hostsFile, caFile = dir + "/yurthub-hosts", dir + "/ca.crt"
	dropInFile        = "/etc/systemd/system/" + systemd.Yurthub + ".d/50-api-proxy.conf"

	hosts  = Address + " " + nodeconfig.ControlPlaneServerName + "\n" + nodeconfig.ControlPlaneHostsLine + "\n"
	dropIn = "# Written by yurt-node, which limits yurthub to the Services of this node's site.\n[Service]\nBindReadOnlyPaths=\n" +
		"BindReadOnlyPaths=" + hostsFile + ":/etc/hosts " + caFile + ":" + nodeconfig.CACert + "\n"
)

// Configure writes the files, under root, with which yurthub finds the proxy and trusts it. If they have changed, yurthub
// must restart. The proxy acts as the node, so the returned settings accept only that node's certificate.
func Configure(root, node string) (config *tls.Config, changed bool, err error) {
	serving, clusterCAFile := filepath.Join(root, servingFile), filepath.Join(root, nodeconfig.CACert)
	if err := trust.EnsureSelfSigned(serving, "yurt-node proxy for yurthub", nodeconfig.ControlPlaneServerName); err != nil {
		return nil, false, err
	}
	certificate, loadErr := tls.LoadX509KeyPair(serving, serving)
	clusterCA, readErr := os.ReadFile(clusterCAFile)
	if err := errors.Join(loadErr, readErr); err != nil {
		return nil, false, err
	}
	trusted := slices.Concat(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]}), clusterCA)
	for _, file := range []struct{ path, text string }{{hostsFile, hosts}, {caFile, string(trusted)}, {dropInFile, dropIn}} {
		wrote, err := durable.Write(filepath.Join(root, file.path), 0o644, []byte(file.text))
		if err != nil {
			return nil, false, err
		}
		changed = changed || wrote
	}
	return &tls.Config{
		Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS13, NextProtos: []string{"h2", "http/1.1"}, ClientAuth: tls.RequireAnyClientCert,
		// yurthub keeps an earlier certificate until it expires, and the clock may be wrong.
		VerifyConnection: func(state tls.ConnectionState) error {
			if name, _ := trust.NodeName(state.PeerCertificates[0]); name != node {
				return fmt.Errorf("the client certificate is not that of node %s", node)
			}
			return trust.VerifyClientAtAnyTime(state.PeerCertificates[0], clusterCAFile)
		},
	}, changed, nil
}
