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

// generatedMark says that kubeadm's certificates, kubeconfigs and manifests are whole on disk.
// It holds the digest of the configuration that they were made from.
const generatedMark = state.ConfigDir + "/control-plane-generated"

// staticPodSettings returns kubeadm's file for a host, and a digest that leaves out what only matters once.
func (b Builder) staticPodSettings(h *session.Host) (file []byte, digest string, err error) {
	config := b.hostConfig(h)
	lasting, err := yaml.Marshal(config)
	if err != nil {
		return nil, "", err
	}
	config.Etcd.Local.ExtraArgs = append(config.Etcd.Local.ExtraArgs, h.Want.EtcdStart.Args()...)
	file, err = b.kubeadmFile(h, config, "upload-config", "bootstrap-token")
	for _, pod := range state.StaticPods(b.Desired.Image) {
		lasting = append(lasting, pod.Image...)
	}
	return file, host.Sum(lasting), err
}

// pinImages has kubeadm name each static pod's image by its digest.
func (b Builder) pinImages(planes []*session.Host) *steps.Step {
	type replace struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value string `json:"value"`
	}
	return steps.WriteFiles(stepid.PinStaticPodImages.Named("pin static pod images"), planes, func(*session.Host) *steps.FileSet {
		var set steps.FileSet
		for _, pod := range state.StaticPods(b.Desired.Image) {
			steps.AddYAML(&set, staticpod.PatchesDir+"/"+pod.Name+"+json.yaml", []replace{{"replace", "/spec/containers/0/image", pod.Image}})
		}
		return &set
	})
}

// WriteStaticPods is for control planes that have yet to come up.
func (b Builder) WriteStaticPods(planes []*session.Host) *steps.Step {
	return b.writeStaticPods(planes, true)
}

// WriteMissingStaticPods leaves a control plane that has come up as it is, whatever its settings.
func (b Builder) WriteMissingStaticPods(planes []*session.Host) *steps.Step {
	return b.writeStaticPods(planes, false)
}

func (b Builder) writeStaticPods(planes []*session.Host, exact bool) *steps.Step {
	// kubeadm neither syncs nor replaces what it writes, so the remains of a cut-off run go first.
	// A kubelet that has never reached the API replaces no static pod until it is restarted.
	const script = staticpod.WithoutProxies + `cd /etc/kubernetes
[ "$(cat "$1" 2>/dev/null)" = "$2" ] || rm -f "$1" ` + staticpod.LeafFiles + `
"$3" init --skip-token-print --config /dev/stdin
mkdir -p "$4"; cp -p manifests/*.yaml "$4"
find . "$4" -exec sync {} +
! systemctl -q is-active kubelet || systemctl restart kubelet konnectivity-server
echo "$2" >"$1"
sync "$1" "${1%/*}"`
	return &steps.Step{
		Name: stepid.WriteStaticPods.Named("write certificates and static pod manifests"), On: planes,
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			_, digest, err := b.staticPodSettings(h)
			if err != nil {
				return false, err
			}
			const check = `[ -s "$1" ]; [ "$3" = false ] || grep -qxF "$2" "$1"
for pod in etcd kube-apiserver kube-controller-manager kube-scheduler; do [ -s "` + state.ManifestsDir + `/$pod.yaml" ]; done`
			return host.Holds(ctx, h.Conn, check, generatedMark, digest, strconv.FormatBool(exact))
		},
		Do: func(ctx context.Context, h *session.Host) error {
			file, digest, err := b.staticPodSettings(h)
			if err != nil {
				return err
			}
			cmd := host.Script(script, generatedMark, digest, h.Kubeadm(), state.GoodManifests)
			cmd.Stdin = bytes.NewReader(file)
			return h.Conn.Run(ctx, cmd)
		},
	}
}

// ReplaceStaticPods changes a running control plane pod by pod, and goes back if one does not come up.
func (b Builder) ReplaceStaticPods(planes []*session.Host) *steps.Step {
	return &steps.Step{
		Name: stepid.UpdateStaticPods.Named("update static pods"), On: planes,
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			_, digest, err := b.staticPodSettings(h)
			if err != nil {
				return false, err
			}
			const check = staticpod.SameFile + `[ -e "$1" ]; grep -qxF "$2" "$1"
for pod in etcd kube-apiserver kube-controller-manager kube-scheduler; do same "$3/$pod.yaml" "$4/$pod.yaml"; done
cd /etc/kubernetes; for file in ` + staticpod.LeafFiles + `; do [ -s "$file" ]; done`
			return host.Holds(ctx, h.Conn, check, generatedMark, digest, state.GoodManifests, state.ManifestsDir)
		},
		Do: func(ctx context.Context, h *session.Host) error {
			file, digest, err := b.staticPodSettings(h)
			if err != nil {
				return err
			}
			// Without its mark the host counts as unfinished, whichever file is applied next.
			if err := h.Conn.Run(ctx, host.Script(`echo >"$1"; sync "$1"`, generatedMark)); err != nil {
				return err
			}
			if err := podsOn(h).Draft(ctx, "pki/apiserver.*", file, h.Kubeadm(), "init", "--skip-token-print"); err != nil {
				return err
			}
			if err := b.tryDraft(ctx, h); err != nil {
				return b.rollBack(ctx, h, err)
			}
			const accept = staticpod.PlaceFile + `for pod in etcd kube-apiserver kube-controller-manager kube-scheduler; do place "$3/manifests/$pod.yaml" "$4/$pod.yaml"; done
rm -rf "$3"; echo "$2" >"$1"; sync "$1"`
			return h.Conn.Run(ctx, host.Script(accept, generatedMark, digest, staticpod.DraftDir, state.GoodManifests))
		},
	}
}

func (b Builder) tryDraft(ctx context.Context, h *session.Host) error {
	const drafts = staticpod.DraftDir + "/manifests"
	sameEtcd, err := host.Holds(ctx, h.Conn, staticpod.SameFile+`same "$1" "$2"`, staticpod.Etcd.In(drafts), staticpod.Etcd.In(state.ManifestsDir))
	if err != nil {
		return err
	}
	if !sameEtcd {
		health := session.AskEtcd(ctx, b.Session.EtcdHosts())
		member, _ := etcd.At(health.Members, etcd.PeerURL(h.Has.IP))
		if err := health.CheckStop(member.ID); err != nil && podsOn(h).Check(ctx, staticpod.Etcd) == nil {
			return err
		}
		if err := b.Session.CheckLock(ctx); err != nil {
			return err
		}
		if err := StopServing(ctx, b.Session, h); err != nil {
			return err
		}
	}
	for _, p := range staticpod.All() {
		if err := podsOn(h).Replace(ctx, p, drafts); err != nil {
			return err
		}
		// An etcd that works is kept whatever follows: its cluster may already be on the new version.
		if p == staticpod.Etcd {
			if err := h.Conn.Run(ctx, host.Script(staticpod.PlaceFile+`place "$1" "$2"`, p.In(drafts), p.In(state.GoodManifests))); err != nil {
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
		if err := podsOn(h).Replace(ctx, p, state.GoodManifests); err != nil {
			return fmt.Errorf("%w\nand its old settings do not work either: %w", cause, err)
		}
	}
	return fmt.Errorf("%w\nit runs with its old settings again, and no further host was changed", cause)
}

// clearControlPlane stops a control plane at once, and sets its etcd data aside.
func (b Builder) clearControlPlane(ctx context.Context, h *session.Host) error {
	const stop = `rm -f "$1"
for pod in kube-apiserver kube-controller-manager kube-scheduler etcd; do rm -f "` + state.ManifestsDir + `/$pod.yaml"; done
! systemctl -q is-active kubelet || systemctl stop kubelet`
	expected := state.Fingerprint{MachineID: h.Has.Facts.MachineID, ID: b.Desired.Record.Member(h.Address).ID, CACertHash: b.Session.Cluster.CACertHash}
	if err := cmp.Or(b.Session.CheckLock(ctx), h.CheckIdentity(ctx, expected)); err != nil {
		return err
	}
	h.Has.EtcdData = false
	if err := h.Conn.Run(ctx, host.Script(stop, generatedMark)); err != nil {
		return err
	}
	// systemctl exits with 3 for a unit that is not active, with 4 for none, and with 1 if it fails.
	hasRuntime, err := host.Holds(ctx, h.Conn, `systemctl -q is-active containerd || exit $(($? == 3 || $? == 4 ? 1 : 2))`)
	if hasRuntime {
		err = podsOn(h).KillAll(ctx)
	}
	if err != nil {
		return err
	}
	const setAside = `[ ! -d "$1/member" ] || mv "$1/member" "$1/member.$2"`
	return h.Conn.Run(ctx, host.Script(setAside, state.EtcdDataDir(b.Desired.Record.Spec), time.Now().UTC().Format("20060102T150405")))
}
