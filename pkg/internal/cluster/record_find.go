package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
)

// findRecord sets c.record from the running cluster, or from what an interrupted init left on the
// control planes. It leaves it nil on hosts that have neither.
func (c *Cluster) findRecord(ctx context.Context, planes []*machine) error {
	planes = filter(reached(planes), func(m *machine) bool { return m.claimed })
	var apiErr error
	if c.fetchKubeconfig(ctx, c.local, planes) == nil {
		if apiErr = c.readRecord(ctx); c.record != nil {
			return apiErr
		}
	}
	for _, m := range planes {
		text, err := host.ReadFile(ctx, m.conn, foundingFile)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		var data map[string][]byte
		if err == nil {
			err = json.Unmarshal(text, &data)
		}
		if err == nil {
			c.record, err = decodeRecord(data)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", m.Address, err)
		}
		return nil
	}
	if slices.ContainsFunc(planes, func(m *machine) bool { return m.etcdData }) {
		if apiErr == nil || apierrors.IsNotFound(apiErr) {
			apiErr = fmt.Errorf("it has lost the Secret kube-system/%s or %s", recordName, adminKubeconfig)
		}
		return fmt.Errorf("these hosts already hold a cluster, but it cannot be read: %w\nnothing was changed", apiErr)
	}
	return nil
}

// findOrRevive is findRecord with first aid for a cluster whose API is down: a run may have died
// between stopping an API server and starting it, or somebody stopped a service.
func (c *Cluster) findOrRevive(ctx context.Context, planes []*machine, dryRun bool) error {
	const script = placeFile + `for file in "$1"/*.yaml; do
	[ ! -e "$file" ] || cmp -s "$file" "$2/${file##*/}" || { place "$file" "$2/${file##*/}"; echo "${file##*/}"; }
done
for unit in yurt-node containerd kubelet; do systemctl -q is-active $unit || { systemctl start $unit; echo $unit; }; done`
	err := c.findRecord(ctx, planes)
	if _, wrong := errors.AsType[*wrongClusterError](err); err == nil || wrong {
		return err
	}
	revived := false
	for _, m := range filter(reached(planes), func(m *machine) bool { return m.claimed && m.etcdData && !dryRun }) {
		// An etcd that works may have been upgraded just before the run died, and cannot go back.
		if etcdPod.answers(ctx, m) == nil {
			_, _ = host.Holds(ctx, m.conn, placeFile+`place "$1" "$2"`, etcdPod.in(manifestsDir), etcdPod.in(goodManifests))
		}
		if out, _ := host.Output(ctx, m.conn, host.Script(script, goodManifests, manifestsDir)); len(out) > 0 {
			c.out.Step("start the control plane on " + m.Address + " as it last worked")
			revived = true
		}
	}
	if revived {
		err = await.Until(ctx, "the API", 2*time.Minute, func(ctx context.Context) error { return c.findRecord(ctx, planes) })
	}
	if err != nil {
		return errors.Join(err, askEtcd(ctx, planes).CheckQuorum(), errors.New("yurtadm certs check shows whether its certificates have expired"))
	}
	return nil
}
