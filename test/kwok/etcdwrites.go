//go:build linux

package kwok

import (
	"context"
	"fmt"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// EtcdWrites counts the values that etcd has stored for one resource.
type EtcdWrites struct {
	Count, Bytes int
}

// WatchEtcd counts etcd's writes by resource, until the returned function is called.
func (c *Cluster) WatchEtcd(ctx context.Context) (stop func() (map[string]EtcdWrites, error), err error) {
	etcd, err := clientv3.New(clientv3.Config{Endpoints: []string{c.etcd}, Context: ctx})
	if err != nil {
		return nil, fmt.Errorf("connect to etcd: %w", err)
	}
	ctx, cancel := context.WithCancel(ctx)
	responses := etcd.Watch(ctx, registryPrefix, clientv3.WithPrefix(), clientv3.WithFilterDelete())
	writes, done := map[string]EtcdWrites{}, make(chan error, 1)
	go func() {
		defer close(done)
		for response := range responses {
			if err := response.Err(); err != nil && ctx.Err() == nil {
				done <- fmt.Errorf("watch etcd: %w", err)
				return
			}
			for _, event := range response.Events {
				resource := resourceOfKey(string(event.Kv.Key))
				writes[resource] = EtcdWrites{writes[resource].Count + 1, writes[resource].Bytes + len(event.Kv.Key) + len(event.Kv.Value)}
			}
		}
	}()
	return func() (map[string]EtcdWrites, error) {
		defer etcd.Close()
		cancel()
		return writes, <-done
	}, nil
}

const registryPrefix = "/registry/"

// resourceOfKey returns the resource that a key belongs to. The key of a custom resource begins with its group.
func resourceOfKey(key string) string {
	resource, rest, _ := strings.Cut(strings.TrimPrefix(key, registryPrefix), "/")
	if strings.Contains(resource, ".") {
		resource, _, _ = strings.Cut(rest, "/")
	}
	if resource == "minions" {
		return "nodes"
	}
	return resource
}
