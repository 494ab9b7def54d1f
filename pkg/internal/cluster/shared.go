package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// shared is the part of the record that nodes may read. It is all that one needs to join.
type shared struct {
	nodeconfig.Cluster `json:",inline"`
	// Sandbox is the name of the pause image.
	Sandbox string `json:"sandbox"`
	// Files are the image's files for nodes that are no programs, by CPU.
	Files map[string][]image.File `json:"files,omitempty"`
}

// endpoints returns the control planes' own addresses.
func (r *record) endpoints() []nodeconfig.Endpoint {
	var endpoints []nodeconfig.Endpoint
	for _, plane := range controlPlanes(r.spec) {
		endpoints = append(endpoints, nodeconfig.Endpoint{Host: r.member(plane.Address).IP.String(), Port: nodeconfig.APIServerPort})
	}
	slices.SortFunc(endpoints, func(a, b nodeconfig.Endpoint) int { return strings.Compare(a.Host, b.Host) })
	return endpoints
}

// waysIn adds the outside endpoint.
func (r *record) waysIn() []nodeconfig.Endpoint {
	endpoints := r.endpoints()
	if outside, err := nodeconfig.ParseEndpoint(r.spec.ControlPlaneEndpoint); err == nil && !slices.Contains(endpoints, outside) {
		return append(endpoints, outside)
	}
	return endpoints
}

func (s shared) leadsIn(endpoint nodeconfig.Endpoint) bool {
	return slices.Contains(s.ControlPlanes, endpoint)
}

func (r *record) share(img *image.Image) shared {
	s := shared{
		Cluster: nodeconfig.Cluster{
			APIVersion: nodeconfig.APIVersion, Kind: nodeconfig.ClusterKind, ControlPlanes: r.waysIn(),
			PodSubnet: r.spec.PodSubnet, ServiceSubnet: r.spec.ServiceSubnet, NodeCapacity: nodeCapacity(r.spec),
		},
		Sandbox: containerName(img, sandboxImage), Files: plainFiles(img, image.Nodes),
	}
	for _, alias := range r.spec.HostAliases {
		s.HostAliases = append(s.HostAliases, alias.IP+" "+strings.Join(alias.Hostnames, " "))
	}
	return s
}

func (c *Cluster) readShared(ctx context.Context) (s shared, err error) {
	stored := &corev1.ConfigMap{ObjectMeta: systemObject(nodeconfig.NodesConfigMap)}
	if err := c.api.Get(ctx, client.ObjectKeyFromObject(stored), stored); apierrors.IsNotFound(err) {
		return s, errors.New("this needs a cluster that yurtadm made, and this one has no ConfigMap kube-system/" + stored.Name)
	} else if err != nil {
		return s, err
	}
	if err := yaml.Unmarshal([]byte(stored.Data[nodeconfig.ClusterKey]), &s); err != nil {
		return s, fmt.Errorf("the ConfigMap kube-system/%s is damaged: %w\nyurtadm apply mends it", stored.Name, err)
	}
	if s.APIVersion != nodeconfig.APIVersion {
		return s, fmt.Errorf("the cluster describes itself in the format %q, and this yurtadm reads %q\nuse the yurtadm that made the cluster", s.APIVersion, nodeconfig.APIVersion)
	}
	return s, nil
}

func (r *run) publish() *step {
	text, err := yaml.Marshal(r.shared)
	return r.keepConfigMap("tell nodes about the cluster", func() (*corev1.ConfigMap, error) {
		return &corev1.ConfigMap{ObjectMeta: systemObject(nodeconfig.NodesConfigMap), Data: map[string]string{nodeconfig.ClusterKey: string(text)}}, err
	})
}

// keepConfigMap is a step for a ConfigMap that follows from the record alone.
func (c *Cluster) keepConfigMap(name string, wanted func() (*corev1.ConfigMap, error)) *step {
	return &step{
		Name: name, On: wholeCluster(),
		Done: func(ctx context.Context, _ *machine) (bool, error) {
			want, err := wanted()
			if err != nil {
				return false, err
			}
			var has corev1.ConfigMap
			err = c.api.Get(ctx, client.ObjectKeyFromObject(want), &has)
			return maps.Equal(has.Data, want.Data), client.IgnoreNotFound(err)
		},
		Do: func(ctx context.Context, _ *machine) error {
			want, err := wanted()
			if err != nil {
				return err
			}
			objects, err := c.api.Untyped(want)
			if err != nil {
				return err
			}
			return c.api.ApplyAll(ctx, objects)
		},
	}
}
