package managementserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/access"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/management"
	"github.com/yurtadm/yurtadm/pkg/internal/node/remotelink"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// requirePerson refuses nodes and pods even if a binding gives them every permission, as many charts do.
func (c *caller) requirePerson(wanted access.NodeAccess) error {
	if access.IsNodeOrPod(c.user) {
		return management.Errorf(http.StatusForbidden, "permission denied: a node, a join token or a pod may not %s, whatever its role\n"+
			"use a kubeconfig from yurtadm user add", wanted.Action)
	}
	return nil
}

// requireNodeAccess leaves the decision in the audit log.
func (c *caller) requireNodeAccess(ctx context.Context, wanted access.NodeAccess) error {
	if err := c.requirePerson(wanted); err != nil {
		return err
	}
	admin, err := access.NewReviewer(c.admin)
	if err != nil {
		return err
	}
	return admin.RequireOfUser(ctx, c.user, wanted)
}

// checkRemoteShell returns a *management.Error if the shell is turned off for a node.
func checkRemoteShell(ctx context.Context, cluster *session.Session, name string) error {
	node, err := cluster.FindNode(ctx, name)
	if err != nil {
		return err
	}
	poolName := node.Labels[openyurt.NodePoolLabel]
	if poolName == "" {
		if node.Annotations[nodeconfig.RemoteShellAnnotation] != "true" {
			return management.Errorf(http.StatusForbidden, "the shell is turned off on node %s\nto turn it on, run kubectl annotate --overwrite node %[1]s %s=true", name, nodeconfig.RemoteShellAnnotation)
		}
		return nil
	}
	var pool openyurt.NodePool
	if err := cluster.API.Get(ctx, client.ObjectKey{Name: poolName}, &pool); client.IgnoreNotFound(err) != nil {
		return err
	}
	if pool.Annotations[nodeconfig.RemoteShellAnnotation] != "true" {
		return management.Errorf(http.StatusForbidden, "the shell is turned off in pool %s, which has node %s\n"+
			"to turn it on, set remoteShell: true for that pool in the Clusterfile, or run yurtadm pool create %[1]s --remote-shell", poolName, name)
	}
	return nil
}

// linkClient reaches nodes over their links for remote access, which end at the control planes' yurt-node. Each request of
// a user has its own connections, so that a session that does not read its input cannot use up the flow control window
// of the others.
type linkClient struct {
	endpoints []nodeconfig.Endpoint
	transport *trust.Transport
}

func (s *server) newLinkClient(record *state.Record) linkClient {
	return linkClient{append(s.otherImageStores(record).Stores(), s.Self), &trust.Transport{CAFile: s.CAFile, Identity: s.LinkIdentity, HTTP2: true}}
}

func (l linkClient) close() { l.transport.CloseIdleConnections() }

func (l linkClient) find(ctx context.Context, node *corev1.Node) (*remotelink.Node, error) {
	found, err := remotelink.Find(ctx, l.transport, l.endpoints, node.Name)
	if !errors.Is(err, remotelink.ErrNoLink) {
		return found, err
	}
	_, details, _ := strings.Cut(err.Error(), "\n")
	if state.NewNode(node).IPIfReady.IsValid() {
		return nil, fmt.Errorf("node %s is Ready, but has no link for remote access: its programs are older than this feature, or it has just lost its connection\n%s\n"+
			"upgrade its pool to an image from this yurtadm version, or try again in a minute", node.Name, details)
	}
	return nil, fmt.Errorf("node %s is not Ready, and has no link for remote access: it is offline, its yurt-node is not running, or its programs are older than this feature\n%s\n"+
		"check its power and its network", node.Name, details)
}

// describeHost is polled while a node reboots, so it is in neither yurtadm history nor the audit log.
func (s *server) describeHost(w http.ResponseWriter, r *http.Request, c *caller) error {
	ctx, name := r.Context(), r.PathValue("node")
	wanted := access.NodeAccess{Permission: access.ExecOnHosts, Node: name, Action: "reboot node " + name}
	if err := cmp.Or(c.requirePerson(wanted), c.RequireOnNode(ctx, wanted)); err != nil {
		return err
	}
	cluster, err := s.openAsAdmin(ctx, c)
	if err != nil {
		return err
	}
	node, err := cluster.FindNode(ctx, name)
	if err != nil {
		return err
	}
	links := s.newLinkClient(cluster.StoredRecord)
	defer links.close()
	linked, err := links.find(ctx, node)
	if err != nil {
		return err
	}
	return respond(w, linked.Host, nil)
}
