package objects

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image/imagetest"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
)

// commandFixture tracks a cluster record over several applies. Each spec is a list of commands, optionally
// followed by a semicolon and a variable's value.
type commandFixture struct {
	t           *testing.T
	image       *source.ClusterImage
	record      *state.Record
	commandHost *session.Host
}

func newCommandFixture(t *testing.T) *commandFixture {
	s := &commandFixture{t: t, commandHost: &session.Host{}}
	s.commandHost.Address, s.commandHost.Observed.IP, s.commandHost.Observed.Facts = "192.0.2.11", netip.MustParseAddr("192.0.2.11"), &host.Facts{Arch: "amd64"}
	s.useImage("")
	s.record = s.recordOf("")
	return s
}

func (s *commandFixture) useImage(lines string) {
	s.image = imagetest.Build(s.t, imagetest.Files{"Kubefile": "FROM scratch\n" + lines}.Options(s.t))
}

func (s *commandFixture) recordOf(spec string) *state.Record {
	commands, value, _ := strings.Cut(spec, ";")
	r := &state.Record{Image: state.NewImageRef(s.image.Image), Spec: &clusterfile.Cluster{Hosts: []clusterfile.Host{s.commandHost.Host.Host}, Env: map[string]string{"V": value}}}
	if commands != "" {
		r.Spec.Application.Commands = strings.Fields(commands)
	}
	return r
}

// applyByPosition records commands as the format v1alpha1 did.
func (s *commandFixture) applyByPosition(spec string) {
	next := s.recordOf(spec)
	next.Launched = s.record.Launched
	plan, err := launch.New(s.t.Context(), s.image.Image, s.image.Blobs, "amd64", render.ApplicationOverrides(next.Spec, s.commandHost.Host.Host, s.commandHost.Observed.IP))
	require.NoError(s.t, err)
	for i, step := range plan.Steps {
		if name := fmt.Sprint("command-", i+1); next.FindLaunched(name) == nil {
			next.Launched = append(next.Launched, state.Launched{Name: name, InputsDigest: step.InputsDigest})
		}
	}
	s.record = next
}

// applyUntilFirstCommand simulates an apply that is interrupted just before its first command. It returns the pending
// commands. earlierImages are the other images in the image store.
func (s *commandFixture) applyUntilFirstCommand(spec string, earlierImages ...*source.ClusterImage) []launch.Step {
	desired := &state.Desired{Record: s.recordOf(spec), Image: s.image.Image, Blobs: s.image.Blobs}
	for _, other := range earlierImages {
		desired.Blobs = session.BlobsWithFallback(desired.Blobs, other.Blobs)
	}
	const reinstall = true
	builder := Builder{Session: &session.Session{StoredRecord: s.record}, Desired: desired}
	a, _, err := builder.LoadApplications(s.t.Context(), s.commandHost, reinstall)
	require.NoError(s.t, err)
	planned := a.pending()
	desired.Record.Launched = a.nameMigration.migrate(s.record.Launched)
	s.record, a.session.StoredRecord = desired.Record, desired.Record
	require.Equal(s.t, planned, a.pending(), "the commands that run match the plan")
	done, err := a.MigrateCommandNames().Done(s.t.Context(), nil)
	require.NoError(s.t, err)
	require.True(s.t, done)
	return planned
}

// apply returns the commands that run.
func (s *commandFixture) apply(spec string) string {
	var ran []string
	for _, step := range s.applyUntilFirstCommand(spec) {
		ran = append(ran, s.record.Spec.Application.Commands[step.CommandNumber-1])
		s.record.Launched = append(s.record.Launched, state.Launched{Name: step.Name, InputsDigest: step.InputsDigest})
	}
	return strings.Join(ran, " ")
}

func TestEachCommandRunsOnceWhereverItIsListed(t *testing.T) {
	for name, c := range map[string]struct {
		// byPosition are the specs that an earlier yurtadm has applied.
		byPosition []string
		// applies are pairs of a spec and what runs.
		applies [][2]string
	}{
		"new cluster":                 {nil, [][2]string{{"seed", "seed"}, {"prepare seed", "prepare"}, {"seed prepare;new", ""}, {"other", "other"}, {"seed", ""}}},
		"listed twice":                {nil, [][2]string{{"sync seed sync", "sync seed sync"}, {"sync sync seed sync", "sync"}}},
		"unchanged":                   {[]string{"sync seed sync"}, [][2]string{{"sync seed sync", ""}, {"sync sync sync", "sync"}}},
		"inserted now":                {[]string{"seed"}, [][2]string{{"prepare seed;new", "prepare"}}},
		"inserted and skipped":        {[]string{"seed", "prepare seed"}, [][2]string{{"prepare seed", "prepare"}}},
		"variable changed since":      {[]string{"a b", "a b;new"}, [][2]string{{"c a b;new", "c"}}},
		"moved, and inputs changed":   {[]string{"a", "x b;new", "b a;new"}, [][2]string{{"b a;new", ""}}},
		"removed, and listed again":   {[]string{"a b", "a"}, [][2]string{{"a c", "c"}, {"a c b", ""}}},
		"removed, and listed at once": {[]string{"a b", "a"}, [][2]string{{"b a", ""}}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newCommandFixture(t)
			for _, spec := range c.byPosition {
				s.applyByPosition(spec)
			}
			for _, apply := range c.applies {
				require.Equal(t, apply[1], s.apply(apply[0]), apply[0])
				require.Empty(t, s.apply(apply[0]))
			}
		})
	}
}

func TestInterruptedApplyStillRunsNewCommand(t *testing.T) {
	s := newCommandFixture(t)
	s.applyByPosition("seed")
	s.applyByPosition("seed;new")
	s.applyUntilFirstCommand("prepare seed;newer")
	require.Equal(t, "prepare", s.apply("prepare seed;newer"))
}

func TestUpgradeDoesNotRepeatCommandsOfPreviousImage(t *testing.T) {
	s := newCommandFixture(t)
	s.useImage("ENV VERSION=1\nCMDS [\"seed\"]")
	s.applyByPosition("")
	before := s.image
	s.useImage("ENV VERSION=2\nCMDS [\"prepare\", \"seed\"]")
	pending := s.applyUntilFirstCommand("", before)
	require.Len(t, pending, 1)
	require.Contains(t, pending[0].Script, "prepare")
}
