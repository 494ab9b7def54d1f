//go:build linux

package kwok

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"

	authenticationv1 "k8s.io/api/authentication/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// YurtadmCommand returns a command that runs the real yurtadm.
func (c *Cluster) YurtadmCommand(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(c.programs.yurtadm, "yurtadm"), args...)
	cmd.Env = []string{"HOME=" + c.Dir}
	return cmd
}

// Yurtadm runs the real yurtadm and returns what it printed on standard output.
func (c *Cluster) Yurtadm(ctx context.Context, args ...string) ([]byte, error) {
	cmd := c.YurtadmCommand(ctx, args...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return out, fmt.Errorf("%s: %w: %s", cmd, err, &stderr)
	}
	return out, nil
}

// installAddon creates what `yurtadm addon manifest` prints, and gets a token for its ServiceAccount.
func (c *Cluster) installAddon(ctx context.Context) error {
	// --node-local-api selects the variant of the manifest for clusters that run yurt-node.
	manifest, err := c.Yurtadm(ctx, "addon", "manifest", "--node-local-api")
	if err != nil {
		return err
	}
	for documents := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(manifest), 4096); ; {
		var object unstructured.Unstructured
		if err := documents.Decode(&object.Object); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return fmt.Errorf("read the addon manifest: %w", err)
		}
		switch object.GetKind() {
		case "":
			continue
		case "ServiceAccount":
			if object.GetName() == Controller {
				c.controllerAccount = client.ObjectKeyFromObject(&object)
			}
		case "Deployment":
			// kwok would only simulate its pods. StartController runs the real program.
			if err := unstructured.SetNestedField(object.Object, int64(0), "spec", "replicas"); err != nil {
				return err
			}
		}
		if err := c.Create(ctx, &object); err != nil {
			return fmt.Errorf("install %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}

	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: c.controllerAccount.Namespace, Name: c.controllerAccount.Name}}
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(24 * 60 * 60))}}
	if err := c.SubResource("token").Create(ctx, account, request); err != nil {
		return fmt.Errorf("get a token for %s: %w", c.controllerAccount, err)
	}
	return c.writeKubeconfig(Controller, request.Status.Token)
}

func (c *Cluster) leaderLease() *coordinationv1.Lease {
	return &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: c.controllerAccount.Namespace, Name: Controller}}
}

// StartController starts the daemon controller under its ServiceAccount, and waits until it is the leader.
func (c *Cluster) StartController(ctx context.Context) error {
	// --node-pools applies each NodePool's labels, annotations and taints to its nodes. --edge admits nodes that
	// join by token, approves serving certificates and prevents eviction from unreachable edge nodes.
	// --applications installs per-pool applications.
	args := append([]string{"--kubeconfig=" + Controller + ".conf", "--node-pools", "--edge", "--applications"}, c.options.ControllerArgs...)
	if err := c.run(filepath.Join(c.programs.yurtadm, Controller), args...); err != nil {
		return err
	}
	lease := c.leaderLease()
	return c.Await(ctx, "the daemon controller to become the leader", func() error {
		return c.Get(ctx, client.ObjectKeyFromObject(lease), lease)
	})
}

// KillController kills the daemon controller with SIGKILL. It deletes the leader's Lease, so that the next
// controller does not have to wait for it to expire.
func (c *Cluster) KillController(ctx context.Context) error {
	if err := c.Err(); err != nil {
		return err
	}
	c.kill(Controller)
	return client.IgnoreNotFound(c.Delete(ctx, c.leaderLease()))
}
