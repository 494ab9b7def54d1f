package status

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// observeClusterRecord finds out why there is no record. A cluster that yurtadm did not create never had one.
func (o *observed) observeClusterRecord(ctx context.Context, s *session.Session) {
	switch {
	case s.StoredRecord != nil:
	case s.IsRecordReadForbidden():
		o.addCheckFailure("the cluster against its spec", s.RequireRecord())
	case s.LocalClusterfile != nil: // A cluster with a Clusterfile was created by yurtadm.
		o.recordDeleted = true
	default: // Only a cluster that yurtadm created has this ConfigMap.
		configMap := &corev1.ConfigMap{ObjectMeta: render.KubeSystemMeta(nodeconfig.NodesConfigMap)}
		err := s.API.Get(ctx, client.ObjectKeyFromObject(configMap), configMap)
		o.recordDeleted = err == nil
		o.addCheckFailure("whether yurtadm created this cluster", client.IgnoreNotFound(err))
	}
}

func (o *observed) checkRecord() []Finding {
	if o.recordDeleted {
		return []Finding{{
			Code: RecordMissing, Severity: Problem, Object: "Secret kube-system/" + nodeconfig.RecordSecret,
			Cause:    "the cluster record, the Secret kube-system/" + nodeconfig.RecordSecret + ", is missing, so nothing was checked against the spec",
			NextStep: "run yurtadm apply to restore it, or yurtadm init again if that was interrupted",
		}}
	}
	if o.record == nil {
		return nil
	}
	f := Finding{Code: ApplyUnfinished, Severity: Problem, NextStep: "if the command is no longer running, run it again"}
	if started := o.record.ApplyStartTime; started != nil {
		f.Since, f.Cause = timestamp(started.Time), "yurtadm apply started and has not finished"
	}
	if o.record.UpgradeTarget != nil {
		f.Cause = "the upgrade to " + o.record.UpgradeTarget.String() + " has not finished"
	}
	if f.Cause == "" {
		return nil
	}
	if o.isApplyRecent() {
		f.Severity = transient
	}
	return []Finding{f}
}

// isApplyRecent reports whether an unfinished apply started within the grace period, and so may still be running.
func (o *observed) isApplyRecent() bool {
	return o.record.ApplyStartTime != nil && !o.isPastFaultGracePeriod(o.record.ApplyStartTime.Time)
}
