package controlplane

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/staticpod"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// generatedMarker is a marker file. It shows that kubeadm's certificates, kubeconfigs and manifests are completely
// written. It contains the digest of the configuration that they were generated from.
const generatedMarker = state.ConfigDir + "/control-plane-generated"

// staticPodSettings returns a host's kubeadm configuration file, and a digest that excludes the etcd flags
// which only a member's first start needs.
func (b Builder) staticPodSettings(h *session.Host) (file []byte, digest string, err error) {
	config := b.clusterConfigForHost(h)
	persistent, err := yaml.Marshal(config)
	if err != nil {
		return nil, "", err
	}
	config.Etcd.Local.ExtraArgs = append(config.Etcd.Local.ExtraArgs, h.Desired.EtcdBootstrap.Args()...)
	skippedPhases := []string{"upload-config", "bootstrap-token"}
	file, err = b.kubeadmFile(h, config, skippedPhases...)
	for _, pod := range state.StaticPods(b.Desired.Image) {
		persistent = append(persistent, pod.Image...)
	}
	return file, host.Sum(persistent), err
}

// pinStaticPodImages writes kubeadm patches that reference each static pod's image by digest.
func (b Builder) pinStaticPodImages(controlPlanes []*session.Host) *steps.Step {
	type replace struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value string `json:"value"`
	}
	return steps.WriteFiles(stepid.PinStaticPodImages.Named("pin static pod images"), controlPlanes, func(*session.Host) *steps.FileSet {
		var set steps.FileSet
		for _, pod := range state.StaticPods(b.Desired.Image) {
			steps.AddYAML(&set, staticpod.PatchesDir+"/"+pod.Name+"+json.yaml", []replace{{"replace", "/spec/containers/0/image", pod.Image}})
		}
		return &set
	})
}

// WriteStaticPods generates certificates and manifests on control planes that have not started yet.
func (b Builder) WriteStaticPods(controlPlanes []*session.Host) *steps.Step {
	return b.writeStaticPods(controlPlanes, true)
}

// WriteMissingStaticPods is WriteStaticPods, but skips a control plane that already has them, even with other
// settings.
func (b Builder) WriteMissingStaticPods(controlPlanes []*session.Host) *steps.Step {
	return b.writeStaticPods(controlPlanes, false)
}

// writeStaticPods with requireDigest also rewrites static pods that were generated from other settings.
func (b Builder) writeStaticPods(controlPlanes []*session.Host, requireDigest bool) *steps.Step {
	// kubeadm neither syncs nor overwrites its files, so the leftovers of an interrupted run are removed first. A
	// kubelet that has never reached the API server replaces no static pod until it is restarted.
	// Hidden files are skipped: they are yurt-node's temporary files, and may disappear at any moment.
	// LeafFiles are the certificates, keys and kubeconfigs that kubeadm issues for one host.
	const script = staticpod.UnsetProxiesScript + `cd /etc/kubernetes
[ "$(cat "$1" 2>/dev/null)" = "$2" ] || rm -f "$1" ` + staticpod.LeafFiles + `
"$3" init --skip-token-print --config /dev/stdin
mkdir -p "$4"; cp -p manifests/*.yaml "$4"
find . "$4" -name '.?*' -prune -o -exec sync {} +
! systemctl -q is-active kubelet || systemctl restart kubelet konnectivity-server
echo "$2" >"$1"
sync "$1" "${1%/*}"`
	return &steps.Step{
		Name: stepid.WriteStaticPods.Named("write certificates and static pod manifests"), Targets: controlPlanes,
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			_, digest, err := b.staticPodSettings(h)
			if err != nil {
				return false, err
			}
			const check = `[ -s "$1" ]; [ "$3" = false ] || grep -qxF "$2" "$1"
for pod in etcd kube-apiserver kube-controller-manager kube-scheduler; do [ -s "` + state.ManifestsDir + `/$pod.yaml" ]; done`
			return host.CheckCondition(ctx, h.Conn, check, generatedMarker, digest, strconv.FormatBool(requireDigest))
		},
		Do: func(ctx context.Context, h *session.Host) error {
			file, digest, err := b.staticPodSettings(h)
			if err != nil {
				return err
			}
			cmd := host.Script(script, generatedMarker, digest, h.KubeadmPath(), state.LastGoodManifestsDir)
			cmd.Stdin = bytes.NewReader(file)
			return h.Conn.Run(ctx, cmd)
		},
	}
}

// ReplaceStaticPods updates a running control plane one pod at a time, and rolls back if a pod fails to start.
func (b Builder) ReplaceStaticPods(controlPlanes []*session.Host) *steps.Step {
	return &steps.Step{
		Name: stepid.UpdateStaticPods.Named("update static pods"), Targets: controlPlanes,
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			_, digest, err := b.staticPodSettings(h)
			if err != nil {
				return false, err
			}
			const check = staticpod.SameFileScript + `[ -e "$1" ]; grep -qxF "$2" "$1"
for pod in etcd kube-apiserver kube-controller-manager kube-scheduler; do same "$3/$pod.yaml" "$4/$pod.yaml"; done
cd /etc/kubernetes; for file in ` + staticpod.LeafFiles + `; do [ -s "$file" ]; done`
			return host.CheckCondition(ctx, h.Conn, check, generatedMarker, digest, state.LastGoodManifestsDir, state.ManifestsDir)
		},
		Do: func(ctx context.Context, h *session.Host) error {
			file, digest, err := b.staticPodSettings(h)
			if err != nil {
				return err
			}
			// An empty marker file matches no digest. So after an interruption, the next apply repeats this step with any
			// Clusterfile.
			if err := h.Conn.Run(ctx, host.Script(`echo >"$1"; sync "$1"`, generatedMarker)); err != nil {
				return err
			}
			// kubeadm runs on a copy of /etc/kubernetes without pki/apiserver.*, so it reissues that certificate.
			if err := staticPodsOn(h).RunKubeadmOnCopy(ctx, "pki/apiserver.*", file, h.KubeadmPath(), "init", "--skip-token-print"); err != nil {
				return err
			}
			if err := b.applyStagedManifests(ctx, h); err != nil {
				return b.rollBack(ctx, h, err)
			}
			const commit = staticpod.PlaceFileScript + `for pod in etcd kube-apiserver kube-controller-manager kube-scheduler; do place "$3/manifests/$pod.yaml" "$4/$pod.yaml"; done
rm -rf "$3"; echo "$2" >"$1"; sync "$1"`
			return h.Conn.Run(ctx, host.Script(commit, generatedMarker, digest, staticpod.StagingDir, state.LastGoodManifestsDir))
		},
	}
}

// applyStagedManifests replaces each static pod with the manifest that kubeadm wrote to the staging directory.
func (b Builder) applyStagedManifests(ctx context.Context, h *session.Host) error {
	const stagedManifests = staticpod.StagingDir + "/manifests"
	sameEtcd, err := host.CheckCondition(ctx, h.Conn, staticpod.SameFileScript+`same "$1" "$2"`, staticpod.Etcd.ManifestPath(stagedManifests), staticpod.Etcd.ManifestPath(state.ManifestsDir))
	if err != nil {
		return err
	}
	if !sameEtcd {
		health := session.EtcdHealth(ctx, b.Session.EtcdHosts())
		member, _ := etcd.FindMember(health.Members, etcd.PeerURL(h.Observed.IP))
		// Stopping a member that is already unhealthy cannot break the quorum.
		if err := health.CheckStop(member.ID); err != nil && staticPodsOn(h).CheckHealth(ctx, staticpod.Etcd) == nil {
			return err
		}
		if err := b.Session.CheckLock(ctx); err != nil {
			return err
		}
		if err := PrepareEtcdStop(ctx, b.Session, h); err != nil {
			return err
		}
	}
	for _, p := range staticpod.All() {
		if err := staticPodsOn(h).Replace(ctx, p, stagedManifests); err != nil {
			return err
		}
		// A healthy etcd is never rolled back: the etcd cluster may already be on the new version.
		if p == staticpod.Etcd {
			if err := h.Conn.Run(ctx, host.Script(staticpod.PlaceFileScript+`place "$1" "$2"`, p.ManifestPath(stagedManifests), p.ManifestPath(state.LastGoodManifestsDir))); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b Builder) rollBack(ctx context.Context, h *session.Host, cause error) error {
	if ctx.Err() != nil {
		return cause
	}
	for _, p := range staticpod.All() {
		if err := staticPodsOn(h).Replace(ctx, p, state.LastGoodManifestsDir); err != nil {
			return fmt.Errorf("%w\nthe rollback to the previous configuration also failed: %w", cause, err)
		}
	}
	return fmt.Errorf("%w\nthe control plane was rolled back to its previous configuration, and no further host was changed", cause)
}

// stopAndMoveEtcdData stops a control plane immediately, and renames its etcd data directory.
func (b Builder) stopAndMoveEtcdData(ctx context.Context, h *session.Host) error {
	const stop = `rm -f "$1"
for pod in kube-apiserver kube-controller-manager kube-scheduler etcd; do rm -f "` + state.ManifestsDir + `/$pod.yaml"; done
! systemctl -q is-active kubelet || systemctl stop kubelet`
	expected := state.Fingerprint{MachineID: h.Observed.Facts.MachineID, ID: b.Desired.Record.HostEntry(h.Address).ID, CACertHash: b.Session.Cluster.CACertHash}
	if err := cmp.Or(b.Session.CheckLock(ctx), h.CheckIdentity(ctx, expected)); err != nil {
		return err
	}
	h.Observed.HasEtcdData = false
	if err := h.Conn.Run(ctx, host.Script(stop, generatedMarker)); err != nil {
		return err
	}
	// systemctl exits with 3 for a unit that is not active, with 4 for an unknown unit, and with 1 if it fails.
	hasRuntime, err := host.CheckCondition(ctx, h.Conn, `systemctl -q is-active containerd || exit $(($? == 3 || $? == 4 ? 1 : 2))`)
	if hasRuntime {
		err = staticPodsOn(h).KillAll(ctx)
	}
	if err != nil {
		return err
	}
	return h.Conn.Run(ctx, moveEtcdData(state.EtcdDataDir(b.Desired.Record.Spec), time.Now()))
}
