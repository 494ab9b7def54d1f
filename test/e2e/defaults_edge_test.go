//go:build e2e

package e2e

import (
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	certutil "k8s.io/client-go/util/cert"
)

// loopbackProbeFunctions defines two shell functions. "answers WRAPPER" runs curl through WRAPPER, and prints
// each unauthenticated loopback URL that responds. "kiosk" is a wrapper that runs as an unprivileged user.
// The ports are those of yurthub (10261 and 10267), the API view (7444) and the image mirror (7446).
const loopbackProbeFunctions = `answers() {
	for url in 10261/api/v1/nodes 10267/pods 7444/api/v1/nodes 7446/v2/; do
		{ [ "$("$@" curl -s -m 2 -o /dev/null -w '%{http_code}' "http://127.0.0.1:$url")" = 000 ] || echo "$url"; } &
	done
	wait
}
kiosk() { setpriv --reuid=1000 --regid=1000 --clear-groups "$@"; }
`

// intruderPod has a hostPort, which makes its node accept packets that pods send to 127.0.0.1. The pod is not
// privileged, because a privileged pod could change the kernel that the lab hosts share with the test machine.
const intruderPod = `{apiVersion: v1, kind: Pod, metadata: {name: intruder, labels: {app.kubernetes.io/name: intruder}}, spec: {nodeName: edge3, terminationGracePeriodSeconds: 1,
  containers: [{name: web, image: "example.com/web:7", ports: [{containerPort: 8080, hostPort: 8089}]}]}}`

func (d defaultSettingsSuite) onlyRootReachesYurthub(t *testing.T) {
	const host = "edge3"
	d.kubectlApply(t, intruderPod)
	address := d.awaitPods(t, 1, withAppName("intruder"))[0].Status.PodIP
	requireRootOnly := func(when string) {
		eventually(t, time.Minute, func() error {
			if reachable := strings.Fields(d.runOn(t, host, loopbackProbeFunctions+"answers env")); len(reachable) != 4 {
				return fmt.Errorf("%s, root can reach only %v", when, reachable)
			}
			return nil
		})
		require.Empty(t, d.runOn(t, host, loopbackProbeFunctions+`answers kiosk
			for file in /run/yurtadm/view/api.sock /var/lib/yurthub/cache/kubelet; do [ -e $file ] || echo "no $file"; ! kiosk test -e $file || echo $file; done`), "an unprivileged user has access "+when)
	}
	requireRootOnly("in normal operation")

	// yurt0 is the node's bridge for pods. Remove the pod's own loopback address, so that 127.0.0.1 is routed to the node.
	require.Equal(t, "1", d.runOn(t, host, "cat /proc/sys/net/ipv4/conf/yurt0/route_localnet"))
	execInPod := func(script string) string {
		return strings.TrimSpace(d.kubectl(t, "exec", "intruder", "--", "sh", "-c", script))
	}
	require.Equal(t, "rerouted", d.runOn(t, host, `for ns in /run/netns/*; do
		nsenter --net=$ns ip -4 -o address | grep -qF " `+address+`/" || continue
		nsenter --net=$ns sh -ec 'ip address flush dev lo; echo 1 >/proc/sys/net/ipv4/conf/eth0/route_localnet; echo rerouted'
	done`))
	// The request must time out: "connection refused" would come from the pod's own loopback.
	const request, timedOut = "busybox timeout 2 wget -q -O - http://127.0.0.1:10267/v1/healthz; echo $?", "143"
	require.Equal(t, timedOut, execInPod(request))
	d.runOn(t, host, "nft flush ruleset")
	require.Equal(t, timedOut, execInPod(request))
	requireRootOnly("after an nftables flush")
	d.kubectl(t, "delete", "pod", "intruder")

	// An unprivileged service sends requests from early in the boot until the test stops it.
	d.runOn(t, host, `printf '%s\n' '[Service]' User=nobody StandardOutput=append:/run/kiosk.log \
		'ExecStart=/bin/sh -c "echo asking; while :; do curl -s -m 0.2 http://127.0.0.1:10267/v1/healthz; sleep 0.05; done"' \
		'[Install]' WantedBy=multi-user.target >/etc/systemd/system/kiosk.service && systemctl -q enable kiosk`)
	require.NoError(t, errors.Join(d.lab.Host(host).PowerOff(), d.lab.Host(host).PowerOn(t.Context())))
	eventually(t, time.Minute, func() error {
		_, err := d.lab.Host(host).Run(t.Context(), "curl -sf -m 2 http://127.0.0.1:10267/v1/healthz")
		return err
	})
	requireRootOnly("after a reboot")
	require.Equal(t, "asking", d.runOn(t, host, "systemctl -q disable --now kiosk && rm /etc/systemd/system/kiosk.service && systemctl daemon-reload && cat /run/kiosk.log"))
}

func (d defaultSettingsSuite) noNodeImpersonatesAPIServer(t *testing.T) {
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM([]byte(d.runOn(t, "edge1", "cat /etc/kubernetes/pki/ca.crt"))))
	certificates := func(host, files string) []*x509.Certificate {
		certs, err := certutil.ParseCertsPEM([]byte(d.runOn(t, host, "sed -n '/BEGIN CERTIFICATE/,/END CERTIFICATE/p' "+files)))
		require.NoError(t, err)
		return certs
	}
	isValidFor := func(cert *x509.Certificate, name string) bool {
		_, err := cert.Verify(x509.VerifyOptions{Roots: roots, DNSName: name})
		return err == nil
	}
	// yurtadm and the kubelets expect serverName in the API server's certificate. Pods and other clients expect
	// the other names below. No node's certificate may be valid for any of them.
	const serverName = "control-plane.yurtadm.internal"
	nodeCerts := certificates("edge1", "/var/lib/kubelet/pki/kubelet-*-current.pem /var/lib/yurthub/pki/*.pem")
	require.GreaterOrEqual(t, len(nodeCerts), 3)
	server := certificates("cp1", "/etc/kubernetes/pki/apiserver.crt")[0]
	for _, name := range []string{serverName, "127.0.0.1", "kubernetes.default.svc", d.lab.Host("cp1").Address,
		d.kubectl(t, "get", "service", "kubernetes", "-o", "jsonpath={.spec.clusterIP}")} {
		require.True(t, isValidFor(server, name), name)
		for _, cert := range nodeCerts {
			require.False(t, isValidFor(cert, name), "%s, issued by %s, is valid for %s", cert.Subject, cert.Issuer, name)
		}
	}
	require.Contains(t, d.yurtadmOutput(t, "kubeconfig"), "tls-server-name: "+serverName)
	require.Empty(t, d.runOn(t, "cp1", "cd /etc/kubernetes; grep -L 'tls-server-name: "+serverName+"' kubelet.conf admin.conf super-admin.conf; true"))
	for _, unit := range []string{"yurthub", "konnectivity-agent"} {
		require.Contains(t, d.runOn(t, "edge1", "cat /proc/$(systemctl show -p MainPID --value "+unit+")/cmdline"), serverName)
	}
	require.NotContains(t, d.yurtadmOutput(t, "status"), "safety fixes")
}
