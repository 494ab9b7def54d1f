//go:build e2e

package e2e

import (
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// siteWebhook takes the node, the pod that runPod started there, the certificate with its key, and the CA bundle.
const siteWebhook = `---
{apiVersion: v1, kind: Pod, metadata: {name: webhook, labels: {app.kubernetes.io/name: webhook}}, spec: {
  nodeName: %[1]s, terminationGracePeriodSeconds: 1, volumes: [{name: program, hostPath: {path: /root/webhook, type: File}}],
  containers: [{name: webhook, image: "example.com/web:7", command: [/webhook], env: [{name: PEM, value: %[3]q}],
    volumeMounts: [{name: program, mountPath: /webhook}]}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: webhook}, spec: {selector: {app.kubernetes.io/name: webhook}, ports: [{port: 443, targetPort: 8443}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: site-web}, spec: {selector: {app.kubernetes.io/name: %[2]s}, ports: [{port: 80, targetPort: 8080}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: webhook}, webhooks: [{
  name: shop.example.com, admissionReviewVersions: [v1], sideEffects: None, objectSelector: {matchLabels: {ask: shop}},
  rules: [{apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE]}],
  clientConfig: {service: {namespace: default, name: webhook}, caBundle: %[4]q}}]}
`

// requireWebhookInSite checks that the API server reaches pods on a node behind NAT: a webhook, and the pod that runPod
// started.
func (s *testSetup) requireWebhookInSite(t *testing.T, node, pod string) {
	require.Equal(t, pod, s.kubectl(t, "get", "--raw", "/api/v1/namespaces/default/pods/"+pod+":8080/proxy/"))

	program := filepath.Join(t.TempDir(), "webhook")
	build := exec.CommandContext(t.Context(), "go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", program, "./testdata/webhook")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	out, err := build.CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.NoError(t, s.lab.Host(node).Put(program, "/root/webhook"))
	chain, key, err := cert.GenerateSelfSignedCertKey("webhook.default.svc", nil, nil)
	require.NoError(t, err)
	s.kubectlApply(t, fmt.Sprintf(siteWebhook, node, pod, slices.Concat(chain, key), base64.StdEncoding.EncodeToString(chain)))
	s.awaitPods(t, 1, withAppName("webhook"))

	const denialMessage = "the shop says no" // from testdata/webhook
	eventually(t, s.timeout(30*time.Second), func() error {
		question := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "question", Namespace: metav1.NamespaceDefault, Labels: map[string]string{"ask": "shop"}}}
		if result := fmt.Sprint(s.api.Create(t.Context(), question, client.DryRunAll)); !strings.Contains(result, denialMessage) {
			return fmt.Errorf("the webhook has not denied the request: %s", result)
		}
		return nil
	})
	require.Equal(t, pod, s.kubectl(t, "get", "--raw", "/api/v1/namespaces/default/services/site-web:80/proxy/"))
	s.kubectl(t, "delete", "validatingwebhookconfiguration/webhook", "service/webhook", "service/site-web", "pod/webhook")
}
