package status

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/maintenance"
)

func TestAnOverdueBackupIsAProblemWithItsCause(t *testing.T) {
	check := func(edit func(*maintenance.Report)) []Finding {
		report := &maintenance.Report{Installed: true, Running: true, Now: now(), SettingsWrittenAt: ago(time.Minute).Time}
		edit(report)
		o := &observed{record: &state.Record{Spec: &clusterfile.Cluster{}}, hosts: []observedHost{{node: "cp1", maintenance: report}}}
		return o.checkMaintenance()
	}
	codes := func(edit func(*maintenance.Report)) []Code {
		return lists.Map(check(edit), func(f Finding) Code { return f.Code })
	}
	diskFull := []maintenance.Failure{{Task: maintenance.BackUp, Since: ago(time.Hour).Time, Cause: "the disk is full"}}
	require.Empty(t, codes(func(*maintenance.Report) {}))
	// By default a backup is due every 12 hours, and may be an hour late.
	require.Empty(t, codes(func(r *maintenance.Report) { r.LastBackup = ago(13 * time.Hour).Time }))
	require.Equal(t, []Code{BackupOverdue}, codes(func(r *maintenance.Report) { r.SettingsWrittenAt = ago(2 * time.Hour).Time }))
	require.Equal(t, []Code{MaintenanceNotRunning}, codes(func(r *maintenance.Report) { r.Running = false }))
	require.Equal(t, []Code{MaintenanceFailing}, codes(func(r *maintenance.Report) { r.Failures = diskFull }))

	findings := check(func(r *maintenance.Report) { r.LastBackup, r.Failures = ago(14*time.Hour).Time, diskFull })
	require.Len(t, findings, 1)
	require.Equal(t, []string{"problem", "its scheduled backup is overdue: the disk is full", "2029-12-31T22:00:00Z"}, []string{string(findings[0].Severity), findings[0].Cause, findings[0].Since})
}
