package clusterfile

import (
	"crypto/aes"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	sealerhash "github.com/sealerio/sealer/utils/hash"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/spelling"
)

const (
	roleMaster = "master"
	roleNode   = "node"
)

func (r *reader) readHosts(spec *clusterSpec) {
	if !r.addHosts(spec.Masters.IPs, Host{ControlPlane: true}) || !r.addHosts(spec.Nodes.IPs, Host{}) {
		return
	}
	// After a decoding error, these checks would only report the same mistake again.
	decoded := r.problems.err() == nil
	for i := range spec.Hosts {
		entry := &spec.Hosts[i]
		if decoded && len(entry.IPs) == 0 {
			r.failf(r.valueLines[entry], "this entry has no addresses: list them in ips")
		}
		if decoded && len(entry.Roles) == 0 && entry.Pool == "" {
			r.failf(r.valueLines[entry], "this entry has no role: add roles: [master] or roles: [node]")
		}
		master, node := r.readRoles(entry.Roles)
		template := Host{
			ControlPlane: master, Schedulable: master && node, Pool: entry.Pool, Labels: nilIfEmpty(entry.Labels),
			Taints: r.readTaints(entry.Taints), SSH: r.readSSH(&entry.SSH, spec.SSH.Encrypted), Env: nilIfEmpty(entry.Env),
		}
		if !r.addHosts(entry.IPs, template) {
			return
		}
	}
}

// addHosts adds a copy of template for each address. It returns false if a limit is reached.
func (r *reader) addHosts(items []string, template Host) bool {
	for i, item := range items {
		line, ok := r.valueLines[&items[i]]
		if !ok {
			continue // The item is empty, which decoding has reported.
		}
		addresses, err := ParseAddresses([]string{item})
		r.problems.add(r.location(line), err)
		if len(r.cluster.Hosts)+len(addresses) > maxHosts {
			r.problems.add(r.location(line), errTooManyHosts)
			return false
		}
		if r.problems.isFull() || !r.countTowardSizeLimits(line, len(addresses)*(len(template.Labels)+len(template.Env)+len(template.Taints)), 0) {
			return false
		}
		for _, address := range addresses {
			h := template
			h.Address, h.DefinedAt = address, r.location(line)
			h.Labels, h.Env, h.Taints = maps.Clone(template.Labels), maps.Clone(template.Env), slices.Clone(template.Taints)
			r.cluster.Hosts = append(r.cluster.Hosts, h)
		}
	}
	return true
}

func (r *reader) readRoles(items []string) (master, node bool) {
	masters, nodes := []string{roleMaster, "control-plane", "controlplane"}, []string{roleNode, "worker"}
	choices := slices.Concat(masters[:2], nodes)
	var others []string
	line := 0
	for i, item := range items {
		line = max(line, r.valueLines[&items[i]])
		for _, role := range strings.FieldsFunc(strings.ToLower(item), func(c rune) bool { return c == ',' || unicode.IsSpace(c) }) {
			switch {
			case slices.Contains(masters, role):
				master = true
			case slices.Contains(nodes, role):
				node = true
			default:
				others = append(others, role)
			}
		}
	}
	// sealer, the cluster installer whose Clusterfiles yurtadm also reads, allows custom roles. Its plugins select
	// hosts by them.
	for _, role := range others {
		if (master || node) && spelling.Nearest(role, choices) == "" {
			r.warnf(line, "the role %q has no effect: use a label or a pool", role)
		} else {
			r.failf(line, "the role %q is unknown: %s", role, suggestChoice(role, choices))
		}
	}
	if line > 0 && !master && !node && len(others) == 0 {
		r.failf(line, "the role is empty: write master or node")
	}
	return master, node
}

func (r *reader) readTaints(items []string) (taints []corev1.Taint) {
	for i, item := range items {
		line, text := r.valueLines[&items[i]], strings.TrimSpace(item)
		pair, effect, hasEffect := strings.Cut(text, ":")
		key, value, _ := strings.Cut(pair, "=")
		switch {
		case strings.HasSuffix(text, "-"):
			r.warnf(line, "the taint %q has no effect: to remove a taint, use kubectl taint", text)
		case hasEffect:
			taints = append(taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
			validateTaints(&r.problems, r.location(line), taints[len(taints)-1:])
		case text != "":
			r.failf(line, "the taint %q is missing an effect: write key=value:NoSchedule", text)
		}
	}
	return taints
}

// readSSH reads SSH settings. A host's password is treated as encrypted if the cluster's password is, as in the cluster
// installer sealer.
func (r *reader) readSSH(spec *sshSpec, encrypted bool) SSH {
	s := SSH{
		User: spec.User, Port: spec.Port, Password: spec.Password, Passphrase: spec.Passphrase,
		Key: r.readPath(&spec.Key, resolvePath), KnownHosts: r.readPath(&spec.KnownHosts, resolvePath), Config: r.readPath(&spec.Config, resolveSSHConfigPath),
	}
	r.problems.add(r.location(r.valueLines[&spec.Port]), SSH{Port: s.Port}.validate())
	if (encrypted || spec.Encrypted) && s.Password != "" {
		var ok bool
		if s.Password, ok = decryptPassword(s.Password); !ok {
			r.failf(r.valueLines[&spec.Password], "passwd is not in sealer's encrypted format: write the plain-text password, and remove encrypted")
		}
	}
	return s
}

func decryptPassword(encrypted Secret) (password Secret, ok bool) {
	raw, err := base64.StdEncoding.DecodeString(string(encrypted))
	if err != nil || len(raw)%aes.BlockSize != 0 {
		return "", false
	}
	defer func() { _ = recover() }() // sealer's code panics on bad padding.
	text, err := sealerhash.AesDecrypt([]byte(encrypted))
	return Secret(text), err == nil && utf8.ValidString(text)
}

// warnOfMisspelledPools warns of a host whose pool is not listed, but is spelled like a listed pool without hosts.
func (r *reader) warnOfMisspelledPools() {
	// Each check compares a name with all listed pools. A file with more unlisted pools does not list them on purpose.
	const maxChecks = 100
	known := sets.New(lists.Map(r.cluster.Pools, func(pool Pool) string { return pool.Name })...)
	empty := sets.List(known.Difference(sets.New(lists.Map(r.cluster.Hosts, func(h Host) string { return h.Pool })...)))
	for _, h := range r.cluster.Hosts {
		if known.Has(h.Pool) || len(known) >= len(r.cluster.Pools)+maxChecks {
			continue
		}
		known.Insert(h.Pool)
		if likely := spelling.Nearest(h.Pool, empty); likely != "" {
			r.warnings = append(r.warnings, Warning{Location: h.DefinedAt, Message: fmt.Sprintf(
				"the pool %q is not listed under pools, and will be created: did you mean %q, which has no hosts?", h.Pool, likely)})
		}
	}
}
