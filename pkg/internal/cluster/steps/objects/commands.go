package objects

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// positionalName matches the name of an executed command in records up to format v1alpha2.
var positionalName = regexp.MustCompile(`^command-\d+$`)

// unidentifiedPrefix is the name prefix of a migrated entry whose inputs match no listed command.
const unidentifiedPrefix = "command/unidentified/"

// commandNameMigration renames the image's commands in the cluster record's list of what has already run. The old
// name is the command's position, such as command-2. The new name has a digest of the command.
type commandNameMigration struct {
	// storedSteps and desiredSteps are the launch steps of the stored spec, and of the one that is being applied. A
	// launch step is an application or a command. A command's CommandNumber is its position, from 1.
	storedSteps, desiredSteps []launch.Step
}

// storedSteps renders the stored spec's steps, if the record needs them for its migration.
func (a *Applications) storedSteps(ctx context.Context) ([]launch.Step, error) {
	stored := a.session.StoredRecord
	if stored == nil || !slices.ContainsFunc(stored.Launched, func(l state.Launched) bool { return positionalName.MatchString(l.Name) }) {
		return nil, nil
	}
	img, err := image.Load(ctx, a.desired.Blobs, stored.Image.Root)
	if err != nil {
		return nil, fmt.Errorf("read the image %s: %w", stored.Image, err)
	}
	commandHost := a.commandHost.Host.Host
	if listed := state.FindHost(stored.Spec, commandHost.Address); listed != nil {
		commandHost = *listed
	}
	// Only the commands matter here, and an invalid application in the stored spec must not block its own fix.
	overrides := render.ApplicationOverrides(stored.Spec, commandHost, a.commandHost.Observed.IP)
	commands, err := launch.Commands(ctx, img, a.desired.Blobs, a.commandHost.Observed.Facts.Arch, overrides)
	if err != nil {
		return nil, fmt.Errorf("find the commands that have run: %w", err)
	}
	return commands, nil
}

// migrate identifies each command by the digest of its inputs, which covers its text. It also covers the variables
// and files, so an entry may match nothing. Then it is unknown what ran, and each command of the stored spec
// is recorded as already run if the record has an entry for its position.
func (m commandNameMigration) migrate(launched []state.Launched) []state.Launched {
	var migrated state.Record
	var old []state.Launched
	for _, entry := range launched {
		isApplication := slices.ContainsFunc(m.desiredSteps, func(step launch.Step) bool { return step.Name == entry.Name })
		if positionalName.MatchString(entry.Name) && !isApplication || strings.HasPrefix(entry.Name, unidentifiedPrefix) {
			old = append(old, entry)
		} else {
			migrated.Launched = append(migrated.Launched, entry)
		}
	}
	add := func(name, inputs string) bool {
		isNew := migrated.FindLaunched(name) == nil
		if isNew {
			migrated.Launched = append(migrated.Launched, state.Launched{Name: name, InputsDigest: inputs})
		}
		return isNew
	}
	var unknown []state.Launched
	for _, entry := range old {
		same := lists.Filter(slices.Concat(m.storedSteps, m.desiredSteps), func(step launch.Step) bool { return step.CommandNumber > 0 && step.InputsDigest == entry.InputsDigest })
		if len(same) == 0 {
			unknown = append(unknown, entry)
		}
		for _, step := range same {
			if add(step.Name, entry.InputsDigest) {
				break
			}
		}
	}
	if slices.ContainsFunc(unknown, func(l state.Launched) bool { return positionalName.MatchString(l.Name) }) {
		for _, step := range m.storedSteps {
			if entry := lists.Find(old, func(l *state.Launched) bool { return l.Name == fmt.Sprint("command-", step.CommandNumber) }); entry != nil {
				add(step.Name, entry.InputsDigest)
			}
		}
	}
	for _, entry := range unknown {
		add(unidentifiedPrefix+strings.TrimPrefix(entry.Name, unidentifiedPrefix), entry.InputsDigest)
	}
	return migrated.Launched
}

// MigrateCommandNames renames the record's entries for commands that have run, from position to digest. It must come
// before the stored image or spec changes, because the positions refer to that image and spec.
func (a *Applications) MigrateCommandNames() *steps.Step {
	return &steps.Step{
		Name: stepid.MigrateCommandHistory.Named("migrate command history in cluster record"), Targets: steps.WholeCluster(),
		Done: func(context.Context, *session.Host) (bool, error) {
			launched := a.session.StoredRecord.Launched
			migrated := a.nameMigration.migrate(launched)
			return !slices.ContainsFunc(launched, func(l state.Launched) bool { return !slices.Contains(migrated, l) }), nil
		},
		Do: func(ctx context.Context, _ *session.Host) error {
			return a.session.EditRecord(ctx, func(stored *state.Record) { stored.Launched = a.nameMigration.migrate(stored.Launched) })
		},
	}
}
