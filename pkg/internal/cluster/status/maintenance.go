package status

import (
	"fmt"
	"slices"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/maintenance"
)

// backupGrace allows for a backup that has to wait for a yurtadm run to finish.
const backupGrace = time.Hour

// checkMaintenance checks yurt-maintenance, the service that takes backups and renews certificates on each
// control plane.
func (o *observed) checkMaintenance() (findings []Finding) {
	for _, h := range o.hosts {
		report := h.maintenance
		if report == nil {
			continue
		}
		add := func(code Code, severity Severity, since time.Time, cause, next string) {
			findings = append(findings, Finding{Code: code, Severity: severity, Node: h.node, Since: timestamp(since), Cause: cause, NextStep: next, subjectKind: "control plane", subjectName: h.node})
		}
		const consequence, seeLog = "so it takes no backups and does not renew its certificates", "run journalctl -u " + maintenance.Name + " on the host"
		if !report.Installed {
			add(MaintenanceNotRunning, Warning, time.Time{}, "its cluster image does not contain "+maintenance.Name+", "+consequence, "run yurtadm upgrade --all with an image from this yurtadm version")
			continue
		}
		if !report.Running {
			add(MaintenanceNotRunning, Problem, time.Time{}, maintenance.Name+" is not running, "+consequence, "run yurtadm apply")
		}
		failures := report.Failures
		if due, overdue := o.isBackupOverdue(report); overdue {
			cause := "its scheduled backup is overdue"
			if i := slices.IndexFunc(failures, func(f maintenance.Failure) bool { return f.Task == maintenance.BackUp }); i >= 0 {
				cause, failures = cause+": "+oneLine(failures[i].Cause), slices.Delete(slices.Clone(failures), i, i+1)
			}
			add(BackupOverdue, Problem, due, cause, seeLog)
		}
		for _, f := range lists.Filter(failures, func(f maintenance.Failure) bool { return report.Now.Sub(f.Since) >= 2*faultGracePeriod }) {
			add(MaintenanceFailing, Warning, f.Since, fmt.Sprintf("it cannot %s: %s", f.Task, oneLine(f.Cause)), seeLog)
		}
	}
	return findings
}

// isBackupOverdue reports whether a backup is late by backupGrace, or by a whole interval if that is shorter. The
// first backup is due as soon as yurt-maintenance has its settings.
func (o *observed) isBackupOverdue(report *maintenance.Report) (due time.Time, overdue bool) {
	next, err := o.record.Spec.Backup.ParseSchedule()
	if due = report.SettingsWrittenAt; err != nil {
		return due, false
	}
	if !report.LastBackup.IsZero() {
		due = next(report.LastBackup)
	}
	return due, report.Now.Sub(due) > min(backupGrace, next(due).Sub(due))+faultGracePeriod
}
