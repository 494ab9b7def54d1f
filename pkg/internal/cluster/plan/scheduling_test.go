package plan

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// newFleet takes a random seed, the numbers of control planes and of nodes, and whether hosts have IDs.

func TestPlanNamesAndConfirmsChangesOfAControlPlanesWorkloads(t *testing.T) {
	for name, c := range map[string]struct {
		// Whether the control plane is schedulable in the cluster record, on its Node, and in the Clusterfile.
		stored, observed, inFile bool
		storedPool, pool         string
		workloads, want          []string
	}{
		"unchanged":                    {},
		"unchanged and schedulable":    {stored: true, observed: true, inFile: true, storedPool: "a", pool: "a"},
		"made schedulable":             {inFile: true, want: []string{"untaint-control-plane needsConfirmation=true"}},
		"untainted before the file":    {observed: true, inFile: true, want: []string{"untaint-control-plane needsConfirmation=true"}},
		"tainted with kubectl":         {stored: true, inFile: true, want: []string{"untaint-control-plane needsConfirmation=false"}},
		"untainted with kubectl":       {observed: true, want: []string{"taint-control-plane needsConfirmation=false"}},
		"untainted and has workloads":  {observed: true, workloads: []string{"shop/till"}, want: []string{"taint-control-plane needsConfirmation=true"}},
		"moved to a pool":              {stored: true, observed: true, inFile: true, pool: "a", want: []string{"change-pool needsConfirmation=true"}},
		"made dedicated, without pool": {stored: true, observed: true, storedPool: "a", want: []string{"taint-control-plane needsConfirmation=false", "change-pool needsConfirmation=false"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(1, 3, 1, true)
			node := f.machines[1].node
			f.record.Spec.Hosts[1].Schedulable, f.record.Spec.Hosts[1].Pool = c.stored, c.storedPool
			f.record.EnsurePool("a")
			f.nodes[node] = state.Node{MachineID: f.machines[1].machineID, Joined: true, ControlPlane: true, Schedulable: c.observed}
			file := f.export()
			file.Hosts[1].Schedulable, file.Hosts[1].Pool = c.inFile, c.pool
			for _, plan := range []func(Request, *state.Observed) (*HostChanges, error){Apply, ApplyWithoutSSH} {
				changes, err := plan(Request{Clusterfile: &state.Record{Spec: file}, RawClusterfile: file}, f.observe(file.Hosts))
				require.NoError(t, err)
				require.Empty(t, actions(changes))
				require.Empty(t, changes.NeedSSH)
				var summary Summary
				for _, change := range changes.Scheduling {
					summary.AddScheduling(change, node, c.workloads)
				}
				require.Equal(t, c.want, lists.Map(summary.Changes, func(line Change) string {
					require.Equal(t, file.Hosts[1].Address, line.Host)
					require.Contains(t, line.Action, "control plane "+node)
					return fmt.Sprint(line.ID, " needsConfirmation=", line.Destructive)
				}))
			}
		})
	}
}

func TestNewSchedulableControlPlaneIsListedAndAnOfflineOneIsNot(t *testing.T) {
	f := newFleet(1, 3, 0, true)
	file, added := f.export(), clusterfile.Host{Address: f.addMachine().ip.String(), ControlPlane: true, Schedulable: true}
	file.Hosts = append(file.Hosts, added)
	require.Equal(t, []SchedulingChange{{To: added}}, f.planFile(t, file, Request{}).Scheduling)

	file = f.export()
	file.Hosts[2].Schedulable, f.machines[2].down = true, true
	require.Empty(t, f.planFile(t, file, Request{}).Scheduling)
}

func TestControlPlaneNeverGetsIntoAnotherSite(t *testing.T) {
	for want, edit := range map[string]func(*fleet, *clusterfile.Cluster){
		"must stay in the control planes' site": func(_ *fleet, file *clusterfile.Cluster) { file.Hosts[0].Pool, file.Pools = "far", nil },
		"remove the site with one apply":        func(_ *fleet, file *clusterfile.Cluster) { file.Hosts[0].Pool, file.Pools[0].Site = "far", "" },
		"move the host with one apply": func(f *fleet, file *clusterfile.Cluster) {
			f.record.Spec.Hosts[0].Pool, file.Pools[1].Site = "near", "west"
		},
		"runs no workloads": func(f *fleet, file *clusterfile.Cluster) {
			f.runCommand(func(r *state.Record) { r.Spec.Hosts[0].Pool = "near" }) // as yurtadm pool move would
			file.Hosts[0].Schedulable = false
		},
	} {
		f := newFleet(1, 1, 0, true)
		f.record.Spec.Hosts[0].Schedulable, f.record.Spec.Pools = true, []clusterfile.Pool{{Name: "far", Site: "east"}, {Name: "near"}}
		file := f.export()
		edit(f, file)
		defaulted := state.CloneSpec(file)
		defaulted.Default()
		_, err := Apply(Request{Clusterfile: &state.Record{Spec: defaulted}, RawClusterfile: file}, f.observe(file.Hosts))
		require.ErrorContains(t, err, want)
	}
}

func TestInitDoesNotChangeRoles(t *testing.T) {
	f := newFleet(1, 1, 0, true)
	requested := f.export()
	requested.Hosts[0].Schedulable = true
	require.Equal(t, "has the roles [master], not [master, node]", compareRoles(f.record, requested)[0].Text)

	f.record.Spec.Hosts[0].Schedulable, requested.Hosts[0].Schedulable = true, false
	require.Empty(t, compareRoles(f.record, requested), "the flag was omitted")
	requested.DefinedAt = "Clusterfile:1" // The spec now comes from a file, not from flags.
	require.Len(t, compareRoles(f.record, requested), 1)
}

func TestRestoreTakesRolesAndPoolsFromTheBackup(t *testing.T) {
	f := newFleet(1, 2, 0, true)
	saved := f.record.Spec.Hosts
	restore := func(h clusterfile.Host) string {
		h.ControlPlane = true
		record, err := Restore(f.record, []clusterfile.Host{h})
		require.NoError(t, err)
		return fmt.Sprint(record.Spec.Hosts[0].Schedulable, " ", record.Spec.Hosts[0].Pool)
	}
	saved[0].Schedulable, saved[0].Pool = true, f.record.EnsurePool("shop").Name
	require.Equal(t, "true shop", restore(clusterfile.Host{Address: saved[0].Address}))
	require.Equal(t, "false ", restore(clusterfile.Host{Address: saved[1].Address, Schedulable: true}))
	require.Equal(t, "false ", restore(clusterfile.Host{Address: "new.example"}))
	saved[1].Schedulable, saved[1].Pool = true, "shop"
	require.Equal(t, "true shop", restore(clusterfile.Host{Address: "new.example"}))
}
