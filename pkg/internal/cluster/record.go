package cluster

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

const (
	recordName    = "yurtadm-cluster"
	recordVersion = "yurtadm.io/v1alpha1"
	recordType    = "yurtadm.io/cluster-record"
	recordKind    = "ClusterRecord"
	specKey       = "Clusterfile"
	resolvedKey   = "resolved.yaml"
)

// record is what a cluster remembers of itself: the spec, and what its names stood for. It is kept in
// a Secret, since a Clusterfile's variables often hold applications' passwords.
type record struct {
	spec *clusterfile.Cluster
	resolved
	// stored is the Secret as it was last read or written. It is nil until the cluster has one.
	stored *corev1.Secret
}

type resolved struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// Generation counts the record's changes.
	Generation int64    `json:"generation,omitempty"`
	Image      imageRef `json:"image"`
	// Upgrading is the image that some control planes may already run.
	Upgrading *imageRef `json:"upgrading,omitempty"`
	// ImageKey is the PEM public key that must have signed every cluster image.
	ImageKey string       `json:"imageKey,omitempty"`
	Members  []member     `json:"members"`
	Pools    []poolRecord `json:"pools,omitempty"`
	// Launched holds the applications that are installed.
	Launched []launched `json:"launched,omitempty"`
	Edits    []edit     `json:"edits,omitempty"`
}

type launched struct {
	Name string `json:"name"`
	// Inputs is a digest of what it was installed from.
	Inputs string `json:"inputs"`
}

type imageRef struct {
	Name       string        `json:"name"`
	Root       v1.Descriptor `json:"root"`
	Kubernetes string        `json:"kubernetes,omitempty"`
}

func refOf(img *image.Image) imageRef {
	root := v1.Descriptor{MediaType: img.Root.MediaType, Size: img.Root.Size, Digest: img.Root.Digest}
	return imageRef{Name: img.Name, Root: root, Kubernetes: img.Kubernetes}
}

func (r imageRef) String() string { return fmt.Sprintf("%s (%.19s)", r.Name, r.Root.Digest) }

// member is a host of the spec, as the cluster knows it.
type member struct {
	Address string     `json:"address"`
	Node    string     `json:"node"`
	IP      netip.Addr `json:"ip"`
}

// poolRecord says how a pool departs from the cluster's image.
type poolRecord struct {
	Name  string    `json:"name"`
	Image *imageRef `json:"image,omitempty"`
	// Daemons were moved on their own. Their subsets say to what.
	Daemons []string `json:"daemons,omitempty"`
}

func newRecord(spec *clusterfile.Cluster, img *image.Image) *record {
	return &record{spec: spec, resolved: resolved{APIVersion: recordVersion, Kind: recordKind, Image: refOf(img)}}
}

func (r *record) member(address string) *member {
	return find(r.Members, func(m *member) bool { return m.Address == address })
}

func (r *record) pool(name string) *clusterfile.Pool {
	return find(r.spec.Pools, func(p *clusterfile.Pool) bool { return p.Name == name })
}

func (r *record) launched(name string) *launched {
	return find(r.Launched, func(l *launched) bool { return l.Name == name })
}

// pins returns a copy of what is recorded of a pool.
func (r *record) pins(pool string) poolRecord {
	if found := find(r.Pools, func(p *poolRecord) bool { return p.Name == pool }); found != nil {
		return *found
	}
	return poolRecord{Name: pool}
}

func (r *record) setPins(pins poolRecord) {
	r.Pools = filter(r.Pools, func(p poolRecord) bool { return p.Name != pins.Name })
	if pins.Image != nil || len(pins.Daemons) > 0 {
		at := len(filter(r.Pools, func(p poolRecord) bool { return p.Name < pins.Name }))
		r.Pools = slices.Insert(r.Pools, at, pins)
	}
}

func (r *record) forgetHosts(gone func(clusterfile.Host) bool) {
	r.spec.Hosts = slices.DeleteFunc(slices.Clone(r.spec.Hosts), gone)
	r.Members = filter(r.Members, func(m member) bool { return findHost(r.spec, m.Address) != nil })
}

// ensurePool lists a pool in the spec.
func (r *record) ensurePool(name string) *clusterfile.Pool {
	if r.pool(name) == nil {
		r.spec.Pools = append(r.spec.Pools, clusterfile.Pool{Name: name})
	}
	return r.pool(name)
}

// encode leaves out SSH passwords, and the key files of whoever ran the command.
func (r *record) encode() (map[string][]byte, error) {
	shared := func(login clusterfile.SSH) clusterfile.SSH {
		return clusterfile.SSH{User: login.User, Port: login.Port}
	}
	spec := *r.spec
	spec.Generation = 0
	spec.ImageKey, spec.SSH, spec.Hosts = "", shared(spec.SSH), slices.Clone(spec.Hosts)
	for i, h := range spec.Hosts {
		spec.Hosts[i].SSH = shared(h.SSH)
	}
	file, err := clusterfile.Marshal(&spec)
	if err != nil {
		return nil, err
	}
	rest, err := yaml.Marshal(r.resolved)
	return map[string][]byte{specKey: file, resolvedKey: rest}, err
}

func decodeRecord(data map[string][]byte) (*record, error) {
	r := &record{}
	if err := yaml.Unmarshal(data[resolvedKey], &r.resolved); err != nil {
		return nil, fmt.Errorf("the cluster's record is damaged: %w", err)
	}
	if r.APIVersion != recordVersion || r.Kind != recordKind {
		return nil, fmt.Errorf("the cluster's record has the format %q, and this yurtadm reads %q\nuse a newer yurtadm", r.APIVersion, recordVersion)
	}
	var err error
	if r.spec, _, err = clusterfile.Parse("the cluster's record", data[specKey], "/"); err != nil {
		return nil, err
	}
	r.spec.Default()
	return r, nil
}

// readRecord sets c.record, to nil if the cluster has none.
func (c *Cluster) readRecord(ctx context.Context) (err error) {
	stored := &corev1.Secret{}
	err = c.api.Get(ctx, client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: recordName}, stored)
	// Whoever may only roll out daemons need not be able to read it.
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) && c.local == nil {
		c.record = nil
		return nil
	}
	if err != nil {
		return err
	}
	if c.record, err = decodeRecord(stored.Data); err != nil {
		return err
	}
	c.record.stored = stored
	if c.local != nil && c.local.Name != c.record.spec.Name {
		return &wrongClusterError{asked: c.local.Name, found: c.record.spec.Name}
	}
	return nil
}

type wrongClusterError struct{ asked, found string }

func (e *wrongClusterError) Error() string {
	return fmt.Sprintf("these control planes belong to the cluster %s, not %s\nuse that name, or other hosts", e.found, e.asked)
}

func (c *Cluster) recordIsStored() (bool, error) {
	data, err := c.record.encode()
	return c.record.stored != nil && maps.EqualFunc(c.record.stored.Data, data, bytes.Equal), err
}

// writeRecord fails with a conflict if somebody has changed the record since it was read.
func (c *Cluster) writeRecord(ctx context.Context) error {
	if c.record.Generation = 1; c.record.stored != nil {
		old, err := decodeRecord(c.record.stored.Data)
		if err != nil {
			return err
		}
		c.record.advance(old, c.byFile)
	}
	data, err := c.record.encode()
	if err != nil {
		return err
	}
	next := &corev1.Secret{ObjectMeta: systemObject(recordName), Type: recordType, Data: data}
	if c.record.stored == nil {
		err = c.api.Create(ctx, next)
	} else {
		next.ObjectMeta = *c.record.stored.ObjectMeta.DeepCopy()
		err = c.api.Update(ctx, next)
	}
	if err != nil {
		return fmt.Errorf("store the cluster's record: %w", err)
	}
	c.record.stored = next
	return nil
}

// editRecord changes the record, if the cluster has one, without taking the lock.
func (c *Cluster) editRecord(ctx context.Context, edit func(*record)) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		if err := c.readRecord(ctx); err != nil || c.record == nil {
			return err
		}
		edit(c.record)
		if stored, err := c.recordIsStored(); stored || err != nil {
			return err
		}
		defer c.out.Begin(inCluster, "change the cluster's record").End()
		if err := c.writeRecord(ctx); err != nil {
			return err
		}
		return c.save()
	})
}
